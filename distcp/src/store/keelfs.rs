//! The store of a KeelFS cluster.

use std::ffi::{OsStr, OsString};
use std::io::SeekFrom;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{
    AclEdit, Attributes, Client, CreateOptions, ErrorKind, FileKind, FileReader, FileWriter,
    Modification, Result, SnapshotChange, Status,
};
use keelfs_client_core::{InodeId, Target, Timestamp};
use keelfs_job_protocol::error::unless_gone;
use keelfs_job_protocol::ids::path_bytes;
use keelfs_proto::fail;
use keelfs_proto::paths::snapshot_path;
use tokio::io::AsyncSeekExt;
use tonic::async_trait;

use super::contents::{Contents, CopyFault, PutError};
use super::interface::{Chunks, Listing, Store, Upload, changed};
use super::new_file::{DirOutcome, KeptAttributes, NewFile, Warnings};
use crate::entry::parent_dir;
use crate::local_file::Xattrs;
use crate::rights::{OWNER_BITS, OWNER_WRITES, Rights, SET_GROUP_ID};
use crate::snapshots::{Change, ChangeKind};
use crate::wire::{Entry, Expected, FileAttributes, Kind, Warning};

pub(crate) struct KeelFsStore {
    client: Client,
    /// The replication and block size of the files that `put_file` makes.
    options: CreateOptions,
    /// Whether entries have a version, and an open file's entry has the length that a reader would
    /// get. A job needs both, since it plans ranges and reads them later. The in-process copy reads
    /// each file to its end, and so saves the calls.
    pins_versions: bool,
}

/// Opens a file, and fails unless it is still the version that was listed. Bytes may have been
/// appended since.
pub(crate) async fn open_listed_version(
    client: &Client,
    path: &Path,
    listed: &Entry,
) -> Result<FileReader> {
    let mut reader = client.open(path).await?;
    if version(&reader.status()) != listed.version {
        return Err(changed());
    }
    reader.refuse_changes();
    Ok(reader)
}

impl KeelFsStore {
    pub(super) fn for_job(client: Client) -> KeelFsStore {
        KeelFsStore { client, options: CreateOptions::new(), pins_versions: true }
    }

    pub(crate) fn in_process(client: Client, options: CreateOptions) -> KeelFsStore {
        KeelFsStore { client, options, pins_versions: false }
    }

    /// Describes what has `status`, or returns `None` if it has been removed since. Only a reader
    /// learns how much the writer of an open file has flushed, so such a file is opened.
    async fn describe(
        &self,
        path: impl FnOnce() -> PathBuf,
        status: Status,
    ) -> Result<Option<Entry>> {
        if !self.pins_versions {
            return Ok(Some(status.into()));
        }
        let versioned = |status: Status| Entry { version: version(&status), ..status.into() };
        if !status.being_written {
            return Ok(Some(versioned(status)));
        }
        let reader = unless_gone(self.client.open(path()).await)?;
        Ok(reader.map(|reader| Entry { length: reader.length(), ..versioned(reader.status()) }))
    }

    /// Gives a copy its kept attributes. The rights are set in the same call as the owner and the
    /// group, so that they never apply to the user and group that made the copy.
    async fn keep(&self, path: &Path, kept: KeptAttributes) -> Result<Warnings> {
        let KeptAttributes { rights, times_and_owners: rest, xattrs, has_clamped_time } = kept;
        let mut warnings = Warnings::new();
        // Extended attributes come first, since the mode may take away the right to set them.
        for (name, value) in xattrs {
            match self.set_xattr(path, &name, Some(value)).await {
                Err(error) if error.kind() == ErrorKind::LimitExceeded => {
                    warnings.push(Warning::of_xattr(&name, error).text)
                }
                set => set?,
            }
        }
        if has_clamped_time {
            fail!(InvalidInput, "times must lie between the years 1678 and 2262");
        }
        let Some(rights) = rights else {
            if rest != FileAttributes::default() {
                self.set_attributes(path, &rest).await?;
            }
            return Ok(warnings);
        };
        // The ACL is replaced even if the source has none, since the copy may have inherited one.
        let FileAttributes { mode, acl, .. } = FileAttributes::replacing_acl(&rights);
        let exact = FileAttributes { mode, acl, ..rest };
        match self.set_attributes(path, &exact).await {
            // The cluster's upgrade is not finalized, so nothing in it has an ACL.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                warnings.extend(rights.acl().map(|_| rights.loss(error)));
                let plain = FileAttributes { mode: Some(rights.narrowed()), acl: None, ..exact };
                self.set_attributes(path, &plain).await?;
            }
            set => set?,
        }
        Ok(warnings)
    }

    /// The options under which a new file is at no time more open than it is meant to be. If no
    /// options give the rights that the file is to have in place of `old`, it starts out private,
    /// and those rights are added to `kept`.
    async fn initial_options(
        &self,
        path: &Path,
        mode: u32,
        old: Option<&Status>,
        kept: &mut KeptAttributes,
    ) -> Result<CreateOptions> {
        let (options, umask) = (self.options.clone(), self.client.umask());
        // Setting an extended attribute takes the right to write.
        let needed = if kept.xattrs.is_empty() { 0 } else { OWNER_WRITES };
        let private = mode & OWNER_BITS | needed;
        if let Some(rights) = &kept.rights {
            let first =
                if kept.has_owners() { private } else { rights.narrowed() & 0o777 | needed };
            return Ok(options.mode(first).requested_mode(private));
        } else if old.is_none() && mode & !umask & needed == needed {
            return Ok(options.requested_mode(mode));
        }
        let directory = Rights::of(&self.client.stat(parent_dir(path)).await?);
        let wanted = Rights::of_copy(mode, umask, &directory, old.map(Rights::of).as_ref());
        let at_once = Rights::of_copy(wanted.mode() | needed, 0, &directory, None);
        if at_once == wanted {
            return Ok(options.mode(wanted.mode()));
        }
        kept.rights = Some(wanted);
        Ok(options.mode(private))
    }

    async fn set_mode(&self, path: &Path, mode: u32) -> Result<()> {
        self.set_attributes(path, &FileAttributes { mode: Some(mode), ..FileAttributes::default() })
            .await
    }

    /// Writes a small file in one call, and streams any other.
    async fn write_contents(
        &self,
        path: &Path,
        mut contents: Contents,
        options: CreateOptions,
    ) -> Result<(), PutError> {
        if contents.is_in_memory() {
            let bytes = contents.next_chunk().await.map_err(PutError::Source)?.unwrap_or_default();
            return Ok(self.client.write(path, bytes, &options).await?);
        }
        let mut writer = self.client.create(path, &options).await?;
        while let Some(chunk) = contents.next_chunk().await.map_err(PutError::Source)? {
            writer.write_bytes(chunk).await?;
        }
        Ok(writer.close().await?)
    }
}

#[async_trait(?Send)]
impl Store for KeelFsStore {
    async fn stat(&self, path: &Path, follow: bool) -> Result<Option<Entry>> {
        let found = if follow {
            self.client.stat(path).await
        } else {
            self.client.symlink_stat(path).await
        };
        let Some(status) = unless_absent(found)? else { return Ok(None) };
        self.describe(|| path.into(), status).await
    }

    fn list(&self, dir: &Path) -> Listing<'_> {
        let page = move |(dir, after): (PathBuf, Option<OsString>)| async move {
            let Some(after) = after else { return Result::<_>::Ok(None) };
            let page = self.client.list_page(&dir, after).await?;
            let next = page.entries.last().filter(|_| page.more).map(|last| last.name.clone());
            let mut entries = Vec::with_capacity(page.entries.len());
            for child in page.entries {
                let entry = self.describe(|| dir.join(&child.name), child.status).await?;
                entries.extend(entry.map(|entry| Ok((child.name, entry))));
            }
            Ok(Some((stream::iter(entries), (dir, next))))
        };
        stream::try_unfold((dir.into(), Some(OsString::new())), page).try_flatten().boxed_local()
    }

    async fn read(&self, path: &Path, listed: &Entry, range: Range<u64>) -> Result<Chunks> {
        let mut reader = open_listed_version(&self.client, path, listed).await?;
        reader.limit_read_ahead(range.end);
        reader.seek(SeekFrom::Start(range.start)).await?;
        let next = |(mut reader, left): (FileReader, u64)| async move {
            let chunk = if left == 0 { None } else { reader.next_bytes().await? };
            Ok(chunk.map(|mut chunk| {
                chunk.truncate(left.try_into().unwrap_or(usize::MAX));
                let left = left - chunk.len() as u64;
                (chunk, (reader, left))
            }))
        };
        Ok(stream::try_unfold((reader, range.end - range.start), next).boxed_local())
    }

    async fn create(
        &self,
        path: &Path,
        initial_attributes: &FileAttributes,
        _: u64,
    ) -> Result<Box<dyn Upload>> {
        Ok(Box::new(self.client.create(path, &options(initial_attributes)).await?))
    }

    async fn write(
        &self,
        path: &Path,
        initial_attributes: &FileAttributes,
        bytes: Bytes,
    ) -> Result<()> {
        self.client.write(path, bytes, &options(initial_attributes)).await.map(drop)
    }

    async fn make_dir(&self, path: &Path, mode: u32) -> Result<()> {
        match self.client.umask() {
            umask if umask & OWNER_BITS == 0 => self.client.mkdir_all(path, mode).await,
            // The owner keeps all rights whatever the umask, since the copy must fill the
            // directory.
            umask => self.client.create_dir_all(path, mode & !umask | OWNER_BITS).await,
        }
    }

    async fn rename(&self, from: &Path, to: &Path, replace: bool) -> Result<()> {
        if replace {
            self.client.rename(from, to).await
        } else {
            self.client.rename_no_replace(from, to).await
        }
    }

    async fn remove_all(&self, path: &Path) -> Result<()> {
        unless_gone(self.client.remove_all(path).await).map(drop)
    }

    async fn set_attributes(&self, path: &Path, attributes: &FileAttributes) -> Result<()> {
        if let Some(replication) = attributes.replication {
            self.client.set_replication(path, replication).await?;
        }
        let mut all = Attributes::new().no_follow(true);
        all = attributes.mode.into_iter().fold(all, Attributes::mode);
        if let Some(rights) = attributes.acl.as_ref().and(attributes.rights()) {
            // Send the narrowed mode with the ACL, which widens the mode again. A NameNode that is
            // too old to know of ACLs then sets a mode that is safe without one.
            all = all.mode(rights.narrowed()).acl(AclEdit::Replace(rights.whole_acl()));
        }
        all = attributes.owner.iter().fold(all, Attributes::owner);
        all = attributes.group.iter().fold(all, Attributes::group);
        all = attributes
            .modified
            .map(|time| SystemTime::from(Timestamp(time)))
            .into_iter()
            .fold(all, Attributes::modified);
        all = attributes
            .accessed
            .map(|time| SystemTime::from(Timestamp(time)))
            .into_iter()
            .fold(all, Attributes::accessed);
        self.client.set_attributes(path, &all).await.map(drop)
    }

    async fn symlink(&self, points_to: &Path, link: &Path) -> Result<()> {
        self.client.symlink(points_to, link).await
    }

    async fn xattrs(&self, path: &Path) -> Result<Option<Xattrs>> {
        let mut xattrs = Vec::new();
        for name in self.client.list_xattrs(path).await? {
            let value = self.client.xattr(path, &name).await?;
            xattrs.push((name, value));
        }
        Ok(Some(xattrs))
    }

    async fn set_xattr(&self, path: &Path, name: &OsStr, value: Option<Bytes>) -> Result<()> {
        match value {
            Some(value) => self.client.set_xattr(path, name, value).await,
            None => self.client.remove_xattr(path, name).await,
        }
    }

    async fn quota(&self, dir: &Path) -> Result<[Option<u64>; 2]> {
        self.client.quota(dir).await.map(|quota| [quota.names_max, quota.space_max])
    }

    fn has_snapshots(&self) -> bool {
        true
    }

    async fn snapshot(&self, dir: &Path, name: &str) -> Result<Option<Entry>> {
        let found = self.stat(&snapshot_path(dir, name), false).await?;
        // The directory may have an ordinary entry named `.snapshot`.
        Ok(found.filter(|top| InodeId(top.inode).is_in_snapshot()))
    }

    async fn create_snapshot(&self, dir: &Path, name: &str) -> Result<()> {
        self.client.create_snapshot(dir, Some(name)).await.map(drop)
    }

    async fn changes(
        &self,
        dir: &Path,
        from: &str,
        to: Option<&str>,
        _: bool,
    ) -> Result<Vec<Change>> {
        // The times of a mirror's directories move whenever a copy makes a hidden file in them.
        let (names, with_directory_times) = ([Some(from), to], to.is_some());
        let namenode = self.client.core().namenode();
        let all =
            namenode.diff_snapshots(Target::followed(dir)?, names, with_directory_times).await;
        let all =
            all.map_err(|error| error.context(format_args!("compare snapshots of {dir:?}")))?;
        Ok(all.into_iter().map(Change::from).collect())
    }

    fn checks_reads(&self) -> bool {
        true
    }

    fn keelfs_client(&self) -> Option<&Client> {
        Some(&self.client)
    }

    async fn open(&self, path: &Path, _: u64) -> Result<Contents, CopyFault> {
        Contents::cluster(&self.client, path).await
    }

    async fn put_file(
        &self,
        path: &Path,
        contents: Contents,
        new: NewFile,
    ) -> Result<Warnings, PutError> {
        let NewFile { mode, overwrite, mut kept } = new;
        let old =
            if overwrite { unless_absent(self.client.symlink_stat(path).await)? } else { None };
        let old = old.filter(Status::is_file);
        let options = self.initial_options(path, mode, old.as_ref(), &mut kept).await?;
        // Replacing a file takes the right to write it. An earlier copy of a read-only source is
        // read-only too, and must not stop the same command from being run again.
        let read_only_copy = old.filter(|old| {
            (old.mode | mode) & OWNER_WRITES == 0
                && old.owner == self.client.user()
                && old.links == 1
        });
        if let Some(old) = &read_only_copy {
            self.set_mode(path, old.mode | OWNER_WRITES).await?;
        }
        let options = options.overwrite(overwrite).atomic(true);
        let written = self.write_contents(path, contents, options).await;
        if let (Err(_), Some(old)) = (&written, read_only_copy) {
            // The failure of the copy is the one to report.
            let _ = self.set_mode(path, old.mode).await;
        }
        written?;
        Ok(self.keep(path, kept).await?)
    }

    async fn put_link(&self, link: &Path, points_to: &Path, new: NewFile) -> Result<()> {
        match self.symlink(points_to, link).await {
            Err(error) if new.overwrite && error.kind() == ErrorKind::AlreadyExists => {
                self.client.remove_file(link).await?;
                self.symlink(points_to, link).await?;
            }
            made => made?,
        }
        self.keep(link, new.kept).await.map(drop)
    }

    async fn put_dir(&self, path: &Path, mode: u32) -> Result<DirOutcome> {
        let made = match self.client.umask() {
            umask if umask & OWNER_BITS == 0 => self.client.mkdir(path, mode | OWNER_BITS).await,
            umask => self.client.create_dir(path, mode & !umask | OWNER_BITS).await,
        };
        match made {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let is_dir = self.client.symlink_stat(path).await?.is_dir();
                Ok(if is_dir { DirOutcome::Existed } else { DirOutcome::NotADirectory })
            }
            made => made.map(|()| DirOutcome::Created),
        }
    }

    async fn finish_dir(
        &self,
        path: &Path,
        temporary_bits: u32,
        mut kept: KeptAttributes,
    ) -> Result<Warnings> {
        let mode = async || Result::<u32>::Ok(self.client.symlink_stat(path).await?.mode);
        let temporary_bits = if kept.rights.is_some() { 0 } else { temporary_bits };
        // If the source's group is not kept, a set-group-id parent goes on passing its group down.
        if !kept.has_owners()
            && let Some(rights) = &mut kept.rights
        {
            *rights = rights.with_mode(rights.mode() | mode().await? & SET_GROUP_ID);
        }
        let warnings = self.keep(path, kept).await?;
        if temporary_bits != 0 {
            self.set_mode(path, mode().await? & !temporary_bits).await?;
        }
        Ok(warnings)
    }
}

#[async_trait(?Send)]
impl Upload for FileWriter {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.write_bytes(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.close().await
    }
}

fn options(initial_attributes: &FileAttributes) -> CreateOptions {
    let options =
        initial_attributes.mode.into_iter().fold(CreateOptions::new(), CreateOptions::mode);
    let options =
        initial_attributes.replication.into_iter().fold(options, CreateOptions::replication);
    initial_attributes.block_size.into_iter().fold(options, CreateOptions::block_size)
}

fn unless_absent(found: Result<Status>) -> Result<Option<Status>> {
    match found {
        Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(None),
        found => unless_gone(found),
    }
}

/// A file has the same version in every snapshot that has the same bytes of it.
fn version(status: &Status) -> String {
    format!("{}.{}", InodeId(status.inode).live().0, status.overwrites)
}

impl From<SnapshotChange> for Change {
    fn from(SnapshotChange { kind, path, to, .. }: SnapshotChange) -> Change {
        use keelfs_client::ChangeKind::{Created, Deleted, Modified, Renamed};
        let kind = match kind {
            Created => ChangeKind::Created,
            Deleted => ChangeKind::Deleted,
            Renamed => ChangeKind::Renamed,
            Modified(Modification::Contents) => ChangeKind::Modified(Expected::Other),
            Modified(Modification::Appended) => ChangeKind::Modified(Expected::Unknown),
            Modified(_) => ChangeKind::Modified(Expected::Same),
        };
        Change { kind, old: path, new: to }
    }
}

/// Converts a status, and leaves the entry's `version` empty.
impl From<Status> for Entry {
    fn from(status: Status) -> Entry {
        let (is_file, rights) = (status.is_file(), Rights::of(&status));
        let kind = match status.kind {
            FileKind::File => Kind::File,
            FileKind::Directory => Kind::Directory,
            FileKind::Symlink => Kind::Symlink,
            _ => Kind::Special,
        };
        Entry {
            kind: kind.into(),
            length: if is_file { status.length } else { 0 },
            inode: status.inode,
            is_open: status.being_written,
            symlink: status.symlink.map(path_bytes).unwrap_or_default(),
            attributes: Some(FileAttributes {
                modified: Some(Timestamp::nearest(status.modified).0),
                accessed: Some(Timestamp::nearest(status.accessed).0),
                owner: Some(status.owner),
                group: Some(status.group),
                replication: is_file.then_some(status.replication),
                block_size: is_file.then_some(status.block_size),
                ..FileAttributes::default().with_rights(&rights)
            }),
            ..Entry::default()
        }
    }
}
