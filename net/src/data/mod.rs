//! The data port: block bytes over TCP or TLS, in Hadoop's packet layout.
//!
//! A request is a 16-bit version, an operation code and one length-prefixed message. [`frame`] and
//! [`packet`] hold the layouts, [`Pipeline`] writes a block and [`Connection`] does the rest.

mod buffer_pool;
mod connection;
pub mod frame;
pub mod packet;
mod pipeline;
mod short_circuit;

use std::future::Future;
use std::time::Duration;

pub use connection::Connection;
pub use pipeline::{Fault, Pipeline};
pub use short_circuit::{ShortCircuitReplica, send_files};

use keelfs_proto::{Error, Result, fail};

/// The version of Hadoop's data transfer protocol, whose framing we share.
pub const VERSION: u16 = 28;

/// Our operations. Their codes are clear of Hadoop's, which end at 127.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Op {
    /// Set up a pipeline for a new block; packets and acknowledgements follow.
    Write = 192,
    /// Read ranges. Each gets a reply, then packets of whole chunks that cover it.
    Read = 193,
    /// Stop the writer of a replica, sync it and return its length.
    Finish = 194,
    /// Return how much of a replica readers may see.
    Visible = 195,
    /// Return the stored checksums of a range of whole chunks.
    Checksums = 196,
    /// Check a range against its checksums on the node, which reports it if it is damaged.
    Verify = 197,
    /// Take one step of a rotation of the keys.
    Keys = 198,
    /// Pass a replica's open files to a reader on the node's machine.
    ShortCircuit = 199,
    /// Return why the node lately refused what a block's writer sent, if it did.
    Refusal = 200,
    /// A request for whatever else the process hosts, which reads and answers it.
    Hosted = 224,
}

impl Op {
    /// The code of a request that is one of Hadoop's own.
    pub fn of_hadoop([high, low, code]: [u8; 3]) -> Option<u8> {
        (u16::from_be_bytes([high, low]) == VERSION && (80..128).contains(&code)).then_some(code)
    }

    /// Reads the three bytes that start a request.
    pub fn parse(start: [u8; 3]) -> Result<Op> {
        use Op::{
            Checksums, Finish, Hosted, Keys, Read, Refusal, ShortCircuit, Verify, Visible, Write,
        };
        let version = u16::from_be_bytes([start[0], start[1]]);
        if version != VERSION {
            fail!(Unsupported, "data protocol version {version} is not supported, only {VERSION}");
        }
        let known =
            [Write, Read, Finish, Visible, Checksums, Verify, Keys, ShortCircuit, Refusal, Hosted];
        match known.into_iter().find(|op| *op as u8 == start[2]) {
            Some(op) => Ok(op),
            None => fail!(Unsupported, "data operation {} is not supported", start[2]),
        }
    }
}

/// How long to wait for a peer with `nodes` nodes of the pipeline from it onwards.
///
/// Each hop upstream waits longer, so the neighbour of a stalled node gives up first and the blame
/// lands on the right node.
pub fn hop_timeout(io_timeout: Duration, nodes: usize) -> Duration {
    io_timeout + io_timeout / 4 * nodes.saturating_sub(1) as u32
}

/// Runs one step of an exchange with a deadline.
async fn within<T, E: Into<Error>>(
    timeout: Duration,
    step: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    match tokio::time::timeout(timeout, step).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => fail!(Unavailable, "no answer within {timeout:?}"),
    }
}
