//! Methods of the messages in `schema/data.proto`, which travel on a DataNode's data port.

use std::fmt;

use crate::wire::{Ack, KeyOrder, OpReply, PacketHeader, key_order};
use crate::{Error, ErrorKind, Result};

/// The sequence number of an acknowledgement that reports a failure.
const FAILED: i64 = -2;

const STATUS_SUCCESS: i32 = 0;
const STATUS_ERROR: i32 = 1;
const STATUS_BAD_CHECKSUM: i32 = 2;

impl PacketHeader {
    /// How many data bytes the packet carries.
    pub fn data_bytes(&self) -> usize {
        self.length.max(0) as usize
    }

    /// The offset in the block just past the packet.
    pub fn end(&self) -> u64 {
        self.offset as u64 + self.data_bytes() as u64
    }
}

impl Ack {
    /// Says that `nodes` nodes, down to the tail, have written a packet.
    pub fn success(sequence: i64, nodes: usize) -> Ack {
        Ack { sequence, statuses: vec![STATUS_SUCCESS; nodes], ..Ack::default() }
    }

    /// Blames the node that is `hops` hops down from the sender.
    pub fn blame(hops: usize, error: Error) -> Ack {
        let mut statuses = vec![STATUS_SUCCESS; hops];
        let bad_checksum = error.kind() == ErrorKind::Corrupt;
        statuses.push(if bad_checksum { STATUS_BAD_CHECKSUM } else { STATUS_ERROR });
        Ack { sequence: FAILED, statuses, failure: Some(error.into()), ..Ack::default() }
    }

    /// Checks that this acknowledges `sequence`. Otherwise returns how many hops down from its
    /// sender the fault lies, and what it is.
    pub fn confirm(self, sequence: i64) -> Result<(), (usize, Error)> {
        let failed = self.statuses.iter().position(|status| *status != STATUS_SUCCESS);
        if failed.is_none() && self.sequence == sequence {
            return Ok(());
        }
        let unexplained = || Error::new(ErrorKind::Other, "an acknowledgement came out of turn");
        Err((failed.unwrap_or(0), self.failure.map_or_else(unexplained, Error::from)))
    }
}

impl OpReply {
    /// The reply, or the failure in it.
    pub fn into_result(mut self) -> Result<OpReply> {
        match self.failure.take() {
            Some(failure) => Err(failure.into()),
            None => Ok(self),
        }
    }
}

#[doc(hidden)]
impl From<Error> for OpReply {
    fn from(error: Error) -> Self {
        OpReply { failure: Some(error.into()), ..OpReply::default() }
    }
}

impl From<key_order::Body> for KeyOrder {
    fn from(body: key_order::Body) -> KeyOrder {
        KeyOrder { body: Some(body) }
    }
}

/// Names the step for an audit record, and leaves out the key itself.
impl fmt::Display for KeyOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.body {
            Some(key_order::Body::Learn(_)) => f.write_str("learn"),
            Some(key_order::Body::SignWith(id)) => write!(f, "sign_with:{id:016x}"),
            Some(key_order::Body::KeepOnly(id)) => write!(f, "keep_only:{id:016x}"),
            Some(key_order::Body::Show(_)) | None => f.write_str("show"),
        }
    }
}
