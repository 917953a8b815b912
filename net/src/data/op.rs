//! The three bytes that start a request on the data port: the version and the operation.

use keelfs_proto::{Result, fail};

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
    /// The operation code, if these three bytes start one of Hadoop's requests and not one of ours.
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
