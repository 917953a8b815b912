//! The in-process handle, through which the code for Hadoop's protocols uses the DataNode.
//!
//! The caller checks its own block tokens first. It then gets the same write pipeline and the same
//! read path as KeelFS's own operations.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use keelfs_net::transport::Socket;
use keelfs_proto::checksum::{chunk_end, first_mismatch};
use keelfs_proto::wire::WriteRequest;
use keelfs_proto::{BlockId, Error, Result, fail};

use super::connection::Input;
use super::pipeline::{self, Checksums, SetupReply};
use super::read;
use crate::config::Config;
use crate::node::DataNode;
use crate::replica::ReplicaReader;
use crate::store::CachedReader;

/// An in-process handle on a running DataNode.
#[derive(Clone)]
pub struct DataNodeHandle(pub(super) Arc<DataNode>);

/// How much of a replica can be read, and whether that may be too little.
pub struct ReplicaLength {
    /// What readers may see.
    pub visible: u64,
    /// The node stopped while the replica was open, so other replicas may be longer.
    pub interrupted: bool,
}

/// A replica that is open for reading, and is not known to be corrupt. Every range must start on a
/// chunk boundary. Corruption that a call finds is reported to the NameNodes.
pub struct OpenReplica<'a> {
    node: &'a DataNode,
    files: CachedReader,
}

impl DataNodeHandle {
    pub(super) fn new(node: &Arc<DataNode>) -> DataNodeHandle {
        DataNodeHandle(node.clone())
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Acts as the first node of the pipeline that `grant` names, until the last packet or a
    /// failure.
    pub fn write(
        &self,
        grant: Bytes,
        checksums: Checksums,
        input: &mut Input<'_>,
        confirm: SetupReply<'_>,
    ) -> Result<()> {
        pipeline::receive(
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

    /// Fails with `NotFound` if the node has no replica of the block.
    pub fn lengths(&self, block: BlockId) -> Result<ReplicaLength> {
        let replica = self.0.store.get(block)?;
        Ok(ReplicaLength { visible: replica.visible, interrupted: replica.is_interrupted() })
    }

    /// Closes the replica to any writer, and returns how many of its bytes are durable.
    pub fn finish(&self, block: BlockId) -> Result<u64> {
        Ok(self.0.store.finish(block)?.synced)
    }

    pub fn open(&self, block: BlockId) -> Result<OpenReplica<'_>> {
        if self.0.store.get(block)?.corrupt {
            fail!(Corrupt, "its replica of block {block} is damaged");
        }
        let mut files = CachedReader::default();
        self.0.store.reader(block, &mut files)?;
        Ok(OpenReplica { node: &self.0, files })
    }
}

impl OpenReplica<'_> {
    /// How much can be read.
    pub fn length(&self) -> u64 {
        self.reader().readable.length
    }

    /// Sends whole chunks unchecked, with their stored checksums, after what is in `out`. The
    /// packets count their offsets from `origin` and their numbers from `next`. Some may be left in
    /// `out`.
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

    /// Reads and verifies the bytes of a range, which need not end on a chunk boundary.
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

    fn reader(&self) -> &ReplicaReader {
        self.files.reader().expect("it was opened")
    }

    fn watch<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.node.store.report_if_corrupt(&self.files, error))
    }
}
