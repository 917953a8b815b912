//! Opening, syncing and closing files.
//!
//! An open always asks the cluster, and a close commits. That is the close-to-open consistency that
//! the [parent module](super) explains.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use fuser::{Errno, FopenFlags, INodeNo, OpenAccMode, OpenFlags};
use keelfs_client_core::{Opened, Target};

use super::Filesystem;
use super::inodes::CachedInode;
use super::open_file::{FailureCounts, OpenFile};
use super::read_ahead::HandleReadAhead;
use super::session_state::{HandleId, LockHolder};
use crate::callers::Callers;
use crate::{Close, Result, errno};

/// One open file description. It stays with its file whatever becomes of the file's names.
pub struct Handle {
    pub(super) file: Arc<OpenFile>,
    pub(super) fs: Arc<Filesystem>,
    pub(super) id: HandleId,
    pub(super) read_ahead: HandleReadAhead,
    writes: bool,
    /// The user who opened the handle, to whom the audit log attributes its writes.
    pub(super) opener: Callers,
    /// The file's failure counts when the handle was opened.
    pub(super) failures: FailureCounts,
    kernel_flags: FopenFlags,
    /// The value of `view.foreign_changes` for which the kernel dropped its pages on opening this
    /// handle. The inode is credited with that only at release, when the drop has surely happened.
    pages_dropped: u64,
}

impl Filesystem {
    /// Opens a file for the local user `caller`, and brings the kernel's caches of it up to date.
    pub async fn open(
        self: &Arc<Self>,
        ino: INodeNo,
        flags: OpenFlags,
        caller: u32,
    ) -> Result<Handle> {
        let inode = self.inode(ino)?;
        let changed_before = inode.state.lock().view.committed().changed;
        let mut handle = self.open_inode(&inode, flags, caller).await?;
        let file = &handle.file;
        if self.shared && !self.kernel_has_current_access(&inode).await {
            // The kernel has checked the caller against an outdated mode or ACL. `ESTALE` makes it
            // repeat the open, and so the check.
            file.drop_attributes();
            return Err(Errno::ESTALE);
        }
        let has_dropped = file.handles.load(Ordering::SeqCst) > 1 && file.drop_pages().await;
        let (foreign_changes, is_stale, has_changed) = {
            let state = inode.state.lock();
            let (foreign_changes, changed) =
                (state.view.foreign_changes, state.view.committed().changed);
            (foreign_changes, state.pages_dropped < foreign_changes, changed != changed_before)
        };
        if is_stale {
            // Without this flag, the kernel drops its pages before the new handle can read.
            handle.kernel_flags.remove(FopenFlags::FOPEN_KEEP_CACHE);
            handle.pages_dropped = foreign_changes;
            file.pages_unseen.fetch_max(foreign_changes, Ordering::SeqCst);
        }
        if is_stale || has_dropped {
            file.tell_length(Some(handle.id)).await;
        }
        if is_stale || has_changed {
            file.drop_attributes();
        }
        Ok(handle)
    }

    /// Opens a file, and leaves the kernel's caches as they are.
    pub(super) async fn open_inode(
        self: &Arc<Self>,
        inode: &Arc<CachedInode>,
        flags: OpenFlags,
        caller: u32,
    ) -> Result<Handle> {
        let (file, mode) = (self.file(inode), flags.acc_mode());
        if mode != OpenAccMode::O_RDONLY {
            self.require_writable()?;
        }
        file.notice_expiry();
        let mut opened = self.check_open(&file, mode).await;
        if opened == Err(Errno::ESTALE) {
            // The file has no name left. If this mount is removing it, the mount gets an open
            // reference with the reply, through which the file can still be opened.
            self.context.removals.settled().await;
            if inode.state.lock().is_unlinked_here {
                opened = self.check_open(&file, mode).await;
            }
        }
        opened.map(|()| Handle::new(self.clone(), file, flags, caller))
    }

    /// Checks that the file may be opened, and learns its status.
    async fn check_open(&self, file: &OpenFile, mode: OpenAccMode) -> Result<()> {
        let (inode, requested_at) = (&file.inode, Instant::now());
        if mode == OpenAccMode::O_RDONLY {
            let held_target = self.target(inode);
            let is_held = held_target.opened != Opened::Unheld;
            if is_held {
                self.require_access(inode, libc::R_OK as u32).await?;
            }
            // The cluster checks the permissions itself, unless the target names a session that has
            // the file open.
            let open_target = if is_held { held_target.clone() } else { Target::inode(inode.id) };
            let source = self
                .context
                .cluster
                .open_source_lazily(open_target)
                .await
                .map_err(errno::of_inode)?;
            inode.observe(source.readable(), requested_at);
            let opened = held_target.opened;
            file.offer_source(source.reached_by(held_target), opened);
        } else {
            let reads = if mode == OpenAccMode::O_RDWR { libc::R_OK } else { 0 };
            self.require_access(inode, (reads | libc::W_OK) as u32).await?;
            if file.write_session().is_some() {
                self.refresh(inode).await?;
            }
            let locks_lost = file.failures.lock().locks;
            file.with_open_for_write(locks_lost, |_| async { Ok(()) })
                .await
                .map_err(errno::of_inode)?;
        }
        file.catch_up().await;
        let state = inode.state.lock();
        // Another client has deleted or replaced the file, which survives only because it is open
        // somewhere. The name by which the kernel came here no longer leads to it.
        let is_gone = state.view.committed().links == 0 && !state.is_unlinked_here;
        if is_gone { Err(Errno::ESTALE) } else { Ok(()) }
    }
}

impl Handle {
    pub(super) fn new(
        fs: Arc<Filesystem>,
        file: Arc<OpenFile>,
        flags: OpenFlags,
        caller: u32,
    ) -> Handle {
        let writes = flags.acc_mode() != OpenAccMode::O_RDONLY;
        file.handles.fetch_add(1, Ordering::SeqCst);
        let mut kernel_flags = FopenFlags::FOPEN_KEEP_CACHE;
        // Appends bypass the page cache. Otherwise the kernel would split a record at page
        // boundaries, and would cache it at an offset where another mount's record may land. A
        // handle that can read may also be mapped, which older kernels refuse for direct I/O.
        let may_bypass =
            flags.acc_mode() == OpenAccMode::O_WRONLY || fs.can_map_direct.load(Ordering::Relaxed);
        kernel_flags.set(
            FopenFlags::FOPEN_DIRECT_IO,
            writes && flags.0 & libc::O_APPEND != 0 && may_bypass,
        );
        let (id, failures) =
            (HandleId(fs.next_handle.fetch_add(1, Ordering::Relaxed)), *file.failures.lock());
        if writes {
            file.writers.lock().insert(id, caller);
        }
        Handle {
            file,
            fs,
            id,
            read_ahead: HandleReadAhead::default(),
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
        self.fs.sync_queued(self.file.inode.id).await
    }

    /// Called at each `close` of a descriptor. It commits the writes as the mount's close mode
    /// says, and releases the process's `fcntl` locks. The handle stays usable, since it may have
    /// other descriptors.
    pub async fn flush(&self, lock_owner: u64) -> Result<()> {
        match self.file.context.options.close {
            Close::Durable if self.writes => self.file.commit().await,
            Close::Async if self.writes => self.file.send_soon(),
            _ => {}
        }
        self.file
            .unlock_all(|holder, _| holder == LockHolder { owner: lock_owner, flock: false })
            .await;
        if self.writes {
            self.check()?;
        }
        Ok(())
    }

    /// Called after the last descriptor and mapping have gone. No program waits for this.
    pub async fn release(&self) {
        {
            let mut state = self.file.inode.state.lock();
            state.pages_dropped = state.pages_dropped.max(self.pages_dropped);
        }
        if self.writes {
            self.file.send_soon();
        }
        self.file.unlock_all(|_, handle| handle == self.id).await;
    }

    /// Fails if the file has lost its locks since this handle was opened, or, for a handle that can
    /// write, if it has lost writes.
    pub(super) fn check(&self) -> Result<()> {
        self.file.notice_expiry();
        let now = *self.file.failures.lock();
        self.check_against(now).inspect_err(|_| {
            if self.writes {
                // This error tells the program of the loss, which need not be reported again.
                let _ = self.file.context.take_loss(self.file.inode.id);
            }
        })
    }

    pub(super) fn check_against(&self, now: FailureCounts) -> Result<()> {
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
