//! Finding, making, moving and removing names. Each change is durable when it returns.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use fuser::{Errno, FileType, INodeNo, OpenFlags, Owner, RenameFlags};
use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{
    self, Changed, DeleteMode, Kind, OpenMode, Ownership, RenameMode, Status, Target,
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

impl NewMode {
    fn to_wire(self) -> (u32, Option<u32>) {
        (self.requested & !self.umask, Some(self.requested))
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
            self.nodes.forget(self.renumber(inode.0), references);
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
        let (target, ownership) = (Some(self.named(parent, name)), self.ownership(owner).await?);
        let change = match new {
            New::Directory => {
                let (mode, unmasked_mode) = mode.to_wire();
                Body::Mkdir(wire::Mkdir { target, mode, unmasked_mode, parents: false, ownership })
            }
            New::Symlink(path) => Body::Symlink(wire::Symlink {
                target,
                points_to: bytes(path.as_os_str()),
                ownership,
            }),
            New::Node(FileType::RegularFile, _) => Body::Create(creation(target, mode, ownership)),
            New::Node(kind, device) => {
                let kind = match kind {
                    FileType::NamedPipe => Kind::Fifo,
                    FileType::Socket => Kind::Socket,
                    FileType::CharDevice => Kind::CharacterDevice,
                    FileType::BlockDevice => Kind::BlockDevice,
                    _ => return Err(Errno::EINVAL),
                };
                let (kind, (mode, unmasked_mode)) = (kind.into(), mode.to_wire());
                Body::MakeSpecial(wire::MakeSpecial {
                    target,
                    kind,
                    mode,
                    unmasked_mode,
                    device,
                    ownership,
                })
            }
        };
        self.add_name(parent, name, change).await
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
        let mut create = creation(Some(target), mode, self.ownership(owner).await?);
        (create.open_mode, create.unnamed) = (OpenMode::Write.into(), name.is_none());
        let asked = Instant::now();
        let made =
            self.cluster.hold(|session| Body::Create(wire::Create { session, ..create.clone() }));
        let (changed, session) = match self.renamed(&[parent], made.await) {
            // Another client has just made it. The kernel looks again, and opens it as it should.
            Err(Errno::EEXIST) if flags.0 & libc::O_EXCL == 0 => return Err(Errno::ESTALE),
            made => made?,
        };
        let node = self.take_new(parent, changed, asked)?;
        node.state.lock().is_nameless_here = name.is_none();
        let file = self.file(&node);
        file.adopt(session.held(node.id, OpenMode::Write));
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
        let (existing, target) = (Some(self.target(&node)), Some(self.named(parent, name)));
        let entry = self.add_name(parent, name, Body::Link(wire::Link { existing, target })).await;
        entry.map_err(errno::swap(Errno::EFBIG, Errno::EMLINK)).inspect(|_| {
            let mut state = node.state.lock();
            (state.is_nameless_here, state.keep) = (false, None);
        })
    }

    pub async fn remove(&self, parent: INodeNo, name: &OsStr, is_directory: bool) -> Result<()> {
        let mode = if is_directory { DeleteMode::EmptyDirectory } else { DeleteMode::File }.into();
        let target = Some(self.named(parent, name));
        let delete = |keep_in| Body::Delete(wire::Delete { target: target.clone(), mode, keep_in });
        self.remove_name(&[(parent, name)], delete).await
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
        let (from, to) = (Some(self.named(parent, name)), Some(self.named(new_parent, new_name)));
        let rename = &wire::Rename { from, to, checks_moved_directory: true, ..Default::default() };
        let names = [(parent, name), (new_parent, new_name)];
        let rename = |mode: RenameMode| {
            move |keep_in| {
                Body::Rename(wire::Rename { mode: mode.into(), keep_in, ..rename.clone() })
            }
        };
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
            let is_directory = state.view.committed().kind() == Kind::Directory;
            let name = Name::new(self.renumber(parent.0), name);
            state.dentries.add(name, is_directory, self.dentry_lifetime());
        }
        self.entry(node).await
    }

    async fn add_name(&self, parent: INodeNo, name: &OsStr, change: Body) -> Result<Entry> {
        let asked = Instant::now();
        let changed = self.renamed(&[parent], self.cluster.change(change).await)?;
        Ok(self.named_entry(parent, name, self.take_new(parent, changed, asked)?).await)
    }

    /// Deletes one name, or renames the first of two to the second. A file that loses its last name
    /// is kept for as long as the kernel may use it.
    async fn remove_name(
        &self,
        names: &[(INodeNo, &OsStr)],
        change: impl Fn(u64) -> Body,
    ) -> Result<()> {
        self.require_writable()?;
        let (_removing, asked) = (self.removals.begin(), Instant::now());
        let is_exchange =
            matches!(change(0), Body::Rename(op) if op.mode() == RenameMode::Exchange);
        let parents = Vec::from_iter(names.iter().map(|(parent, _)| *parent));
        let (changed, session) = self.renamed(&parents, self.cluster.hold(change).await)?;
        let name =
            |at: usize| names.get(at).map(|(dir, name)| Name::new(self.renumber(dir.0), name));
        for status in statuses(changed) {
            let is_kept = status.links == 0 && status.kind() == Kind::File;
            let keep = is_kept.then(|| session.held(status.inode, OpenMode::Reference));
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
                        status.kind() == Kind::Directory,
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
        let new = statuses(changed).find(|status| status.inode != self.renumber(parent.0));
        Ok(self.nodes.enter(new.ok_or(Errno::EIO)?, asked))
    }

    fn named(&self, parent: INodeNo, name: &OsStr) -> Target {
        Target { base: self.renumber(parent.0), path: bytes(name), ..Target::default() }
    }

    async fn ownership(&self, Owner { uid, gid }: Owner) -> Result<Option<Ownership>> {
        let owner = self.accounts.name(Sort::User, uid).await?.unwrap_or_else(|| uid.to_string());
        let group = self.accounts.name(Sort::Group, gid).await?.unwrap_or_else(|| gid.to_string());
        Ok(Some(Ownership { owner, group }))
    }
}

fn creation(target: Option<Target>, mode: NewMode, ownership: Option<Ownership>) -> wire::Create {
    let naming = Some(wire::Naming { target, ..Default::default() });
    let (mode, unmasked_mode) = mode.to_wire();
    wire::Create { naming, mode, unmasked_mode, ownership, ..Default::default() }
}

fn statuses(changed: Changed) -> impl Iterator<Item = Status> {
    changed.inodes.into_iter().filter_map(|touched| touched.status)
}

fn bytes(text: &OsStr) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}
