//! The store of the local disk, on whichever machine the process runs.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Seek};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{
    DirBuilderExt, FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt,
};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_client_core::Timestamp;
use keelfs_job_protocol::ids::path_bytes;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, OFlags, RenameFlags, Timespec, Timestamps, UTIME_OMIT};
use rustix::io::Errno;
use tonic::async_trait;

use super::contents::{Contents, CopyFault, PutError, blocking};
use super::draft::{self, Draft};
use super::interface::{Chunks, Listing, Store, Upload};
use super::new_file::{DirOutcome, KeptAttributes, NewFile, Warnings};
use crate::entry::{FILE_MODE, at};
use crate::local_file::{LocalFile, Xattrs, group_id, group_name, user_id, user_name};
use crate::rights::{OWNER_BITS, Rights};
use crate::wire::{Entry, FileAttributes, Kind};

const READ_BYTES: u64 = 1 << 20;
const PAGE_ENTRIES: usize = 1000;
const NANOSECONDS: i64 = 1_000_000_000;
/// The mode of a pipe says nothing about what flows through it, so only the umask limits its copy.
const STREAM_MODE: u32 = 0o666;

/// The names of the owner and the group, for each pair of ids that has been looked up.
type AccountNames = HashMap<(u32, u32), (Option<String>, Option<String>)>;

/// The store of the local disk. A job and the in-process copy differ here on purpose:
///
/// | | `Job` | `InProcess` |
/// | --- | --- | --- |
/// | Owner and group | Looked up by name | None: local accounts are not the cluster's users |
/// | Version | Shows a change between tasks | None: a file is read once |
/// | A path through a file | Is absent | Is an error, as for `cp` |
/// | An entry that cannot be examined | Ends the listing, unless it is gone | Fails alone |
/// | Error messages | Name the path | Leave that to the caller, who knows how it was typed |
#[derive(Clone)]
pub(crate) enum LocalStore {
    Job { names: Arc<Mutex<AccountNames>> },
    InProcess { umask: u32 },
}

/// The entry of standard input, which is copied like a pipe.
pub(crate) fn standard_input() -> Entry {
    let attributes = FileAttributes::default().with_rights(&Rights::plain(STREAM_MODE));
    Entry { kind: Kind::Special.into(), attributes: Some(attributes), ..Entry::default() }
}

/// Runs `work` on the blocking pool, and puts the path in front of its error.
async fn run_naming_path<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let own = path.to_owned();
    let done = tokio::task::spawn_blocking(move || work(&own)).await;
    done.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| match error.kind() {
        // This error becomes a warning under the copy's final name, so the hidden name is left out.
        io::ErrorKind::Unsupported => Error::new(ErrorKind::Unsupported, error.to_string()),
        _ => at(path)(error),
    })
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        result => result.map(Some),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

impl LocalStore {
    pub(super) fn for_job() -> LocalStore {
        LocalStore::Job { names: Arc::default() }
    }

    fn is_for_job(&self) -> bool {
        matches!(self, LocalStore::Job { .. })
    }

    /// Runs `work` on the blocking pool. Only in a job does the error get the path.
    async fn run<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.is_for_job() {
            return run_naming_path(path, work).await;
        }
        let path = path.to_owned();
        Ok(blocking(move || work(&path)).await?)
    }

    fn describe(&self, path: &Path, found: &Metadata) -> io::Result<Entry> {
        let kind = match found.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Directory,
            kind if kind.is_symlink() => Kind::Symlink,
            _ => Kind::Special,
        };
        let (version, (owner, group)) = match self {
            LocalStore::Job { names } => {
                let look_up = || (user_name(found.uid()), group_name(found.gid()));
                let names =
                    names.lock().entry((found.uid(), found.gid())).or_insert_with(look_up).clone();
                (version(found), names)
            }
            LocalStore::InProcess { .. } => Default::default(),
        };
        let (rights, acl_fault) = if found.file_type().is_fifo() || found.file_type().is_socket() {
            (Rights::plain(STREAM_MODE), None)
        } else {
            LocalFile::Named(path).rights(found)?
        };
        let symlink = (kind == Kind::Symlink).then(|| fs::read_link(path)).transpose()?;
        Ok(Entry {
            kind: kind.into(),
            length: if kind == Kind::File { found.len() } else { 0 },
            version,
            inode: found.ino(),
            symlink: symlink.map(path_bytes).unwrap_or_default(),
            attributes: Some(FileAttributes {
                modified: Some(Timestamp::nearest(found.modified()?).0),
                accessed: Some(Timestamp::nearest(found.accessed()?).0),
                owner,
                group,
                ..FileAttributes::default().with_rights(&rights)
            }),
            acl_fault,
            ..Entry::default()
        })
    }

    /// Describes up to a page of entries, and says whether there may be more.
    fn read_page(&self, open: &mut fs::ReadDir) -> io::Result<(ListedPage, bool)> {
        let (mut page, mut count) = (Vec::new(), 0);
        for child in open.take(PAGE_ENTRIES) {
            count += 1;
            let child = match child {
                Err(error) if !self.is_for_job() => {
                    page.push(Err(error.into()));
                    break;
                }
                child => child?,
            };
            let entry =
                match child.metadata().and_then(|found| self.describe(&child.path(), &found)) {
                    Err(error) if !self.is_for_job() => {
                        Some(Entry { fault: Some(error.to_string()), ..Entry::default() })
                    }
                    described => unless_absent(described)?,
                };
            page.extend(entry.map(|entry| Ok((child.file_name(), entry))));
        }
        Ok((page, count == PAGE_ENTRIES))
    }
}

type ListedPage = Vec<Result<(OsString, Entry)>>;

/// The version of a local entry. A file's version changes with its bytes. A directory's version is
/// its inode number, which only tells it from other directories.
fn version(found: &Metadata) -> String {
    if found.is_file() {
        let times = [found.mtime(), found.mtime_nsec(), found.ctime(), found.ctime_nsec()];
        format!("{}.{}.{times:?}", found.ino(), found.len())
    } else if found.is_dir() {
        found.ino().to_string()
    } else {
        String::new()
    }
}

#[async_trait(?Send)]
impl Store for LocalStore {
    async fn stat(&self, path: &Path, follow: bool) -> Result<Option<Entry>> {
        let store = self.clone();
        let stat = move |path: &Path| {
            let found = if follow { fs::metadata(path) } else { fs::symlink_metadata(path) };
            match found.and_then(|found| store.describe(path, &found)) {
                Err(error)
                    if error.kind() == io::ErrorKind::NotADirectory && !store.is_for_job() =>
                {
                    Err(error)
                }
                described => unless_absent(described),
            }
        };
        self.run(path, stat).await
    }

    fn list(&self, dir: &Path) -> Listing<'_> {
        let page = move |(dir, open, has_more): (PathBuf, Option<fs::ReadDir>, bool)| async move {
            if !has_more {
                return Result::<_>::Ok(None);
            }
            let store = self.clone();
            let read = move |dir: &Path| {
                let mut open = open.map_or_else(|| fs::read_dir(dir), Ok)?;
                let (page, has_more) = store.read_page(&mut open)?;
                Ok((page, has_more.then_some(open), has_more))
            };
            let (page, open, has_more) = self.run(&dir, read).await?;
            Ok(Some((stream::iter(page), (dir, open, has_more))))
        };
        stream::try_unfold((dir.into(), None, true), page).try_flatten().boxed_local()
    }

    async fn read(&self, path: &Path, _: &Entry, range: Range<u64>) -> Result<Chunks> {
        // The file may have been replaced by a named pipe, and opening one would otherwise block.
        let flags = OFlags::NONBLOCK.bits() as i32;
        let file = run_naming_path(path, move |path| {
            File::options().read(true).custom_flags(flags).open(path)
        })
        .await?;
        let next = |(path, file, range): (PathBuf, File, Range<u64>)| async move {
            run_naming_path(&path, move |path| {
                let mut chunk = vec![0; READ_BYTES.min(range.end - range.start) as usize];
                let read = file.read_at(&mut chunk, range.start)?;
                chunk.truncate(read);
                Ok((read > 0).then(|| {
                    (chunk.into(), (path.into(), file, range.start + read as u64..range.end))
                }))
            })
            .await
        };
        Ok(stream::try_unfold((path.into(), file, range), next).boxed_local())
    }

    async fn create(
        &self,
        path: &Path,
        initial_attributes: &FileAttributes,
        _: u64,
    ) -> Result<Box<dyn Upload>> {
        let mode = initial_attributes.mode.unwrap_or(FILE_MODE);
        let file = run_naming_path(path, move |path| {
            let file = File::options().write(true).create_new(true).mode(mode).open(path)?;
            // A task has the umask of its node, which must not apply to the user's files. On a file
            // system without modes this fails, and the file is then no more open than was asked
            // for.
            let _ = file.set_permissions(fs::Permissions::from_mode(mode));
            Ok(file)
        })
        .await?;
        Ok(Box::new(LocalUpload { path: path.into(), file: Arc::new(file) }))
    }

    async fn append(&self, path: &Path, present: &Entry) -> Result<Box<dyn Upload>> {
        let (compared, length) = (present.version.clone(), present.length);
        let file = run_naming_path(path, move |path| {
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
            let mut file = File::options().write(true).custom_flags(flags).open(path)?;
            // Another name of the file may belong to an older backup, as `cp -al` makes them.
            let found = file.metadata()?;
            if found.nlink() > 1 || version(&found) != compared {
                return Err(io::Error::other("it has other names, or has changed"));
            }
            // With `O_APPEND`, two attempts of one task would add the bytes twice.
            file.seek(io::SeekFrom::Start(length)).map(|_| file)
        })
        .await?;
        Ok(Box::new(LocalUpload { path: path.into(), file: Arc::new(file) }))
    }

    async fn make_dir(&self, path: &Path, mode: u32) -> Result<()> {
        run_naming_path(path, move |path| {
            let missing = Vec::from_iter(path.ancestors().take_while(|dir| !dir.exists()));
            fs::DirBuilder::new().recursive(true).mode(mode).create(path)?;
            missing.into_iter().try_for_each(sync_parent)
        })
        .await
    }

    async fn rename(&self, from: &Path, to: &Path, replace: bool) -> Result<()> {
        let (from, flags) =
            (from.to_owned(), if replace { RenameFlags::empty() } else { RenameFlags::NOREPLACE });
        run_naming_path(to, move |to| {
            match rustix::fs::renameat_with(CWD, &from, CWD, to, flags) {
                // NFS does not support `RENAME_NOREPLACE`.
                Err(Errno::INVAL) if fs::symlink_metadata(to).is_ok() => Err(Errno::EXIST.into()),
                Err(Errno::INVAL) => fs::rename(&from, to),
                renamed => Ok(renamed?),
            }?;
            sync_parent(to)
        })
        .await
    }

    async fn remove_all(&self, path: &Path) -> Result<()> {
        run_naming_path(path, |path| match unless_absent(fs::symlink_metadata(path))? {
            Some(found) if found.is_dir() => fs::remove_dir_all(path),
            Some(_) => fs::remove_file(path),
            None => Ok(()),
        })
        .await
    }

    async fn set_attributes(&self, path: &Path, attributes: &FileAttributes) -> Result<()> {
        let attributes = attributes.clone();
        run_naming_path(path, move |path| {
            let rights = attributes.acl.as_ref().and(attributes.rights());
            let (uid, gid) = (id(attributes.owner, user_id)?, id(attributes.group, group_id)?);
            if uid.is_some() || gid.is_some() {
                std::os::unix::fs::lchown(path, uid, gid)?;
            }
            if let Some(rights) = rights {
                LocalFile::Named(path).set_acl(&rights, path.is_dir())?;
            }
            if let Some(mode) = attributes.mode {
                fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
            }
            let [last_access, last_modification] =
                [attributes.accessed, attributes.modified].map(|time| match time {
                    Some(time) => Timespec {
                        tv_sec: time.div_euclid(NANOSECONDS),
                        tv_nsec: time.rem_euclid(NANOSECONDS),
                    },
                    None => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
                });
            let times = Timestamps { last_access, last_modification };
            Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
        })
        .await
    }

    async fn symlink(&self, points_to: &Path, link: &Path) -> Result<()> {
        let points_to = points_to.to_owned();
        run_naming_path(link, |link| std::os::unix::fs::symlink(points_to, link)).await
    }

    async fn xattrs(&self, path: &Path) -> Result<Option<Xattrs>> {
        self.run(path, |path| LocalFile::Named(path).xattrs()).await
    }

    async fn set_xattr(&self, path: &Path, name: &OsStr, value: Option<Bytes>) -> Result<()> {
        let name = name.to_owned();
        run_naming_path(path, move |path| LocalFile::Named(path).set_xattr(&name, value.as_deref()))
            .await
    }

    fn checks_reads(&self) -> bool {
        false
    }

    async fn open(&self, path: &Path, expected_length: u64) -> Result<Contents, CopyFault> {
        Contents::local(path, expected_length).await
    }

    async fn put_file(
        &self,
        path: &Path,
        mut contents: Contents,
        new: NewFile,
    ) -> Result<Warnings, PutError> {
        let LocalStore::InProcess { umask } = *self else {
            return Err(
                Error::new(ErrorKind::Unsupported, "a task has no umask for a draft").into()
            );
        };
        let draft = Draft::create(path, new, umask).await.map_err(Error::from)?;
        while let Some(chunk) = contents.next_chunk().await.map_err(PutError::Source)? {
            if !chunk.is_empty() {
                let file = draft.file();
                blocking(move || io::Write::write_all(&mut &*file, &chunk))
                    .await
                    .map_err(Error::from)?;
            }
        }
        Ok(draft.publish().await.map_err(Error::from)?)
    }

    async fn put_link(&self, link: &Path, points_to: &Path, new: NewFile) -> Result<()> {
        Ok(draft::link(link, points_to, new.overwrite).await?)
    }

    async fn put_dir(&self, path: &Path, mode: u32) -> Result<DirOutcome> {
        let make =
            move |path: &Path| match fs::DirBuilder::new().mode(mode | OWNER_BITS).create(path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    let is_dir = fs::symlink_metadata(path)?.is_dir();
                    Ok(if is_dir { DirOutcome::Existed } else { DirOutcome::NotADirectory })
                }
                made => made.map(|()| DirOutcome::Created),
            };
        self.run(path, make).await
    }

    async fn finish_dir(
        &self,
        path: &Path,
        temporary_bits: u32,
        kept: KeptAttributes,
    ) -> Result<Warnings> {
        let finish = move |path: &Path| {
            let directory = match File::open(path) {
                // A directory that may be written but not read cannot be opened, and so not synced.
                Err(error)
                    if error.kind() == io::ErrorKind::PermissionDenied
                        && !kept.has_local_attributes() =>
                {
                    return Ok(Warnings::new());
                }
                directory => directory?,
            };
            let temporary_bits = if kept.rights.is_some() { 0 } else { temporary_bits };
            let warnings = draft::set_kept_attributes(&directory, kept)?;
            if temporary_bits != 0 {
                let mode = directory.metadata()?.mode() & !temporary_bits;
                directory.set_permissions(fs::Permissions::from_mode(mode))?;
            }
            directory.sync_all().map(|()| warnings)
        };
        self.run(path, finish).await
    }

    async fn remove_if_unchanged(&self, path: &Path, copied: &Entry) -> Result<()> {
        if copied.is_dir() {
            return self.run(path, |path| fs::remove_dir(path)).await;
        }
        let is_file = copied.kind() == Kind::File;
        let length = if is_file { copied.length } else { copied.symlink.len() as u64 };
        let copied = (copied.inode, length, copied.modified());
        let remove = move |path: &Path| {
            // Only opening a file makes a network file system look it up again. If the source is a
            // mount of the cluster, the name may by now belong to the copy.
            let now = if is_file { File::open(path)?.metadata() } else { path.symlink_metadata() }?;
            // Not every file system gives a link the size of its target's name.
            let length = match now.is_symlink() {
                true => fs::read_link(path)?.as_os_str().len() as u64,
                false => now.len(),
            };
            match (now.ino(), length, Some(Timestamp::nearest(now.modified()?).0)) == copied {
                true => fs::remove_file(path),
                false => Err(io::Error::other("Changed while it was copied, and was not removed")),
            }
        };
        self.run(path, remove).await
    }
}

fn id(
    name: Option<String>,
    look_up: impl Fn(&str) -> io::Result<Option<u32>>,
) -> io::Result<Option<u32>> {
    let Some(name) = name else { return Ok(None) };
    let unknown = || {
        io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("this machine has no user or group {name:?}"),
        )
    };
    look_up(&name)?.ok_or_else(unknown).map(Some)
}

struct LocalUpload {
    path: PathBuf,
    file: Arc<File>,
}

#[async_trait(?Send)]
impl Upload for LocalUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let file = self.file.clone();
        run_naming_path(&self.path, move |_| io::Write::write_all(&mut &*file, &bytes)).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let LocalUpload { path, file } = *self;
        run_naming_path(&path, move |_| file.sync_all()).await
    }
}

/// The mount points that lie beneath `top`.
pub(crate) fn mounts_below(top: &Path) -> Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mounts")?;
    let points = table
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.split(|byte| *byte == b' ').nth(1));
    let points = points.map(|point| {
        // Each backslash starts three octal digits.
        let mut pieces = point.split(|byte| *byte == b'\\');
        let mut bytes = pieces.next().unwrap_or_default().to_vec();
        for (digits, rest) in pieces.filter_map(<[u8]>::split_first_chunk::<3>) {
            bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | (digit & 7)));
            bytes.extend(rest);
        }
        PathBuf::from(OsStr::from_bytes(&bytes))
    });
    Ok(points.filter(|point| point != top && point.starts_with(top)).collect())
}
