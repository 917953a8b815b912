//! The files of the machine that the process runs on.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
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

use super::{Chunks, Listing, Store, Upload, Xattrs};
use crate::entry::{FILE_MODE, at};
use crate::local_file::{LocalFile, group_id, group_name, user_id, user_name};
use crate::wire::{Entry, Kind, Traits};

const READ_BYTES: u64 = 1 << 20;
const PAGE_ENTRIES: usize = 1000;
const NANOSECONDS: i64 = 1_000_000_000;

/// Of the owners and groups met so far.
type Names = HashMap<(u32, u32), (Option<String>, Option<String>)>;

#[derive(Clone, Default)]
pub(super) struct Local {
    names: Arc<Mutex<Names>>,
}

/// Runs `work` off the runtime. Its error gets the path.
async fn on<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let own = path.to_owned();
    let done = tokio::task::spawn_blocking(move || work(&own)).await;
    done.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| match error.kind() {
        // It ends up in a warning, which has the copy's own name.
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

impl Local {
    fn entry(&self, path: &Path, found: &Metadata) -> io::Result<Entry> {
        let (kind, version) = match found.file_type() {
            kind if kind.is_file() => {
                let times = [found.mtime(), found.mtime_nsec(), found.ctime(), found.ctime_nsec()];
                (Kind::File, format!("{}.{}.{times:?}", found.ino(), found.len()))
            }
            kind if kind.is_dir() => (Kind::Directory, found.ino().to_string()),
            kind if kind.is_symlink() => (Kind::Symlink, String::new()),
            _ => (Kind::Special, String::new()),
        };
        let look_up = || (user_name(found.uid()), group_name(found.gid()));
        let (owner, group) =
            self.names.lock().entry((found.uid(), found.gid())).or_insert_with(look_up).clone();
        let (rights, acl_fault) = LocalFile::Named(path).rights(found)?;
        Ok(Entry {
            kind: kind.into(),
            length: if kind == Kind::File { found.len() } else { 0 },
            version,
            symlink: if kind == Kind::Symlink {
                path_bytes(fs::read_link(path)?)
            } else {
                Bytes::new()
            },
            traits: Some(Traits {
                modified: Some(Timestamp::nearest(found.modified()?).0),
                accessed: Some(Timestamp::nearest(found.accessed()?).0),
                owner,
                group,
                ..Traits::default().with_rights(&rights)
            }),
            acl_fault,
            ..Entry::default()
        })
    }

    fn look(&self, path: &Path, follow: bool) -> io::Result<Option<Entry>> {
        let found = if follow { fs::metadata(path) } else { fs::symlink_metadata(path) };
        unless_absent(found.and_then(|found| self.entry(path, &found)))
    }
}

#[async_trait(?Send)]
impl Store for Local {
    async fn stat(&self, path: &Path, follow: bool) -> Result<Option<Entry>> {
        let local = self.clone();
        on(path, move |path| local.look(path, follow)).await
    }

    fn list<'a>(&'a self, dir: &'a Path) -> Listing<'a> {
        let page = move |open: Option<fs::ReadDir>| {
            let local = self.clone();
            on(dir, move |dir| {
                let mut open = open.map_or_else(|| fs::read_dir(dir), Ok)?;
                let names = open.by_ref().take(PAGE_ENTRIES).collect::<io::Result<Vec<_>>>()?;
                let mut entries = Vec::new();
                for name in &names {
                    entries.extend(
                        local.look(&name.path(), false)?.map(|entry| Ok((name.file_name(), entry))),
                    );
                }
                Ok((!names.is_empty()).then(|| (stream::iter(entries), Some(open))))
            })
        };
        stream::try_unfold(None, page).try_flatten().boxed_local()
    }

    async fn read(&self, path: &Path, _: &Entry, range: Range<u64>) -> Result<Chunks> {
        // It may have become a named pipe, whose opening would otherwise wait.
        let flags = OFlags::NONBLOCK.bits() as i32;
        let file =
            on(path, move |path| File::options().read(true).custom_flags(flags).open(path)).await?;
        let next = |(path, file, range): (PathBuf, File, Range<u64>)| async move {
            on(&path, move |path| {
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

    async fn create(&self, path: &Path, layout: &Traits, _: u64) -> Result<Box<dyn Upload>> {
        let mode = layout.mode.unwrap_or(FILE_MODE);
        let file = on(path, move |path| {
            let file = File::options().write(true).create_new(true).mode(mode).open(path)?;
            // The umask of a task is its node's, and has no say. Some file systems have no modes to
            // set, and the file is then no more open than was asked for.
            let _ = file.set_permissions(fs::Permissions::from_mode(mode));
            Ok(file)
        })
        .await?;
        Ok(Box::new(Writing { path: path.into(), file: Arc::new(file) }))
    }

    async fn make_dir(&self, path: &Path, mode: u32) -> Result<()> {
        on(path, move |path| {
            let missing = Vec::from_iter(path.ancestors().take_while(|dir| !dir.exists()));
            fs::DirBuilder::new().recursive(true).mode(mode).create(path)?;
            missing.into_iter().try_for_each(sync_parent)
        })
        .await
    }

    async fn rename(&self, from: &Path, to: &Path, replace: bool) -> Result<()> {
        let (from, flags) =
            (from.to_owned(), if replace { RenameFlags::empty() } else { RenameFlags::NOREPLACE });
        on(to, move |to| {
            match rustix::fs::renameat_with(CWD, &from, CWD, to, flags) {
                // NFS has no such flag.
                Err(Errno::INVAL) if fs::symlink_metadata(to).is_ok() => Err(Errno::EXIST.into()),
                Err(Errno::INVAL) => fs::rename(&from, to),
                renamed => Ok(renamed?),
            }?;
            sync_parent(to)
        })
        .await
    }

    async fn remove_all(&self, path: &Path) -> Result<()> {
        on(path, |path| match unless_absent(fs::symlink_metadata(path))? {
            Some(found) if found.is_dir() => fs::remove_dir_all(path),
            Some(_) => fs::remove_file(path),
            None => Ok(()),
        })
        .await
    }

    async fn set_traits(&self, path: &Path, traits: &Traits) -> Result<()> {
        let traits = traits.clone();
        on(path, move |path| {
            let rights = traits.acl.as_ref().and(traits.rights());
            let (uid, gid) = (id(traits.owner, user_id)?, id(traits.group, group_id)?);
            if uid.is_some() || gid.is_some() {
                std::os::unix::fs::lchown(path, uid, gid)?;
            }
            if let Some(rights) = rights {
                LocalFile::Named(path).set_acl(&rights, path.is_dir())?;
            }
            if let Some(mode) = traits.mode {
                fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
            }
            let [last_access, last_modification] =
                [traits.accessed, traits.modified].map(|time| match time {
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
        on(link, |link| std::os::unix::fs::symlink(points_to, link)).await
    }

    async fn xattrs(&self, path: &Path) -> Result<Option<Xattrs>> {
        on(path, |path| LocalFile::Named(path).xattrs()).await
    }

    async fn set_xattr(&self, path: &Path, name: &OsStr, value: Option<Bytes>) -> Result<()> {
        let name = name.to_owned();
        on(path, move |path| LocalFile::Named(path).set_xattr(&name, value.as_deref())).await
    }

    fn checks_reads(&self) -> bool {
        false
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

struct Writing {
    path: PathBuf,
    file: Arc<File>,
}

#[async_trait(?Send)]
impl Upload for Writing {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let file = self.file.clone();
        on(&self.path, move |_| io::Write::write_all(&mut &*file, &bytes)).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let Writing { path, file } = *self;
        on(&path, move |_| file.sync_all()).await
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
