//! Opening, syncing and closing files.
//!
//! An open always asks the cluster, and a close commits, so an open sees what any earlier close wrote.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use fuser::{Errno, FopenFlags, INodeNo, OpenAccMode, OpenFlags};
use keelfs_client_core::{Opened, Target};

use super::ahead::HandleReadAhead;
use super::file::{Failures, File};
use super::locks::Holder;
use super::nodes::Node;
use super::{Callers, Filesystem};
use crate::{Close, Result, errno};

/// One opening of a file. It stays with that file whatever becomes of its names.
pub struct Handle {
    pub(super) file: Arc<File>,
    pub(super) id: u64,
    pub(super) ahead: HandleReadAhead,
    writes: bool,
    /// Who opened it, and so answers for its writes.
    pub(super) opener: Callers,
    /// The file's failures before it was opened.
    pub(super) failures: Failures,
    kernel_flags: FopenFlags,
    /// The value of `view.foreign` for which the kernel dropped its pages as it opened this.
    pages_dropped: u64,
}

impl Filesystem {
    pub async fn open(
        self: &Arc<Self>,
        inode: INodeNo,
        flags: OpenFlags,
        caller: u32,
    ) -> Result<Handle> {
        let node = self.node(inode)?;
        let changed_before = node.state.lock().view.committed().changed;
        let mut handle = self.open_node(&node, flags, caller).await?;
        let file = &handle.file;
        if self.shared && !self.is_access_as_told(&node).await {
            // The kernel has checked the caller against an old mode or ACL. This makes it check again.
            file.drop_attributes();
            return Err(Errno::ESTALE);
        }
        let has_dropped = file.handles.load(Ordering::SeqCst) > 1 && file.drop_pages().await;
        let (foreign, is_stale, has_changed) = {
            let state = node.state.lock();
            let (foreign, changed) = (state.view.foreign, state.view.committed().changed);
            (foreign, state.pages_dropped < foreign, changed != changed_before)
        };
        if is_stale {
            // The kernel drops them itself, before this handle can read.
            handle.kernel_flags.remove(FopenFlags::FOPEN_KEEP_CACHE);
            handle.pages_dropped = foreign;
            file.pages_unseen.fetch_max(foreign, Ordering::SeqCst);
        }
        if is_stale || has_dropped {
            file.tell_length(Some(handle.id)).await;
        }
        if is_stale || has_changed {
            file.drop_attributes();
        }
        Ok(handle)
    }

    /// Opens a file without a word to the kernel.
    pub(super) async fn open_node(
        self: &Arc<Self>,
        node: &Arc<Node>,
        flags: OpenFlags,
        caller: u32,
    ) -> Result<Handle> {
        let (file, mode) = (self.file(node), flags.acc_mode());
        if mode != OpenAccMode::O_RDONLY {
            self.require_writable()?;
        }
        file.notice_expiry();
        let mut opened = file.revalidate(mode).await;
        if opened == Err(Errno::ESTALE) {
            // It may be this mount that is taking its name, in which case it is kept.
            self.removals.settled().await;
            if node.state.lock().is_nameless_here {
                opened = file.revalidate(mode).await;
            }
        }
        opened.map(|()| Handle::new(file, flags, caller))
    }
}

impl File {
    /// Checks that the file may be opened, and learns its status.
    async fn revalidate(&self, mode: OpenAccMode) -> Result<()> {
        let (fs, node, asked) = (&self.fs, &self.node, Instant::now());
        if mode == OpenAccMode::O_RDONLY {
            let again = fs.target(node);
            let is_held = again.opened != Opened::Unheld;
            if is_held {
                fs.require_access(node, libc::R_OK as u32).await?;
            }
            // Unless it says that the file is open, the call checks the mode itself.
            let first = if is_held { again.clone() } else { Target::inode(node.id) };
            let source = fs.cluster.open_source_lazily(first).await.map_err(errno::of_inode)?;
            node.observe(source.readable(), asked);
            let opened = again.opened;
            self.offer_source(source.reached_by(again), opened);
        } else {
            let reads = if mode == OpenAccMode::O_RDWR { libc::R_OK } else { 0 };
            fs.require_access(node, (reads | libc::W_OK) as u32).await?;
            if self.pin_session().is_some() {
                fs.refresh(node).await?;
            }
            let locks_lost = self.failures.lock().locks;
            self.with_pin(locks_lost, |_| async { Ok(()) }).await.map_err(errno::of_inode)?;
        }
        self.catch_up().await;
        let state = node.state.lock();
        // Someone else has it open, but the name that led here leads elsewhere now.
        let is_gone = state.view.committed().links == 0 && !state.is_nameless_here;
        if is_gone { Err(Errno::ESTALE) } else { Ok(()) }
    }
}

impl Handle {
    pub(super) fn new(file: Arc<File>, flags: OpenFlags, caller: u32) -> Handle {
        let writes = flags.acc_mode() != OpenAccMode::O_RDONLY;
        file.handles.fetch_add(1, Ordering::SeqCst);
        let mut kernel_flags = FopenFlags::FOPEN_KEEP_CACHE;
        // Through its pages the kernel would cut a record at their edges, and cache it at an offset
        // where another mount's record may land.
        let may_bypass = flags.acc_mode() == OpenAccMode::O_WRONLY
            || file.fs.can_map_direct.load(Ordering::Relaxed);
        kernel_flags.set(
            FopenFlags::FOPEN_DIRECT_IO,
            writes && flags.0 & libc::O_APPEND != 0 && may_bypass,
        );
        let (id, failures) =
            (file.fs.last_handle.fetch_add(1, Ordering::Relaxed), *file.failures.lock());
        if writes {
            file.writers.lock().insert(id, caller);
        }
        Handle {
            file,
            id,
            ahead: HandleReadAhead::default(),
            writes,
            opener: Callers::current(),
            failures,
            kernel_flags,
            pages_dropped: 0,
        }
    }

    /// How the kernel is to cache the file.
    pub(crate) fn kernel_flags(&self) -> FopenFlags {
        self.kernel_flags
    }

    pub(super) fn bypasses_pages(&self) -> bool {
        self.kernel_flags.contains(FopenFlags::FOPEN_DIRECT_IO)
    }

    /// Makes all the file's writes durable.
    pub async fn fsync(&self) -> Result<()> {
        self.file.commit().await;
        self.check()?;
        self.file.fs.take_loss(self.file.node.id)
    }

    /// For each `close` of a descriptor. The handle stays usable, since there may be others.
    pub async fn flush(&self, lock_owner: u64) -> Result<()> {
        match self.file.fs.options.close {
            Close::Durable if self.writes => self.file.commit().await,
            Close::Async if self.writes => self.file.send_soon(),
            _ => {}
        }
        self.file
            .unlock_all(|holder, _| holder == Holder { owner: lock_owner, flock: false })
            .await;
        if self.writes { self.check() } else { Ok(()) }
    }

    /// After the last descriptor and mapping have gone. Nobody waits for this.
    pub async fn release(&self) {
        {
            let mut state = self.file.node.state.lock();
            state.pages_dropped = state.pages_dropped.max(self.pages_dropped);
        }
        if self.writes {
            self.file.send_soon();
        }
        self.file.unlock_all(|_, handle| handle == self.id).await;
    }

    /// Fails if writes have been lost since a handle was opened for writing, or locks since any was.
    pub(super) fn check(&self) -> Result<()> {
        self.file.notice_expiry();
        let now = *self.file.failures.lock();
        self.check_against(now).inspect_err(|_| {
            if self.writes {
                // This very error is the report.
                let _ = self.file.fs.take_loss(self.file.node.id);
            }
        })
    }

    pub(super) fn check_against(&self, now: Failures) -> Result<()> {
        let has_failed =
            now.locks != self.failures.locks || (self.writes && now.writes != self.failures.writes);
        now.last.filter(|_| has_failed).map_or(Ok(()), Err)
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        if self.writes { self.check() } else { Err(Errno::EBADF) }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.file.handles.fetch_sub(1, Ordering::SeqCst);
        self.file.writers.lock().remove(&self.id);
    }
}
