//! Looking up, creating, renaming and removing names. Each change is durable when it returns,
//! unless a [directory lease](super::leases) has queued it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use fuser::{Errno, FileType, INodeNo, OpenFlags, Owner, RenameFlags};
use keelfs_client_core::{
    Changed, Create, CreationMode, DeleteMode, FileKind, InodeStatus, NewFileName, OpenMode,
    Ownership, Rename, RenameMode, Session, Target,
};
use keelfs_proto::acl::linux::AccountKind;

use super::dentries::DentryName;
use super::inodes::InodeRef;
use super::{Attr, Filesystem, Handle};
use crate::{Close, Result, errno};

/// The inode that a name leads to. It stays in the mount's inode table while this lives.
pub struct Entry {
    pub attr: Attr,
    inode: InodeRef,
}

/// What [`Filesystem::make`] creates. A file that is also to be opened is made by
/// [`Filesystem::create`].
pub enum NewInode {
    Directory,
    Symlink(PathBuf),
    /// Any other kind, with a device's number.
    Special(FileType, u32),
}

/// The mode that a program asks for, and its umask. The cluster applies the umask, unless the
/// directory has a default ACL.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewMode {
    pub requested: u32,
    pub umask: u32,
}

/// A change that takes a name away.
#[derive(Clone, Copy, PartialEq)]
enum NameRemoval {
    Delete(DeleteMode),
    Rename(RenameMode),
}

impl NewMode {
    fn for_cluster(self) -> CreationMode {
        CreationMode::under_umask(self.requested, self.umask)
    }
}

impl Entry {
    /// Passes the reference to the kernel. The inode stays in the table until
    /// [`Filesystem::forget`] gives that reference back.
    pub fn hand_over(self) -> Attr {
        self.inode.hand_over();
        self.attr
    }
}

impl Filesystem {
    pub async fn lookup(&self, parent: INodeNo, name: &OsStr) -> Result<Entry> {
        let inode = self.find(parent, name).await?;
        Ok(self.named_entry(parent, name, inode).await)
    }

    pub(super) async fn find(&self, parent: INodeNo, name: &OsStr) -> Result<InodeRef> {
        let requested_at = Instant::now();
        let status = self.context.stat(self.named(parent, name)).await.map_err(errno::of_name)?;
        Ok(self.inodes.enter(status, requested_at))
    }

    pub fn forget(&self, ino: INodeNo, references: u64) {
        if ino != INodeNo::ROOT {
            self.inodes.forget(self.context.cluster_number(ino), references);
        }
    }

    pub async fn make(
        &self,
        parent: INodeNo,
        name: &OsStr,
        new: NewInode,
        mode: NewMode,
        owner: Owner,
    ) -> Result<Entry> {
        self.require_writable()?;
        let (target, ownership) = (self.named(parent, name), self.ownership(owner).await?);
        let (namenode, mode, requested_at) =
            (self.context.cluster.namenode(), mode.for_cluster(), Instant::now());
        let made = match new {
            NewInode::Directory => namenode.mkdir(target, mode, false, ownership).await,
            NewInode::Symlink(path) => {
                namenode.symlink(target, bytes(path.as_os_str()), ownership).await
            }
            NewInode::Special(FileType::RegularFile, _) => {
                namenode.create(creation(target, mode, ownership)).await
            }
            NewInode::Special(kind, device) => {
                let kind = match kind {
                    FileType::NamedPipe => FileKind::Fifo,
                    FileType::Socket => FileKind::Socket,
                    FileType::CharDevice => FileKind::CharacterDevice,
                    FileType::BlockDevice => FileKind::BlockDevice,
                    _ => return Err(Errno::EINVAL),
                };
                namenode.make_special(target, kind, device, mode, ownership).await
            }
        };
        self.added_name(parent, name, made, requested_at).await
    }

    /// Makes a file and opens it. Without a `name` it has none until it is linked.
    pub async fn create(
        self: &Arc<Self>,
        parent: INodeNo,
        name: Option<&OsStr>,
        mode: NewMode,
        owner: Owner,
        flags: OpenFlags,
    ) -> Result<(Entry, Handle)> {
        self.require_writable()?;
        // The cluster's `create` checks a name in the directory even for an unnamed file, so make
        // up a name that is free.
        let unused = || format!("{:032x}", rand::random::<u128>()).into();
        let target = self.named(parent, &name.map_or_else(unused, OsStr::to_owned));
        let mut create = creation(target, mode.for_cluster(), self.ownership(owner).await?);
        (create.open_mode, create.unnamed) = (Some(OpenMode::Write), name.is_none());
        let requested_at = Instant::now();
        let made = self.context.cluster.in_session(|session: Arc<Session>| {
            let create = Create { session: Some(session.id()), ..create.clone() };
            async move { Ok((session.namenode().create::<Changed>(create).await?, session)) }
        });
        let (changed, session) = match self.note_entry_change(&[parent], made.await) {
            // Another client has created the file since the kernel looked. On `ESTALE` the kernel
            // looks again, and opens that file.
            Err(Errno::EEXIST) if flags.0 & libc::O_EXCL == 0 => return Err(Errno::ESTALE),
            made => made?,
        };
        let inode = self.take_new(parent, changed, requested_at)?;
        inode.state.lock().is_unlinked_here = name.is_none();
        let file = self.file(&inode);
        file.adopt(session.guard(inode.id, OpenMode::Write));
        let entry = match name {
            Some(name) => self.named_entry(parent, name, inode).await,
            None => self.entry(inode).await,
        };
        Ok((entry, Handle::new(self.clone(), file, flags, owner.uid)))
    }

    pub async fn link(&self, ino: INodeNo, parent: INodeNo, name: &OsStr) -> Result<Entry> {
        self.require_writable()?;
        let inode = self.inode(ino)?;
        if let Some(file) = self.open_file(&inode) {
            // Programs often link a file once it is complete, so the new name must show all of it.
            file.commit().await;
        }
        let (existing, target, requested_at) =
            (self.target(&inode), self.named(parent, name), Instant::now());
        let linked = self.context.cluster.namenode().link(existing, target).await;
        let entry = self.added_name(parent, name, linked, requested_at).await;
        entry.map_err(errno::swap(Errno::EFBIG, Errno::EMLINK)).inspect(|_| {
            let mut state = inode.state.lock();
            (state.is_unlinked_here, state.open_reference) = (false, None);
        })
    }

    pub async fn remove(&self, parent: INodeNo, name: &OsStr, is_directory: bool) -> Result<()> {
        let mode = if is_directory { DeleteMode::EmptyDirectory } else { DeleteMode::File };
        self.remove_name(&[(parent, name)], NameRemoval::Delete(mode)).await
    }

    pub async fn rename(
        &self,
        (parent, name): (INodeNo, &OsStr),
        (new_parent, new_name): (INodeNo, &OsStr),
        flags: RenameFlags,
    ) -> Result<()> {
        let mode = match flags {
            RenameFlags::RENAME_NOREPLACE => RenameMode::NoReplace,
            RenameFlags::RENAME_EXCHANGE => RenameMode::Exchange,
            _ if flags.is_empty() => RenameMode::Replace,
            _ => return Err(Errno::EINVAL),
        };
        let (names, rename) = ([(parent, name), (new_parent, new_name)], NameRemoval::Rename);
        if self.context.options.close == Close::Async && mode != RenameMode::NoReplace {
            // A crash must not leave an empty file where a whole one was, so as on ext4, a file
            // that replaces another is stored first.
            if mode == RenameMode::Replace {
                match self.remove_name(&names, rename(RenameMode::NoReplace)).await {
                    Err(Errno::EEXIST) => {}
                    renamed => return renamed,
                }
            }
            let moved =
                self.context.stat(self.named(parent, name)).await.map_err(errno::of_name)?.inode;
            if let Some(file) = self.inodes.get(moved).and_then(|inode| self.open_file(&inode)) {
                file.commit().await;
            }
            self.context.take_loss(moved)?;
        }
        self.remove_name(&names, rename(mode)).await
    }

    pub(super) async fn entry(&self, inode: InodeRef) -> Entry {
        Entry { attr: self.report(&inode, false).await, inode }
    }

    /// An entry that the kernel will cache under `name`.
    pub(super) async fn named_entry(
        &self,
        parent: INodeNo,
        name: &OsStr,
        inode: InodeRef,
    ) -> Entry {
        {
            let mut state = inode.state.lock();
            let is_directory = state.view.committed().kind == FileKind::Directory;
            let name = DentryName::new(self.context.cluster_number(parent), name);
            state.dentries.add(name, is_directory, self.dentry_lifetime());
        }
        self.entry(inode).await
    }

    /// The entry for a name that a change has added. The change was sent at `requested_at`.
    async fn added_name(
        &self,
        parent: INodeNo,
        name: &OsStr,
        outcome: keelfs_proto::Result<Changed>,
        requested_at: Instant,
    ) -> Result<Entry> {
        let changed = self.note_entry_change(&[parent], outcome)?;
        Ok(self.named_entry(parent, name, self.take_new(parent, changed, requested_at)?).await)
    }

    /// Deletes one name, or renames the first of two names to the second. If a file loses its last
    /// name, the mount takes an open reference to it for as long as the kernel may use it.
    async fn remove_name(&self, names: &[(INodeNo, &OsStr)], removal: NameRemoval) -> Result<()> {
        self.require_writable()?;
        let (_removing, requested_at) = (self.context.removals.begin(), Instant::now());
        let is_exchange = removal == NameRemoval::Rename(RenameMode::Exchange);
        let parents = Vec::from_iter(names.iter().map(|(parent, _)| *parent));
        let target = |at: usize| self.named(names[at].0, names[at].1);
        let remove = |session: Arc<Session>| async move {
            let (namenode, reference_in) = (session.namenode(), Some(session.id()));
            let changed: Changed = match removal {
                NameRemoval::Delete(mode) => namenode.delete(target(0), mode, reference_in).await?,
                NameRemoval::Rename(mode) => {
                    let rename = Rename::new(target(0), target(1), mode);
                    namenode
                        .rename(Rename { reference_in, checks_moved_directory: true, ..rename })
                        .await?
                }
            };
            Ok((changed, session))
        };
        let (changed, session) =
            self.note_entry_change(&parents, self.context.cluster.in_session(remove).await)?;
        let name = |at: usize| {
            names
                .get(at)
                .map(|(dir, name)| DentryName::new(self.context.cluster_number(*dir), name))
        };
        for status in statuses(changed) {
            let needs_reference = status.links == 0 && status.kind == FileKind::File;
            let open_reference =
                needs_reference.then(|| session.guard(status.inode, OpenMode::Reference));
            if let Some(inode) = self.inodes.get(status.inode) {
                let mut state = inode.state.lock();
                if status.links == 0 {
                    (state.is_unlinked_here, state.open_reference) = (true, open_reference);
                }
                // The kernel moves or drops its own dentries in the same way.
                let had =
                    [0, 1].map(|at| name(at).is_some_and(|name| state.dentries.remove(&name)));
                let gained =
                    [name(1).filter(|_| had[0]), name(0).filter(|_| had[1] && is_exchange)];
                for name in gained.into_iter().flatten() {
                    state.dentries.add(
                        name,
                        status.kind == FileKind::Directory,
                        self.dentry_lifetime(),
                    );
                }
                state.view.observe(status, requested_at);
            }
        }
        Ok(())
    }

    /// Marks open listings of `parents` as out of date, and translates the error of `result`. Even
    /// a change that failed may have taken effect.
    fn note_entry_change<T>(
        &self,
        parents: &[INodeNo],
        result: keelfs_proto::Result<T>,
    ) -> Result<T> {
        for inode in parents.iter().flat_map(|parent| self.inode(*parent)) {
            inode.state.lock().entry_changes += 1;
        }
        result.map_err(errno::of_name)
    }

    /// Updates the views from the reply to a change, and returns the inode that it put into
    /// `parent`.
    fn take_new(
        &self,
        parent: INodeNo,
        changed: Changed,
        requested_at: Instant,
    ) -> Result<InodeRef> {
        self.inodes.observe(&changed, requested_at);
        let new =
            statuses(changed).find(|status| status.inode != self.context.cluster_number(parent));
        Ok(self.inodes.enter(new.ok_or(Errno::EIO)?, requested_at))
    }

    fn named(&self, parent: INodeNo, name: &OsStr) -> Target {
        Target::beneath(self.context.cluster_number(parent), bytes(name))
    }

    async fn ownership(&self, Owner { uid, gid }: Owner) -> Result<Option<Ownership>> {
        let owner =
            self.accounts.name(AccountKind::User, uid).await?.unwrap_or_else(|| uid.to_string());
        let group =
            self.accounts.name(AccountKind::Group, gid).await?.unwrap_or_else(|| gid.to_string());
        Ok(Some(Ownership { owner, group }))
    }
}

fn creation(target: Target, mode: CreationMode, ownership: Option<Ownership>) -> Create {
    Create {
        ownership,
        ..Create::new(NewFileName { target, overwrite: false, parents: None }, mode)
    }
}

fn statuses(changed: Changed) -> impl Iterator<Item = InodeStatus> {
    changed.inodes.into_iter().map(|touched| touched.status)
}

fn bytes(text: &OsStr) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}
