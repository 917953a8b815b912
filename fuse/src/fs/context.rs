//! What the whole mount shares with each of its open files: the cluster, the kernel, the memory
//! budget and the record of lost writes.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use fuser::{Errno, INodeNo, Notifier};
use keelfs_client_core::{BlockWriter, CoreClient, InodeId, InodeStatus, Target};
use parking_lot::Mutex;

use super::inodes::CachedInode;
use super::removals::PendingRemovals;
use crate::memory::MemoryBudget;
use crate::{Options, Result, errno};

/// The largest write batch, in a mount that has memory for four of them.
const BATCH_BYTES_MAX: u64 = 32 << 20;

pub(super) struct MountContext {
    pub(super) cluster: CoreClient,
    pub(super) options: Options,
    /// The cluster's number for the mount's root.
    pub(super) root: InodeId,
    pub(super) memory: MemoryBudget,
    /// Sends invalidations to the kernel. It is unset while the file system is not mounted.
    pub(super) kernel: OnceLock<Notifier>,
    pub(super) removals: PendingRemovals,
    /// When the files that were closed most recently are committed, all together.
    pub(super) group_commit_at: Mutex<Instant>,
    /// The files that have lost writes of which no program has been told.
    pub(super) losses: Mutex<HashMap<InodeId, Errno>>,
    /// Whether `losses` has grown since the whole mount was last synced.
    pub(super) has_new_loss: AtomicBool,
}

impl MountContext {
    pub(super) fn new(cluster: CoreClient, options: Options, root: InodeId) -> MountContext {
        MountContext {
            memory: MemoryBudget::new(options.memory),
            cluster,
            options,
            root,
            kernel: OnceLock::new(),
            removals: PendingRemovals::default(),
            group_commit_at: Mutex::new(Instant::now()),
            losses: Mutex::default(),
            has_new_loss: AtomicBool::new(false),
        }
    }

    /// Fetches the status of an inode, which `target` names, and updates the inode's view.
    pub(super) async fn refresh(&self, inode: &CachedInode, target: Target) -> Result<()> {
        let requested_at = Instant::now();
        inode.observe(self.stat(target).await.map_err(errno::of_inode)?, requested_at);
        Ok(())
    }

    /// A status whose length includes what a streaming writer has flushed.
    pub(super) async fn stat(&self, target: Target) -> keelfs_proto::Result<InodeStatus> {
        let status = self.cluster.namenode().stat(target).await?;
        if !status.is_leased() {
            return Ok(status);
        }
        let file = Target::inode(status.inode);
        // If the token may not read the file, the committed length has to do.
        Ok(self.cluster.open_source_lazily(file).await.map_or(status, |source| source.readable()))
    }

    /// Fails if the file has lost writes of which no program has been told. The error counts as
    /// telling, so the next call succeeds.
    pub(super) fn take_loss(&self, id: InodeId) -> Result<()> {
        self.losses.lock().remove(&id).map_or(Ok(()), Err)
    }

    pub(super) fn kernel_number(&self, id: InodeId) -> INodeNo {
        INodeNo(self.renumber(id.0))
    }

    pub(super) fn cluster_number(&self, ino: INodeNo) -> InodeId {
        InodeId(self.renumber(ino.0))
    }

    /// Translates the cluster's number for an inode to the kernel's, or back. The kernel needs the
    /// mount's root to be 1, so those two numbers are swapped.
    fn renumber(&self, number: u64) -> u64 {
        match number {
            _ if number == INodeNo::ROOT.0 => self.root.0,
            _ if number == self.root.0 => INodeNo::ROOT.0,
            _ => number,
        }
    }

    /// The size of a pending batch at which its writers wait. It is small enough that a batch of
    /// appends always fits in one commit.
    pub(super) fn batch_bytes_max(&self) -> u64 {
        let piece = BlockWriter::piece_bytes(self.cluster.defaults().block_size);
        BATCH_BYTES_MAX.min(self.options.memory / 4).min(1024 * piece)
    }
}
