//! Hadoop's data transfer protocol, on a DataNode.
//!
//! A request is an opcode and one length-prefixed message, which carries a block token. The
//! DataNode answers with a `BlockOpResponse`, after which a read or a write goes on in packets.
//! Hadoop's packets have the format of KeelFS's own, so the native read path and write pipeline
//! handle them.
//!
//! Operations run on their connection's own thread, and may block.

mod block_source;
mod checksum;
mod dispatch;
mod operation;
mod read;
mod write;

pub(crate) use dispatch::answer;
