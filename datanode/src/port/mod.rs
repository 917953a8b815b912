//! The data port, where clients and other DataNodes write and read replicas.
//!
//! [`server`] accepts connections and dispatches their requests: writes to [`pipeline`], reads to
//! [`read`] and [`short_circuit`], and the rest to [`control`]. Every request for a block carries a
//! grant, which the operation verifies. [`handle`] offers the same operations to the code that
//! speaks Hadoop's protocol in this process.

mod connection;
mod control;
mod handle;
mod metrics;
mod pipeline;
mod read;
mod server;
mod short_circuit;

pub use connection::{Input, note_refusal};
pub use handle::{DataNodeHandle, OpenReplica, ReplicaLength};
pub use metrics::DataNodeMetrics;
pub use pipeline::{Checksums, SetupReply};
pub(crate) use server::DataPort;
pub use server::{HostedHandler, ProtocolHandler};
