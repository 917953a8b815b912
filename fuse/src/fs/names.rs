//! Finding, making, moving and removing names. Each change is durable when it returns.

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

use super::dentries::Name;
use super::nodes::Reference;
use super::{Attr, Filesystem, Handle};
use crate::accounts::Sort;
use crate::{Close, Result, errno};

/// What a name leads to. The inode stays known while this lives.
pub struct Entry {
    pub attr: Attr,
    node: Reference,
}

/// An inode to make, other than a file to open.
pub enum New {
    Directory,
    Symlink(PathBuf),
    /// Any other kind, with a device's number.
    Node(FileType, u32),
}

/// The mode that a program asks for, and its umask. The cluster takes the one from the other,
/// unless the directory has a default ACL.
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
    /// The inode stays known until [`Filesystem::forget`] gives this reference back.
    pub fn hand_over(self) -> Attr {
        self.node.hand_over();
        self.attr
    }
}

impl Filesystem {
    pub async fn lookup(&self, parent: INodeNo, name: &OsStr) -> Result<Entry> {
        let node = self.find(parent, name).await?;
        Ok(self.named_entry(parent, name, node).await)
    }

    pub(super) async fn find(&self, parent: INodeNo, name: &OsStr) -> Result<Reference> {
        let asked = Instant::now();
        let status = self.stat(self.named(parent, name)).await.map_err(errno::of_name)?;
        Ok(self.nodes.enter(status, asked))
    }

    pub fn forget(&self, inode: INodeNo, references: u64) {
        if inode != INodeNo::ROOT {
            self.nodes.forget(self.cluster_number(inode), references);
        }
    }

    pub async fn make(
        &self,
        parent: INodeNo,
        name: &OsStr,
        new: New,
        mode: NewMode,
        owner: Owner,
    ) -> Result<Entry> {
        self.require_writable()?;
        let (target, ownership) = (self.named(parent, name), self.ownership(owner).await?);
        let (namenode, mode, asked) = (self.cluster.namenode(), mode.for_cluster(), Instant::now());
        let made = match new {
            New::Directory => namenode.mkdir(target, mode, false, ownership).await,
            New::Symlink(path) => {
                namenode.symlink(target, bytes(path.as_os_str()), ownership).await
            }
            New::Node(FileType::RegularFile, _) => {
                namenode.create(creation(target, mode, ownership)).await
            }
            New::Node(kind, device) => {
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
        self.added_name(parent, name, made, asked).await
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
        // The cluster checks a name in the directory even for a file that is not to have it.
        let unused = || format!("{:032x}", rand::random::<u128>()).into();
        let target = self.named(parent, &name.map_or_else(unused, OsStr::to_owned));
        let mut create = creation(target, mode.for_cluster(), self.ownership(owner).await?);
        (create.open_mode, create.unnamed) = (Some(OpenMode::Write), name.is_none());
        let asked = Instant::now();
        let made = self.cluster.in_session(|session: Arc<Session>| {
            let create = Create { session: Some(session.id()), ..create.clone() };
            async move { Ok((session.namenode().create::<Changed>(create).await?, session)) }
        });
        let (changed, session) = match self.renamed(&[parent], made.await) {
            // Another client has just made it. The kernel looks again, and opens it as it should.
            Err(Errno::EEXIST) if flags.0 & libc::O_EXCL == 0 => return Err(Errno::ESTALE),
            made => made?,
        };
        let node = self.take_new(parent, changed, asked)?;
        node.state.lock().is_nameless_here = name.is_none();
        let file = self.file(&node);
        file.adopt(session.guard(node.id, OpenMode::Write));
        let entry = match name {
            Some(name) => self.named_entry(parent, name, node).await,
            None => self.entry(node).await,
        };
        Ok((entry, Handle::new(file, flags, owner.uid)))
    }

    pub async fn link(&self, inode: INodeNo, parent: INodeNo, name: &OsStr) -> Result<Entry> {
        self.require_writable()?;
        let node = self.node(inode)?;
        if let Some(file) = self.open_file(&node) {
            // A file is often given its name once it is whole.
            file.commit().await;
        }
        let (existing, target, asked) =
            (self.target(&node), self.named(parent, name), Instant::now());
        let linked = self.cluster.namenode().link(existing, target).await;
        let entry = self.added_name(parent, name, linked, asked).await;
        entry.map_err(errno::swap(Errno::EFBIG, Errno::EMLINK)).inspect(|_| {
            let mut state = node.state.lock();
            (state.is_nameless_here, state.keep) = (false, None);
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
        if self.options.close == Close::Async && mode != RenameMode::NoReplace {
            // A crash must not leave an empty file where a whole one was, so as on ext4, a file that
            // replaces another is stored first.
            if mode == RenameMode::Replace {
                match self.remove_name(&names, rename(RenameMode::NoReplace)).await {
                    Err(Errno::EEXIST) => {}
                    renamed => return renamed,
                }
            }
            let moved = self.stat(self.named(parent, name)).await.map_err(errno::of_name)?.inode;
            if let Some(file) = self.nodes.get(moved).and_then(|node| self.open_file(&node)) {
                file.commit().await;
            }
            self.take_loss(moved)?;
        }
        self.remove_name(&names, rename(mode)).await
    }

    pub(super) async fn entry(&self, node: Reference) -> Entry {
        Entry { attr: self.report(&node, false).await, node }
    }

    /// An entry that the kernel will cache under `name`.
    pub(super) async fn named_entry(
        &self,
        parent: INodeNo,
        name: &OsStr,
        node: Reference,
    ) -> Entry {
        {
            let mut state = node.state.lock();
            let is_directory = state.view.committed().kind == FileKind::Directory;
            let name = Name::new(self.cluster_number(parent), name);
            state.dentries.add(name, is_directory, self.dentry_lifetime());
        }
        self.entry(node).await
    }

    /// The entry for a name that a change has added, which was sent at `asked`.
    async fn added_name(
        &self,
        parent: INodeNo,
        name: &OsStr,
        outcome: keelfs_proto::Result<Changed>,
        asked: Instant,
    ) -> Result<Entry> {
        let changed = self.renamed(&[parent], outcome)?;
        Ok(self.named_entry(parent, name, self.take_new(parent, changed, asked)?).await)
    }

    /// Deletes one name, or renames the first of two to the second. A file that loses its last name
    /// is kept for as long as the kernel may use it.
    async fn remove_name(&self, names: &[(INodeNo, &OsStr)], removal: NameRemoval) -> Result<()> {
        self.require_writable()?;
        let (_removing, asked) = (self.removals.begin(), Instant::now());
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
        let (changed, session) = self.renamed(&parents, self.cluster.in_session(remove).await)?;
        let name =
            |at: usize| names.get(at).map(|(dir, name)| Name::new(self.cluster_number(*dir), name));
        for status in statuses(changed) {
            let is_kept = status.links == 0 && status.kind == FileKind::File;
            let keep = is_kept.then(|| session.guard(status.inode, OpenMode::Reference));
            if let Some(node) = self.nodes.get(status.inode) {
                let mut state = node.state.lock();
                if status.links == 0 {
                    (state.is_nameless_here, state.keep) = (true, keep);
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
                state.view.observe(status, asked);
            }
        }
        Ok(())
    }

    /// Notes that the names in directories may have changed, whatever the result.
    fn renamed<T>(&self, parents: &[INodeNo], result: keelfs_proto::Result<T>) -> Result<T> {
        for node in parents.iter().flat_map(|parent| self.node(*parent)) {
            node.state.lock().renamings += 1;
        }
        result.map_err(errno::of_name)
    }

    /// The inode that a change put into `parent`.
    fn take_new(&self, parent: INodeNo, changed: Changed, asked: Instant) -> Result<Reference> {
        self.nodes.observe(&changed, asked);
        let new = statuses(changed).find(|status| status.inode != self.cluster_number(parent));
        Ok(self.nodes.enter(new.ok_or(Errno::EIO)?, asked))
    }

    fn named(&self, parent: INodeNo, name: &OsStr) -> Target {
        Target::beneath(self.cluster_number(parent), bytes(name))
    }

    async fn ownership(&self, Owner { uid, gid }: Owner) -> Result<Option<Ownership>> {
        let owner = self.accounts.name(Sort::User, uid).await?.unwrap_or_else(|| uid.to_string());
        let group = self.accounts.name(Sort::Group, gid).await?.unwrap_or_else(|| gid.to_string());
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
