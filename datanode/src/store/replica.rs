//! A replica's lifecycle, and what the node knows of each replica without asking a disk.
//!
//! ```text
//!             create                 close
//!    (none) ---------> Writing ----------------> Closed <--------- a copy from another node
//!                       |   ^                      |
//!     the node crashes, |   +----------------------+
//!     or the last sync  |   |   a Hadoop writer resumes
//!     fails             v   |
//!                    Interrupted
//! ```
//!
//! HDFS calls these states RBW, FINALIZED and RWR. A replica in any state can be deleted, or
//! replaced by a copy.
//!
//! A replica is closed by its block's last packet, by any failure of its pipeline, by a fence or
//! another order of the leader, and when the node stops. *Closed* describes only the replica.
//! Whether the block is *sealed*, and at what length, is decided in the NameNodes' edit log, and
//! the node does not store it. A closed replica is good if it is at least as long as its
//! sealed block.
//!
//! Block reports show an interrupted replica as closed, at its synced length. The difference
//! matters only while the block is open, for [lease recovery](super::fencing) and for readers: an
//! interrupted replica cannot vouch that no more was acknowledged.
//!
//! Corruption is not a state, but a mark on a replica in any state. A corrupt replica stays until
//! the leader has it deleted or replaced, since its other chunks may be the only good copies.
//!
//! # Lengths
//!
//! Suppose that a client has written 3,000 bytes, synced after the first 1,000 and flushed after
//! 2,000. Once the flush is acknowledged, `synced` is 1,000, and `readable` and `visible` are
//! 2,000. If the client dies and the replica is closed, `synced` and `readable` become 3,000, while
//! `visible` stays at 2,000.

use std::sync::Arc;

use keelfs_os::sync::Mutex;
use keelfs_proto::BlockId;
use keelfs_proto::wire::{self, ReplicaState};

use crate::replica::BlockPrefix;
use crate::replica_writer::ReplicaWriter;
use crate::volume::{ScannedReplica, Volume};

/// What the node knows of one replica.
#[derive(Clone)]
pub(crate) struct Replica {
    pub(super) volume: Arc<Volume>,
    /// The table's version when the replica was last added, opened for writing or closed.
    pub(super) version: TableVersion,
    pub(super) lifecycle: Lifecycle,
    /// The replica has failed a checksum, or cannot be read.
    pub(crate) corrupt: bool,
    /// How many bytes are durable.
    pub(crate) synced: u64,
    /// How much can be read from the files.
    pub(super) readable: BlockPrefix,
    /// If this is beyond `readable`, a reader first makes the writer flush its write buffer.
    pub(super) flush_target: u64,
    /// How many bytes the client has flushed, and every node downstream has acknowledged.
    pub(crate) visible: u64,
}

#[derive(Clone)]
pub(super) enum Lifecycle {
    /// A pipeline is appending to the replica.
    Writing(SharedWriter),
    /// The replica has no writer, and every byte that it acknowledged is synced.
    Closed,
    /// The replica has no writer, and may lack bytes that it acknowledged: the node stopped while
    /// the replica was open, or its last sync failed.
    Interrupted,
}

/// A replica's writer, shared by its pipeline and the store. To shut the pipeline out, the store
/// takes the writer and leaves `None`, which the pipeline finds at its next packet.
pub(crate) type SharedWriter = Arc<Mutex<Option<ReplicaWriter>>>;

/// A counter of changes to the table of replicas. It starts again with each process.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) struct TableVersion(u64);

impl TableVersion {
    pub(super) fn next(self) -> TableVersion {
        TableVersion(self.0 + 1)
    }
}

impl Replica {
    /// A replica without a writer. The table sets its version.
    pub(super) fn new(
        volume: Arc<Volume>,
        ScannedReplica { synced, unflushed, closed, corrupt }: ScannedReplica,
    ) -> Replica {
        Replica {
            volume,
            version: TableVersion::default(),
            lifecycle: if closed { Lifecycle::Closed } else { Lifecycle::Interrupted },
            corrupt,
            synced: synced.length,
            readable: synced,
            flush_target: synced.length,
            visible: synced.length.saturating_sub(unflushed.into()),
        }
    }

    pub(super) fn writer(&self) -> Option<&SharedWriter> {
        match &self.lifecycle {
            Lifecycle::Writing(writer) => Some(writer),
            Lifecycle::Closed | Lifecycle::Interrupted => None,
        }
    }

    pub(super) fn is_written_by(&self, writer: &SharedWriter) -> bool {
        self.writer().is_some_and(|own| Arc::ptr_eq(own, writer))
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Interrupted)
    }

    /// The replica's entry in a block report.
    pub(crate) fn report(&self, block: BlockId) -> wire::Replica {
        wire::Replica { block: block.0, length: self.synced, state: self.state().into() }
    }

    /// A replica on a lost volume is reported as corrupt, not as absent. The NameNode then replaces
    /// it, but still lets readers try it when every other replica fails.
    pub(super) fn state(&self) -> ReplicaState {
        match self.lifecycle {
            _ if self.corrupt || self.volume.is_lost() => ReplicaState::Corrupt,
            Lifecycle::Writing(_) => ReplicaState::Writing,
            Lifecycle::Closed | Lifecycle::Interrupted => ReplicaState::Closed,
        }
    }
}
