//! The way in for another protocol that the process speaks on the data port. That checks who may do
//! what, and then uses the same pipeline and the same read path as our own operations.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use keelfs_net::transport::{Incoming, Socket};
use keelfs_proto::checksum::{chunk_end, first_mismatch};
use keelfs_proto::wire::WriteRequest;
use keelfs_proto::{BlockId, Error, Result, fail};

use super::receive::{self, Confirm};
use super::{Checksums, Input, read};
use crate::replica::Reader;
use crate::store::LastRead;
use crate::{Config, Node};

/// Speaks the protocols that are not ours.
pub trait Guest: Send + Sync {
    /// Reads and answers one of Hadoop's data operations, on the connection's own thread. Returns
    /// whether another may follow.
    fn answer(&self, handle: &DataNodeHandle, code: u8, input: &mut Input<'_>) -> bool;

    /// Takes a connection that is not of the data protocol, without blocking.
    fn divert(&self, handle: DataNodeHandle, incoming: Incoming);
}

/// A running DataNode.
#[derive(Clone)]
pub struct DataNodeHandle(pub(crate) Arc<Node>);

/// How far a replica has got.
pub struct Lengths {
    /// What readers may see.
    pub visible: u64,
    /// The node stopped while the replica was open, so other replicas may be longer.
    pub interrupted: bool,
}

/// A replica that is not known to be damaged. Every range starts on a chunk, and damage is reported.
pub struct OpenReplica<'a> {
    node: &'a Node,
    files: LastRead,
}

impl DataNodeHandle {
    pub(super) fn new(node: &Arc<Node>) -> DataNodeHandle {
        DataNodeHandle(node.clone())
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Heads the pipeline that `grant` names, until its last packet or its failure.
    pub fn write(
        &self,
        grant: Bytes,
        checksums: Checksums,
        input: &mut Input<'_>,
        confirm: Confirm<'_>,
    ) -> Result<()> {
        receive::receive(
            &self.0,
            WriteRequest { grant, position: 0 },
            Some(checksums),
            input,
            confirm,
        )
    }

    /// Keeps the reason for which a writer of `block` was refused, for the NameNode to ask for.
    pub fn note_refusal(&self, block: BlockId, error: &Error) {
        self.0.refusals.note(block, error);
    }

    pub fn lengths(&self, block: BlockId) -> Result<Lengths> {
        let replica = self.0.store.get(block)?;
        Ok(Lengths { visible: replica.visible, interrupted: replica.interrupted })
    }

    /// Shuts any writer out, and returns how much is durable.
    pub fn finish(&self, block: BlockId) -> Result<u64> {
        Ok(self.0.store.finish(block)?.synced)
    }

    pub fn open(&self, block: BlockId) -> Result<OpenReplica<'_>> {
        if self.0.store.get(block)?.corrupt {
            fail!(Corrupt, "its replica of block {block} is damaged");
        }
        let mut files = LastRead::default();
        self.0.store.reader(block, &mut files)?;
        Ok(OpenReplica { node: &self.0, files })
    }
}

impl OpenReplica<'_> {
    /// How much can be read.
    pub fn length(&self) -> u64 {
        self.reader().readable.length
    }

    /// Sends whole chunks unchecked, with their stored checksums, after what is in `out`. The packets
    /// count their offsets from `origin` and their numbers from `next`. Some may be left in `out`.
    pub fn send(
        &self,
        range: Range<u64>,
        (origin, next): (u64, &mut i64),
        socket: &Socket,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        self.watch(read::send_packets(self.node, self.reader(), range, (origin, next), socket, out))
    }

    /// Appends the stored checksums of whole chunks.
    pub fn append_sums(&self, range: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        self.watch(self.reader().append_sums(range, out))
    }

    /// The bytes of a range that may end anywhere, checked.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let chunks = range.start..chunk_end(range.end).min(self.length());
        let read = || {
            let (mut data, mut sums) = (Vec::new(), Vec::new());
            self.reader().append_data(chunks.clone(), &mut data)?;
            self.reader().append_sums(chunks, &mut sums)?;
            if let Some(bad) = first_mismatch(&data, &sums) {
                fail!(Corrupt, "bad checksum at offset {}", range.start + bad as u64);
            }
            data.truncate((range.end - range.start) as usize);
            Ok(data)
        };
        self.watch(read())
    }

    fn reader(&self) -> &Reader {
        self.files.reader().expect("it was opened")
    }

    fn watch<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.node.store.condemn(&self.files, error))
    }
}
