//! The walk of a restore, and the changes that it makes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_os::sync::Mutex;
use keelfs_proto::paths::SYSTEM_DIR;
use keelfs_proto::{Error, ErrorKind, InodeId, Result, fail};

use super::attributes::{changes, has_same_permissions, is_unwritten, resembles};
use crate::client::CoreClient;
use crate::types::*;

/// Edits that are under way at the same time share their syncs.
const DIRECTORIES_AT_ONCE: usize = 16;
const FILES_AT_ONCE: usize = 32;
/// How many of the names that could not be restored the error shows.
const FAILURES_SHOWN: usize = 5;

/// A name in a live directory, and what it led to in the snapshot and leads to now.
pub(super) struct Item {
    /// `None` for the snapshot's own directory, which is never made or removed.
    pub(super) directory: Option<InodeId>,
    pub(super) name: Bytes,
    pub(super) path: PathBuf,
    pub(super) old: Option<InodeStatus>,
    pub(super) now: Option<InodeStatus>,
    /// Unless this is empty, only this path beneath the item is restored.
    pub(super) only: Vec<Bytes>,
}

pub(super) struct Restorer<'a> {
    client: &'a CoreClient,
    /// The snapshot that was taken first.
    undo: Option<&'a Snapshot>,
    progress: Mutex<Progress>,
}

/// A directory that gets its attributes back at the end.
struct Entered {
    path: PathBuf,
    old: InodeStatus,
    inode: InodeId,
    /// The directory was there, with other permissions, and is private until the end.
    is_shut: bool,
}

#[derive(Default)]
struct Progress {
    restored: u64,
    removed: u64,
    /// The names that were refused, each with its error. The restore goes on without them.
    failures: Vec<Error>,
    failed: u64,
    /// The directories of the next level.
    ahead: Vec<Item>,
    /// The names of files with hard links, by their inode in the snapshot.
    linked: BTreeMap<InodeId, Vec<Item>>,
    entered: Vec<Entered>,
    /// The names that still lead to what they should not.
    left_in_place: BTreeSet<PathBuf>,
}

impl<'a> Restorer<'a> {
    pub(super) fn new(client: &'a CoreClient, undo: Option<&'a Snapshot>) -> Restorer<'a> {
        Restorer { client, undo, progress: Mutex::default() }
    }

    /// Returns how many names were restored, and how many removed.
    pub(super) async fn run(&mut self, top: Item) -> Result<(u64, u64)> {
        self.visit(top).await?;
        loop {
            let level = std::mem::take(&mut self.progress.lock().ahead);
            if level.is_empty() {
                break;
            }
            let entered = Vec::from_iter(level.into_iter().map(|item| self.visit_directory(item)));
            stream::iter(entered).buffer_unordered(DIRECTORIES_AT_ONCE).try_collect::<()>().await?;
        }
        let linked = std::mem::take(&mut self.progress.lock().linked);
        let linked = Vec::from_iter(linked.into_values().map(|names| self.restore_links(names)));
        stream::iter(linked).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        // Children come before their parents, whose modes may shut the caller out.
        let entered = std::mem::take(&mut self.progress.lock().entered);
        let depth = |path: &Path| path.components().count();
        for level in entered.chunk_by(|one, other| depth(&one.path) == depth(&other.path)).rev() {
            let left = level.iter().map(|one| self.leave_directory(one));
            stream::iter(Vec::from_iter(left))
                .buffer_unordered(FILES_AT_ONCE)
                .try_collect::<()>()
                .await?;
        }
        let Progress { restored, removed, failures, failed, .. } =
            std::mem::take(&mut *self.progress.lock());
        let Some(kind) = failures.first().map(Error::kind) else { return Ok((restored, removed)) };
        let mut shown = Vec::from_iter(failures.iter().map(Error::to_string));
        shown.extend((failed > shown.len() as u64).then(|| format!("{failed} in all")));
        Err(Error::new(kind, shown.join("; ")))
    }

    /// Notes an error that concerns only this path, so that the rest is restored. Returns any
    /// other.
    fn tolerate(&self, path: &Path, outcome: Result<()>) -> Result<()> {
        use ErrorKind::{Busy, CrossesQuotas, HasSnapshots, PermissionDenied, ReadOnlySnapshot};
        let Err(error) = outcome else { return Ok(()) };
        let error = error.context(format_args!("{path:?}"));
        if ![Busy, CrossesQuotas, HasSnapshots, PermissionDenied, ReadOnlySnapshot]
            .contains(&error.kind())
        {
            return Err(error);
        }
        let mut progress = self.progress.lock();
        progress.failed += 1;
        if progress.failures.len() < FAILURES_SHOWN {
            progress.failures.push(error);
        }
        Ok(())
    }

    fn conclude(&self, item: &Item, outcome: Result<()>) -> Result<()> {
        if outcome.is_err() && item.now.is_some() {
            self.progress.lock().left_in_place.insert(item.path.clone());
        }
        self.tolerate(&item.path, outcome)
    }

    async fn visit(&self, item: Item) -> Result<()> {
        let outcome = match &item.old {
            None => self.remove(&item).await.map(|()| self.progress.lock().removed += 1),
            Some(old) if old.kind == FileKind::Directory => {
                self.progress.lock().ahead.push(item);
                return Ok(());
            }
            Some(old) if old.links > 1 => {
                self.progress.lock().linked.entry(old.inode).or_default().push(item);
                return Ok(());
            }
            Some(old) => self.restore_file(&item, old).await.map(drop),
        };
        self.conclude(&item, outcome)
    }

    async fn visit_directory(&self, item: Item) -> Result<()> {
        let outcome = self.restore_entries(&item).await;
        self.conclude(&item, outcome)
    }

    async fn restore_entries(&self, item: &Item) -> Result<()> {
        let (namenode, old) =
            (self.client.namenode(), item.old.as_ref().expect("it was a directory"));
        let mut entries = BTreeMap::<Bytes, [Option<InodeStatus>; 2]>::new();
        // The snapshot is read first, so that nothing is removed for a directory that is private.
        match item.only.first() {
            Some(name) => {
                let status = namenode.stat(Target::beneath(old.inode, name.clone())).await?;
                entries.insert(name.clone(), [Some(status), None]);
            }
            None => {
                let listed = namenode.list_all(Target::inode(old.inode), |entry| entry).await?;
                entries.extend(listed.into_iter().map(|one| (one.name, [Some(one.status), None])));
            }
        }
        let directory = self.enter_directory(item, old).await?;
        for entry in namenode.list_all(Target::inode(directory), |entry| entry).await? {
            // No snapshot has the cluster's own files.
            if item.only.is_empty() && (directory != InodeId::ROOT || entry.name != SYSTEM_DIR) {
                entries.entry(entry.name).or_default()[1] = Some(entry.status);
            }
        }
        let visit = |(name, [old, now]): (Bytes, [Option<InodeStatus>; 2])| {
            let (path, only) = (item.path.join(OsStr::from_bytes(&name)), item.only.iter().skip(1));
            self.visit(Item {
                directory: Some(directory),
                name,
                path,
                old,
                now,
                only: only.cloned().collect(),
            })
        };
        stream::iter(entries.into_iter().map(visit))
            .buffer_unordered(FILES_AT_ONCE)
            .try_collect()
            .await
    }

    /// Makes sure that the directory exists, and returns it.
    ///
    /// Its old permissions may be all that kept the old files private, and its present ones all
    /// that keeps the present files so. If they differ, only the caller may enter until the end.
    async fn enter_directory(&self, item: &Item, old: &InodeStatus) -> Result<InodeId> {
        let (namenode, caller) = (self.client.namenode(), self.client.defaults());
        let present = item.now.clone().filter(|now| now.kind == FileKind::Directory);
        let is_shut = present.as_ref().is_some_and(|now| !has_same_permissions(old, now));
        let is_new = present.is_none();
        let now = match present {
            Some(now) => now,
            None => {
                self.remove(item).await?;
                namenode
                    .mkdir::<()>(item.target(), CreationMode::exact(0o700), false, None)
                    .await?;
                namenode.stat(item.target()).await?
            }
        };
        // The owner of a read-only directory must also be able to change it meanwhile.
        if is_shut || (now.mode & 0o700 != 0o700 && now.owner == caller.user && !caller.admin) {
            let changes = AttributeChanges {
                mode: Some(if is_shut { now.mode & !0o077 } else { now.mode } | 0o700),
                owner: (caller.admin && old.owner != now.owner).then(|| caller.user.clone()),
                ..AttributeChanges::default()
            };
            namenode.set_attributes::<()>(Target::inode(now.inode), changes).await?;
        }
        let entered =
            Entered { path: item.path.clone(), old: old.clone(), inode: now.inode, is_shut };
        self.progress.lock().entered.push(entered);
        let is_untouched = (old.inode.live(), old.changed) == (now.inode, now.changed);
        let has_other_xattrs = !is_untouched && self.restore_xattrs(old, &now).await?;
        self.progress.lock().restored += u64::from(is_new || is_shut || has_other_xattrs);
        Ok(now.inode)
    }

    async fn leave_directory(&self, Entered { path, old, inode, is_shut }: &Entered) -> Result<()> {
        let next_left = self.progress.lock().left_in_place.range(path.clone()..).next().cloned();
        let left = async {
            if *is_shut && next_left.is_some_and(|left| left.starts_with(path)) {
                fail!(Busy, "it stays private, since it still has what the snapshot does not");
            }
            let now = self.client.namenode().stat(Target::inode(*inode)).await?;
            self.set_attributes(old, &now).await.map(drop)
        };
        self.tolerate(path, left.await)
    }

    /// Restores the names of one file as one inode. If the file itself is still there, that is it.
    async fn restore_links(&self, mut names: Vec<Item>) -> Result<()> {
        let old = names[0].old.clone().expect("it was a file");
        for index in 0..names.len() {
            if self.same_contents(&names[index], &old).await?.is_some() {
                names.swap(0, index);
                break;
            }
        }
        let mut file = None;
        for item in names {
            let outcome = match file {
                None => self.restore_file(&item, &old).await.map(|inode| file = Some(inode)),
                Some(file) if item.now.as_ref().is_some_and(|now| now.inode == file) => Ok(()),
                Some(file) => self.link(&item, file).await,
            };
            self.conclude(&item, outcome)?;
        }
        Ok(())
    }

    async fn link(&self, item: &Item, file: InodeId) -> Result<()> {
        self.remove(item).await?;
        self.client.namenode().link::<()>(Target::inode(file), item.target()).await?;
        self.progress.lock().restored += 1;
        Ok(())
    }

    /// Restores anything but a directory, and returns the inode that then has the name.
    async fn restore_file(&self, item: &Item, old: &InodeStatus) -> Result<InodeId> {
        let namenode = self.client.namenode();
        let (mut now, is_new) = match self.same_contents(item, old).await? {
            Some(now) if (now.inode, now.changed) == (old.inode.live(), old.changed) => {
                return Ok(now.inode);
            }
            Some(now) => (now, false),
            None if old.kind == FileKind::File => return self.clone_file(item, old).await,
            None => {
                self.remove(item).await?;
                let (name, private) = (item.target(), CreationMode::exact(0o600));
                match old.kind {
                    FileKind::Symlink => {
                        namenode.symlink::<()>(name, old.symlink.clone(), None).await?
                    }
                    kind => namenode.make_special(name, kind, old.device, private, None).await?,
                }
                (namenode.stat(item.target()).await?, true)
            }
        };
        let original_mode = now.mode;
        if now.mode & 0o600 != 0o600
            && (old.has_xattrs || now.has_xattrs || old.replication != now.replication)
        {
            // The next steps take the rights to read and to write.
            now.mode |= 0o600;
            let changes = AttributeChanges { mode: Some(now.mode), ..AttributeChanges::default() };
            namenode.set_attributes::<()>(Target::inode(now.inode), changes).await?;
        }
        let mut differs =
            self.restore_xattrs(old, &now).await? || is_new || old.mode != original_mode;
        if old.replication != now.replication {
            namenode.set_replication(Target::inode(now.inode), old.replication).await?;
            differs = true;
        }
        differs |= self.set_attributes(old, &now).await?;
        self.progress.lock().restored += u64::from(differs);
        Ok(now.inode)
    }

    /// What has the item's name, if it has the contents of `old` and so can stay. A second restore
    /// must not clone again what the first has restored, since each clone counts against quotas.
    async fn same_contents(&self, item: &Item, old: &InodeStatus) -> Result<Option<InodeStatus>> {
        let Some(now) = &item.now else { return Ok(None) };
        let is_same = match old.kind {
            _ if is_unwritten(old, now) => true,
            FileKind::File if resembles(old, now) => {
                let extents = (self.extents(old).await?, self.extents(now).await?);
                extents.0.is_some() && extents.0 == extents.1
            }
            _ => resembles(old, now),
        };
        Ok(is_same.then(|| now.clone()))
    }

    /// A file's extents, joined wherever they could be, or `None` if the caller may not read it.
    async fn extents(&self, file: &InodeStatus) -> Result<Option<Vec<Extent>>> {
        let (mut all, mut offset) = (Vec::<Extent>::new(), 0);
        while offset < file.length {
            let page = match self
                .client
                .namenode()
                .locate(Target::inode(file.inode), offset, None)
                .await
            {
                Ok(page) if page.end > offset => page,
                Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
                _ => return Ok(None),
            };
            for LocatedExtent { extent, .. } in page.extents {
                let start = (extent.block, extent.offset, extent.block_offset);
                let end = |last: &Extent| {
                    (last.block, last.offset + last.length, last.block_offset + last.length)
                };
                match all.last_mut().filter(|last| end(last) == start) {
                    Some(last) => last.length += extent.length,
                    None => all.push(extent),
                }
            }
            offset = page.end;
        }
        Ok(Some(all))
    }

    /// Makes a file without a name that shares the bytes of `old`, and then gives it the name.
    async fn clone_file(&self, item: &Item, old: &InodeStatus) -> Result<InodeId> {
        let session = self.client.session().await?;
        let naming = NewFileName { target: item.target(), overwrite: true, parents: None };
        let create = Create {
            unnamed: true,
            replication: Some(old.replication),
            block_size: Some(old.block_size),
            block_rounding: old.block_rounding,
            session: Some(session.id()),
            open_mode: Some(OpenMode::Write),
            ..Create::new(naming.clone(), CreationMode::exact(0o600))
        };
        let new: Changed = match session.namenode().create(create.clone()).await {
            // A directory, or a file that is read-only, cannot be replaced in one step.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::IsADirectory | ErrorKind::PermissionDenied
                ) =>
            {
                self.client.namenode().check_access(Target::inode(old.inode), 4).await?;
                self.remove(item).await?;
                session.namenode().create(create).await?
            }
            made => made?,
        };
        let new = &new.inodes.first().expect("a new file is described").status;
        let _open = session.guard(new.inode, OpenMode::Write);
        let target = Target { opened: Opened::HeldBy(session.id()), ..Target::inode(new.inode) };
        let mut offset = 0;
        while offset < old.length {
            let (from, to) = ((Target::inode(old.inode), offset), (target.clone(), offset));
            offset += session.namenode().clone_range(from, to, old.length - offset).await?.cloned;
        }
        self.restore_xattrs(old, new).await?;
        let (mut attributes, shortfall) = changes(self.client.defaults(), old, new);
        attributes.modified = Some(old.modified);
        let publish = FileCommit {
            attributes: Some(attributes),
            publish: Some(NewFileName { overwrite: self.is_taken(item).await?, ..naming }),
            ..FileCommit::new(new.inode, OpenMode::Write)
        };
        session.commit::<()>(publish.into()).await?;
        self.progress.lock().restored += 1;
        self.tolerate(&item.path, fall_short(shortfall)).map(|()| new.inode)
    }

    /// Returns whether any attribute differed.
    async fn set_attributes(&self, old: &InodeStatus, now: &InodeStatus) -> Result<bool> {
        let (changes, shortfall) = changes(self.client.defaults(), old, now);
        let differs = changes != AttributeChanges::default();
        if differs {
            self.client.namenode().set_attributes::<()>(Target::inode(now.inode), changes).await?;
        }
        fall_short(shortfall).map(|()| differs)
    }

    /// Returns whether any extended attribute differed.
    async fn restore_xattrs(&self, old: &InodeStatus, now: &InodeStatus) -> Result<bool> {
        let (mut wanted, present) = (self.xattrs(old).await?, self.xattrs(now).await?);
        let mut changes = Vec::new();
        for (name, value) in present {
            match wanted.get(&name) {
                Some(same) if *same == value => _ = wanted.remove(&name),
                Some(_) => {}
                None => changes.push(XattrChange { name, value: None, exists: None }),
            }
        }
        changes.extend(wanted.into_iter().map(|(name, value)| XattrChange {
            name,
            value: Some(value),
            exists: None,
        }));
        let differs = !changes.is_empty();
        for change in changes {
            self.client.namenode().change_xattr::<()>(Target::inode(now.inode), change).await?;
        }
        Ok(differs)
    }

    async fn xattrs(&self, status: &InodeStatus) -> Result<BTreeMap<Bytes, Bytes>> {
        let (namenode, mut all) = (self.client.namenode(), BTreeMap::new());
        if status.has_xattrs {
            for name in namenode.xattr_names(Target::inode(status.inode)).await? {
                all.insert(name.clone(), namenode.xattr(Target::inode(status.inode), name).await?);
            }
        }
        Ok(all)
    }

    /// Removes what has the item's name now, if anything has.
    async fn remove(&self, item: &Item) -> Result<()> {
        if self.is_taken(item).await? {
            self.client.namenode().delete::<()>(item.target(), DeleteMode::Tree, None).await?;
        }
        Ok(())
    }

    /// Whether anything has the item's name at this moment. Fails if the snapshot that the restore
    /// took first does not have that as it is, since replacing it would lose a write for good.
    async fn is_taken(&self, item: &Item) -> Result<bool> {
        let Some(now) = self.client.find(item.target()).await? else { return Ok(false) };
        self.client.require_saved(self.undo, &now).await.map(|()| true)
    }
}

impl Item {
    fn target(&self) -> Target {
        Target::beneath(self.directory.expect("the snapshot's directory stays"), self.name.clone())
    }
}

fn fall_short(shortfall: Option<String>) -> Result<()> {
    match shortfall {
        Some(shortfall) => fail!(PermissionDenied, "it is restored, but {shortfall}"),
        None => Ok(()),
    }
}
