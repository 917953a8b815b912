//! Reading and changing attributes, and keeping them fresh.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use fuser::asynchronous::SetAttr;
use fuser::{AccessFlags, Errno, FileAttr, FileType, INodeNo, OpenFlags, TimeOrNow};
use keelfs_client_core::{AttributeChanges, FileKind, InodeStatus, Target, Timestamp};
use keelfs_proto::acl::linux::AccountKind;

use super::inodes::CachedInode;
use super::open_file::OpenFile;
use super::{Filesystem, Handle};
use crate::write_batch::plain_acl;
use crate::{Result, errno};

/// The `st_blksize` of every file. It is large because programs size their buffers by it, and each
/// of their reads and writes is a request to the mount.
const IO_BYTES: u32 = 128 * 1024;
const DIRECTORY_BYTES: u64 = 4096;

/// An inode's attributes, and how long they may be cached.
#[derive(Clone, Copy, Debug)]
pub struct Attr {
    pub attr: FileAttr,
    pub ttl: Duration,
}

impl Filesystem {
    /// `for_io` says that the kernel asks on its way to read or write the file.
    pub async fn getattr(&self, ino: INodeNo, for_io: bool) -> Result<Attr> {
        let inode = self.inode(ino)?;
        self.refresh_if_expired(&inode).await?;
        Ok(self.report(&inode, for_io).await)
    }

    pub fn readlink(&self, ino: INodeNo) -> Result<PathBuf> {
        let inode = self.inode(ino)?;
        Ok(OsStr::from_bytes(&inode.state.lock().view.committed().symlink).into())
    }

    /// Fails unless the mount's token has the `wanted` rights. In a shared mount the kernel decides
    /// by itself, and does not call this.
    pub async fn access(&self, ino: INodeNo, wanted: AccessFlags) -> Result<()> {
        let inode = self.inode(ino)?;
        self.require_access(&inode, wanted.bits() as u32).await?;
        let status = inode.state.lock().view.status();
        let can_run = status.kind == FileKind::Directory || status.mode & 0o111 != 0;
        if wanted.contains(AccessFlags::X_OK) && !can_run { Err(Errno::EACCES) } else { Ok(()) }
    }

    /// Changes attributes for the local user `caller`. `handle` is the descriptor of an
    /// `ftruncate`. `drop_set_ids` says that the kernel wants the set-id bits cleared with this
    /// change.
    pub async fn setattr(
        self: &Arc<Self>,
        ino: INodeNo,
        mut changes: SetAttr,
        handle: Option<&Handle>,
        mut drop_set_ids: bool,
        caller: u32,
    ) -> Result<Attr> {
        self.require_writable()?;
        let inode = self.inode(ino)?;
        let is_empty = changes == SetAttr::default();
        if is_empty {
            // The kernel sends an empty change to have the set-id bits cleared: for `chown(-1,
            // -1)`, which anyone may call, and before a writer's `fallocate` or copy. Only root,
            // the owner and a writer may clear them.
            let found = self.attr(&inode).await;
            let FileAttr { uid, perm, kind, .. } = found.attr;
            let writes =
                |file: Arc<OpenFile>| file.writers.lock().values().any(|user| *user == caller);
            drop_set_ids = kind != FileType::Directory;
            if !(caller == 0 || caller == uid || self.open_file(&inode).is_some_and(writes)) {
                let would_change = drop_set_ids && without_set_ids(perm.into()) != u32::from(perm);
                return if would_change { Err(Errno::EPERM) } else { Ok(found) };
            }
        }
        let status = inode.state.lock().view.status();
        let mut mode = self.mode_after_write(&status).filter(|_| drop_set_ids);
        if let Some(length) = changes.size.take() {
            if let mode @ Some(_) = mode.take() {
                self.set_attrs(&inode, AttributeChanges { mode, ..AttributeChanges::default() })
                    .await?;
            }
            match handle {
                Some(handle) => handle.truncate(length).await?,
                None => {
                    let handle = self.open_inode(&inode, OpenFlags(libc::O_WRONLY), caller).await?;
                    handle.truncate(length).await?;
                }
            }
            changes.mtime.take_if(|time| *time == TimeOrNow::Now);
        }
        let mut attrs = self.attribute_changes(&changes).await?;
        attrs.mode = attrs.mode.or(mode);
        // A caller who is not in the group cannot set the set-group-id bit. In a shared mount the
        // kernel has cleared it already. The cluster clears it only for files.
        if !self.shared && !self.token_is_in(attrs.group.as_ref().unwrap_or(&status.group)) {
            attrs.mode = attrs.mode.map(|mode| mode & !libc::S_ISGID);
        }
        if attrs != AttributeChanges::default() || (is_empty && self.owns(&status)) {
            self.set_attrs(&inode, attrs).await?;
        }
        // Not `report`, which may drop pages. The kernel can block page writes until it has this
        // reply, and dropping pages would wait for those writes for ever.
        Ok(note_sent_to_kernel(&inode, self.attr(&inode).await))
    }

    /// The mode after a write by an unprivileged user, if the mount has to clear set-id bits. When
    /// the token is not the owner's, the cluster clears them by itself.
    pub(super) fn mode_after_write(&self, status: &InodeStatus) -> Option<u32> {
        Some(without_set_ids(status.mode)).filter(|mode| *mode != status.mode && self.owns(status))
    }

    /// Changes attributes: with the file's next commit if possible, and otherwise at once.
    pub(super) async fn set_attrs(
        &self,
        inode: &Arc<CachedInode>,
        attrs: AttributeChanges,
    ) -> Result<()> {
        if let Some(file) = self.open_file(inode) {
            // If the cluster refused the attributes, the whole commit would fail and the writes be
            // lost. So only a change that cannot be refused joins the batch.
            let is_plain = attrs.owner.is_none() && attrs.group.is_none();
            let may_join_batch = (attrs.acl.is_none() || attrs.acl == attrs.mode.map(plain_acl))
                && (self.context.cluster.defaults().admin
                    || (is_plain && self.owns(inode.state.lock().view.committed())));
            if !may_join_batch {
                file.commit().await;
            } else if file.add_attrs(&attrs) {
                return Ok(());
            }
        }
        let (target, requested_at) = (self.target(inode), Instant::now());
        let changed = self.context.cluster.namenode().set_attributes(target, attrs).await;
        let changed =
            changed.map_err(errno::of_inode).map_err(errno::swap(Errno::EACCES, Errno::EPERM))?;
        self.inodes.observe(&changed, requested_at);
        Ok(())
    }

    /// Names an inode in a request, even if it is open and has no name left.
    pub(super) fn target(&self, inode: &CachedInode) -> Target {
        inode.target(self.open_file(inode).and_then(|file| file.write_session()))
    }

    /// Fails unless the cluster gives the mount's token the `wanted` rights.
    pub(super) async fn require_access(&self, inode: &CachedInode, wanted: u32) -> Result<()> {
        if !self.context.cluster.defaults().admin {
            let (target, requested_at) = (self.target(inode), Instant::now());
            let status = self.context.cluster.namenode().check_access(target, wanted).await;
            inode.observe(status.map_err(errno::of_inode)?, requested_at);
        }
        Ok(())
    }

    pub(super) async fn refresh_if_expired(&self, inode: &CachedInode) -> Result<()> {
        {
            let state = inode.state.lock();
            // No other client can change an inode that this mount has deleted, and the cluster may
            // have forgotten it.
            if state.is_deleted_here()
                || !state
                    .view
                    .time_left(self.context.options.cache_timeout, Instant::now())
                    .is_zero()
            {
                return Ok(());
            }
        }
        self.refresh(inode).await
    }

    pub(super) async fn refresh(&self, inode: &CachedInode) -> Result<()> {
        self.context.refresh(inode, self.target(inode)).await
    }

    /// The attributes to send to the kernel. Its cached ACL and pages are first dropped if they
    /// contradict these.
    pub(super) async fn report(&self, inode: &CachedInode, for_io: bool) -> Attr {
        let attr = self.attr(inode).await;
        self.drop_stale_acl(inode);
        if let Some(file) = self.open_file(inode) {
            file.prepare_kernel(attr.attr.size, for_io).await;
        }
        note_sent_to_kernel(inode, attr)
    }

    /// Whether the mode, owner, group and ACL that the kernel has are still those of the inode.
    pub(super) async fn kernel_has_current_access(&self, inode: &CachedInode) -> bool {
        !self.drop_stale_acl(inode)
            && Some(access(&self.attr(inode).await.attr)) == inode.state.lock().kernel_access
    }

    async fn attr(&self, inode: &CachedInode) -> Attr {
        let (status, ttl) = {
            let view = &inode.state.lock().view;
            (view.status(), view.time_left(self.context.options.cache_timeout, Instant::now()))
        };
        let kind = kind_of(&status);
        let (size, stored) = match kind {
            FileType::Directory => (DIRECTORY_BYTES, DIRECTORY_BYTES),
            // The flushed bytes of a streaming writer are not in any extent yet.
            _ if status.is_leased() => (status.length, status.length),
            _ => (status.length, status.stored),
        };
        let attr = FileAttr {
            ino: self.context.kernel_number(status.inode),
            size,
            blocks: stored.div_ceil(512),
            atime: status.accessed.into(),
            mtime: status.modified.into(),
            ctime: status.changed.into(),
            crtime: UNIX_EPOCH,
            kind,
            perm: status.mode as u16,
            nlink: status.links,
            uid: self.accounts.number(AccountKind::User, status.owner).await,
            gid: self.accounts.number(AccountKind::Group, status.group).await,
            rdev: status.device,
            blksize: IO_BYTES,
            flags: 0,
        };
        Attr { attr, ttl }
    }

    async fn attribute_changes(&self, changes: &SetAttr) -> Result<AttributeChanges> {
        let now = SystemTime::now();
        let time = |time| match time {
            TimeOrNow::SpecificTime(time) => Timestamp::nearest(time),
            TimeOrNow::Now => Timestamp::nearest(now),
        };
        let mut attrs = AttributeChanges {
            mode: changes.mode.map(|mode| mode.bits().into()),
            modified: changes.mtime.map(time),
            accessed: changes.atime.map(time),
            ..AttributeChanges::default()
        };
        if let Some(uid) = changes.uid {
            attrs.owner = self.accounts.name(AccountKind::User, uid).await?;
        }
        if let Some(gid) = changes.gid {
            attrs.group = self.accounts.name(AccountKind::Group, gid).await?;
        }
        Ok(attrs)
    }
}

/// Records the attributes that the kernel is about to cache.
fn note_sent_to_kernel(inode: &CachedInode, attr: Attr) -> Attr {
    let mut state = inode.state.lock();
    (state.kernel_length, state.kernel_access) = (attr.attr.size, Some(access(&attr.attr)));
    attr
}

/// The attributes by which the kernel checks permissions.
fn access(attr: &FileAttr) -> (u16, u32, u32) {
    (attr.perm & 0o777, attr.uid, attr.gid)
}

/// A set-group-id bit on a file that the group cannot run gives no rights, and stays.
fn without_set_ids(mode: u32) -> u32 {
    mode & !(libc::S_ISUID | if mode & libc::S_IXGRP == 0 { 0 } else { libc::S_ISGID })
}

fn kind_of(status: &InodeStatus) -> FileType {
    match status.kind {
        FileKind::Directory => FileType::Directory,
        FileKind::Symlink => FileType::Symlink,
        FileKind::Fifo => FileType::NamedPipe,
        FileKind::Socket => FileType::Socket,
        FileKind::CharacterDevice => FileType::CharDevice,
        FileKind::BlockDevice => FileType::BlockDevice,
        _ => FileType::RegularFile,
    }
}
