//! The data protocol: block bytes over TCP or TLS, in Hadoop's packet layout.
//!
//! A request is a 16-bit version, an operation code ([`Op`]) and one length-prefixed message.
//! [`frame`] and [`packet`] hold the layouts, which both ends use. The rest is the caller's end:
//! [`Pipeline`] writes a block, [`Connection`] reads and makes the other calls, and
//! [`ShortCircuitReplica`] makes short-circuit reads.

mod buffer_pool;
mod connection;
pub mod frame;
mod op;
pub mod packet;
mod pipeline;
mod short_circuit;
mod timeouts;

pub use connection::Connection;
pub use op::{Op, VERSION};
pub use pipeline::{Fault, Pipeline};
pub use short_circuit::{ShortCircuitReplica, send_files};
pub use timeouts::hop_timeout;
