//! Reading and changing attributes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use fuser::asynchronous::SetAttr;
use fuser::{AccessFlags, Errno, FileAttr, FileType, INodeNo, OpenFlags, TimeOrNow};
use keelfs_client_core::{AttributeChanges, FileKind, InodeStatus, Opened, Target, Timestamp};

use super::file::File;
use super::nodes::Node;
use super::{Filesystem, Handle};
use crate::accounts::Sort;
use crate::batch::plain_acl;
use crate::{Result, errno};

/// Programs size their buffers by `st_blksize`, and each call of theirs is a request to the mount.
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
    pub async fn getattr(&self, inode: INodeNo, for_io: bool) -> Result<Attr> {
        let node = self.node(inode)?;
        self.refresh_if_expired(&node).await?;
        Ok(self.report(&node, for_io).await)
    }

    pub fn readlink(&self, inode: INodeNo) -> Result<PathBuf> {
        let node = self.node(inode)?;
        Ok(OsStr::from_bytes(&node.state.lock().view.committed().symlink).into())
    }

    /// Whether the token allows it. In a shared mount the kernel decides instead.
    pub async fn access(&self, inode: INodeNo, wanted: AccessFlags) -> Result<()> {
        let node = self.node(inode)?;
        self.require_access(&node, wanted.bits() as u32).await?;
        let status = node.state.lock().view.status();
        let can_run = status.kind == FileKind::Directory || status.mode & 0o111 != 0;
        if wanted.contains(AccessFlags::X_OK) && !can_run { Err(Errno::EACCES) } else { Ok(()) }
    }

    /// `drop_set_ids` says that the change takes away the right to run as the owner or group.
    pub async fn setattr(
        self: &Arc<Self>,
        inode: INodeNo,
        mut changes: SetAttr,
        handle: Option<&Handle>,
        mut drop_set_ids: bool,
        caller: u32,
    ) -> Result<Attr> {
        self.require_writable()?;
        let node = self.node(inode)?;
        let is_empty = changes == SetAttr::default();
        if is_empty {
            // This is `chown(-1, -1)`, which anyone may call, or a writer's `fallocate` or copy.
            let found = self.attr(&node).await;
            let FileAttr { uid, perm, kind, .. } = found.attr;
            let writes = |file: Arc<File>| file.writers.lock().values().any(|user| *user == caller);
            drop_set_ids = kind != FileType::Directory;
            if !(caller == 0 || caller == uid || self.open_file(&node).is_some_and(writes)) {
                let would_change = drop_set_ids && without_set_ids(perm.into()) != perm.into();
                return if would_change { Err(Errno::EPERM) } else { Ok(found) };
            }
        }
        let status = node.state.lock().view.status();
        let mut mode = self.mode_after_write(&status).filter(|_| drop_set_ids);
        if let Some(length) = changes.size.take() {
            if let mode @ Some(_) = mode.take() {
                self.set_attrs(&node, AttributeChanges { mode, ..AttributeChanges::default() })
                    .await?;
            }
            match handle {
                Some(handle) => handle.truncate(length).await?,
                None => {
                    let handle = self.open_node(&node, OpenFlags(libc::O_WRONLY), caller).await?;
                    handle.truncate(length).await?;
                }
            }
            changes.mtime.take_if(|time| *time == TimeOrNow::Now);
        }
        let mut attrs = self.attribute_changes(&changes).await?;
        attrs.mode = attrs.mode.or(mode);
        // In a shared mount the kernel has done this. The cluster does it only for files.
        if !self.shared && !self.token_is_in(attrs.group.as_ref().unwrap_or(&status.group)) {
            attrs.mode = attrs.mode.map(|mode| mode & !libc::S_ISGID);
        }
        if attrs != AttributeChanges::default() || (is_empty && self.owns(&status)) {
            self.set_attrs(&node, attrs).await?;
        }
        // The kernel may be holding back writes of pages, so dropping them here could wait for ever.
        Ok(note_told(&node, self.attr(&node).await))
    }

    /// The mode that a write by an unprivileged user leaves, if the mount has to set it. The
    /// cluster sees to it when the token is not the owner's.
    pub(super) fn mode_after_write(&self, status: &InodeStatus) -> Option<u32> {
        Some(without_set_ids(status.mode)).filter(|mode| *mode != status.mode && self.owns(status))
    }

    pub(super) async fn set_attrs(&self, node: &Arc<Node>, attrs: AttributeChanges) -> Result<()> {
        if let Some(file) = self.open_file(node) {
            // A refusal would take the file's bytes with it, so only what cannot be refused rides.
            let is_plain = attrs.owner.is_none() && attrs.group.is_none();
            let may_ride = (attrs.acl.is_none() || attrs.acl == attrs.mode.map(plain_acl))
                && (self.cluster.defaults().admin
                    || (is_plain && self.owns(node.state.lock().view.committed())));
            if !may_ride {
                file.commit().await;
            } else if file.add_attrs(&attrs) {
                return Ok(());
            }
        }
        let (target, asked) = (self.target(node), Instant::now());
        let changed = self.cluster.namenode().set_attributes(target, attrs).await;
        let changed =
            changed.map_err(errno::of_inode).map_err(errno::swap(Errno::EACCES, Errno::EPERM))?;
        self.nodes.observe(&changed, asked);
        Ok(())
    }

    /// Names an inode that may be open, or have no name left.
    pub(super) fn target(&self, node: &Node) -> Target {
        let pinned = self.open_file(node).and_then(|file| file.pin_session());
        let kept = || node.state.lock().keep.as_ref().map(|keep| keep.session().id());
        let opened = pinned.or_else(kept).map_or(Opened::Unheld, Opened::HeldBy);
        Target { opened, ..Target::inode(node.id) }
    }

    pub(super) async fn require_access(&self, node: &Node, wanted: u32) -> Result<()> {
        if !self.cluster.defaults().admin {
            let (target, asked) = (self.target(node), Instant::now());
            let status = self.cluster.namenode().check_access(target, wanted).await;
            node.observe(status.map_err(errno::of_inode)?, asked);
        }
        Ok(())
    }

    pub(super) async fn refresh_if_expired(&self, node: &Node) -> Result<()> {
        {
            let state = node.state.lock();
            // Nobody else can reach it, and the cluster may have forgotten it.
            if state.is_deleted_here()
                || !state.view.time_left(self.options.cache_timeout, Instant::now()).is_zero()
            {
                return Ok(());
            }
        }
        self.refresh(node).await
    }

    pub(super) async fn refresh(&self, node: &Node) -> Result<()> {
        let asked = Instant::now();
        node.observe(self.stat(self.target(node)).await.map_err(errno::of_inode)?, asked);
        Ok(())
    }

    /// A status whose length includes what a streaming writer has flushed.
    pub(super) async fn stat(&self, target: Target) -> keelfs_proto::Result<InodeStatus> {
        let status = self.cluster.namenode().stat(target).await?;
        if !status.is_leased() {
            return Ok(status);
        }
        let file = Target::inode(status.inode);
        // Without the right to read it, the committed length must do.
        Ok(self.cluster.open_source_lazily(file).await.map_or(status, |source| source.readable()))
    }

    /// Attributes for the kernel, whose pages are brought into line with them first.
    pub(super) async fn report(&self, node: &Node, for_io: bool) -> Attr {
        let attr = self.attr(node).await;
        self.drop_stale_acl(node);
        if let Some(file) = self.open_file(node) {
            file.prepare_kernel(attr.attr.size, for_io).await;
        }
        note_told(node, attr)
    }

    pub(super) async fn is_access_as_told(&self, node: &Node) -> bool {
        !self.drop_stale_acl(node)
            && access(&self.attr(node).await.attr) == node.state.lock().access_told
    }

    async fn attr(&self, node: &Node) -> Attr {
        let (status, ttl) = {
            let view = &node.state.lock().view;
            (view.status(), view.time_left(self.options.cache_timeout, Instant::now()))
        };
        let kind = kind_of(&status);
        let (size, stored) = match kind {
            FileType::Directory => (DIRECTORY_BYTES, DIRECTORY_BYTES),
            // The flushed bytes of a streaming writer are not in any extent yet.
            _ if status.is_leased() => (status.length, status.length),
            _ => (status.length, status.stored),
        };
        let attr = FileAttr {
            ino: self.kernel_number(status.inode),
            size,
            blocks: stored.div_ceil(512),
            atime: status.accessed.into(),
            mtime: status.modified.into(),
            ctime: status.changed.into(),
            crtime: UNIX_EPOCH,
            kind,
            perm: status.mode as u16,
            nlink: status.links,
            uid: self.accounts.number(Sort::User, status.owner).await,
            gid: self.accounts.number(Sort::Group, status.group).await,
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
            attrs.owner = self.accounts.name(Sort::User, uid).await?;
        }
        if let Some(gid) = changes.gid {
            attrs.group = self.accounts.name(Sort::Group, gid).await?;
        }
        Ok(attrs)
    }
}

fn note_told(node: &Node, attr: Attr) -> Attr {
    let mut state = node.state.lock();
    (state.length_told, state.access_told) = (attr.attr.size, access(&attr.attr));
    attr
}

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
