//! What a client keeps about DataNodes: connections, open replicas, and which nodes to avoid.

mod exclusions;
mod hedge;
mod pool;
mod read_order;
mod short_circuit;

pub(crate) use hedge::{Hedging, Progress, RANGE_PROGRESS};
pub(crate) use pool::DataNodePool;
pub(crate) use short_circuit::ShortCircuitCache;
