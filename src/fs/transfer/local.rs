//! The local disk as one end of a transfer.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, ReadDir};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use keelfs_client::Client;
use keelfs_distcp::{LocalFile, Rights, Xattrs};

use super::draft::{self, Draft};
use super::kept::{Kept, Warnings};
use super::store::{Kind, Meta, OWNER_BITS, Page, Store};
use super::stream::{Input, blocking};
use crate::fs::failure::{At, Failure, NOT_DIRECTORY, Result};
use crate::fs::pathname::Pathname;

const PAGE_ENTRIES: usize = 1000;
/// The mode of a pipe says nothing about what flows through it, so only the umask limits its copy.
const STREAM_MODE: u32 = 0o666;

#[derive(Clone, Copy)]
pub(in crate::fs) struct Local {
    pub(super) umask: u32,
    /// Whether a source is removed once it is copied.
    is_moved: bool,
}

impl Local {
    /// The client has read the umask of this process.
    pub(in crate::fs) fn new(client: &Client) -> Local {
        Local { umask: client.umask(), is_moved: false }
    }

    /// As the source of a move.
    pub(in crate::fs) fn moved(self) -> Local {
        Local { is_moved: true, ..self }
    }

    /// Whether its last name is that of a symbolic link, even with a slash after it.
    pub(in crate::fs) async fn is_link(&self, pathname: &Pathname) -> Result<bool> {
        let (path, has_name) =
            (PathBuf::from_iter(pathname.path.components()), pathname.name().is_some());
        blocking(move || Ok(has_name && path.symlink_metadata()?.is_symlink())).await.at(pathname)
    }

    /// Where the symbolic link at `pathname` ends, or `pathname` itself. A link that the user names
    /// as a destination is written through, not replaced.
    pub(in crate::fs) async fn resolve(&self, pathname: Pathname) -> Pathname {
        let path = pathname.path.clone();
        // A path that leads nowhere is about to be made, or will fail with a better message.
        let path = blocking(|| fs::canonicalize(path)).await.unwrap_or(pathname.path);
        Pathname { path, shown: pathname.shown }
    }

    /// Makes the names in a directory durable.
    pub(in crate::fs) async fn sync(&self, directory: &Pathname) -> Result<()> {
        self.finish_directory(directory, 0, Kept::default()).await.map(drop)
    }
}

impl Store for Local {
    type Cursor = (Pathname, Option<ReadDir>);

    const MKDIR: &'static str = "mkdir -p";

    async fn stat(&self, pathname: &Pathname) -> Result<Option<Meta>> {
        if pathname.path.as_os_str() == "-" {
            return Ok(Some(Meta {
                kind: Kind::Special,
                length: 0,
                inode: 0,
                rights: Rights::plain(STREAM_MODE),
                acl_fault: None,
                modified: SystemTime::now(),
                accessed: SystemTime::now(),
                owners: None,
            }));
        }
        let path = pathname.path.clone();
        let stat = move || match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            metadata => describe(&path, &metadata?).map(Some),
        };
        blocking(stat).await.at(pathname)
    }

    fn list(&self, directory: Pathname) -> Self::Cursor {
        (directory, None)
    }

    async fn next_page(
        &self,
        (directory, open): Self::Cursor,
    ) -> Result<(Page, Option<Self::Cursor>)> {
        let pathname = directory.clone();
        let read = move || {
            let mut open = open.map_or_else(|| fs::read_dir(&directory.path), Ok)?;
            let entry = |entry: io::Result<fs::DirEntry>| {
                let entry = entry.at(&directory)?;
                let pathname = directory.join(entry.file_name());
                let meta = entry
                    .metadata()
                    .and_then(|found| describe(&pathname.path, &found))
                    .at(&pathname)?;
                Ok((pathname, meta))
            };
            let page: Page = open.by_ref().take(PAGE_ENTRIES).map(entry).collect();
            let rest = (page.len() == PAGE_ENTRIES).then_some((directory, Some(open)));
            Ok((page, rest))
        };
        blocking(read).await.at(&pathname)
    }

    async fn open(&self, pathname: &Pathname, length: u64) -> Result<Input> {
        Input::local(pathname, length).await
    }

    async fn xattrs(&self, pathname: &Pathname) -> Result<Xattrs> {
        let path = pathname.path.clone();
        blocking(move || LocalFile::Named(&path).xattrs())
            .await
            .at(pathname)
            .map(Option::unwrap_or_default)
    }

    async fn copied(&self, pathname: &Pathname, meta: &Meta) -> Result<()> {
        // Of `data/.`, only the contents move.
        if !self.is_moved || pathname.name().is_none() {
            return Ok(());
        }
        let (path, is_file) = (pathname.path.clone(), meta.kind == Kind::File);
        if meta.kind == Kind::Directory {
            return blocking(|| fs::remove_dir(path)).await.at(pathname);
        }
        let copied = (meta.inode, meta.length, meta.modified);
        let remove = move || {
            // Only opening makes a network file system look again. If that is a mount of the
            // cluster, the name may by now be the copy's.
            let now =
                if is_file { File::open(&path)?.metadata() } else { path.symlink_metadata() }?;
            match (now.ino(), now.len(), now.modified()?) == copied {
                true => fs::remove_file(path),
                false => Err(io::Error::other("Changed while it was copied, and was not removed")),
            }
        };
        blocking(remove).await.at(pathname)
    }

    async fn write(
        &self,
        pathname: &Pathname,
        input: Input,
        mode: u32,
        overwrite: bool,
        kept: Kept,
    ) -> Result<Warnings> {
        let draft = Draft::create(*self, pathname, mode, overwrite, kept).await?;
        draft.output().write_all(input).await?;
        draft.publish().await
    }

    async fn make_link(
        &self,
        pathname: &Pathname,
        target: &Path,
        overwrite: bool,
        _: Kept,
    ) -> Result<()> {
        draft::link(pathname, target, overwrite).await
    }

    async fn make_directory(&self, pathname: &Pathname, mode: u32) -> Result<bool> {
        let path = pathname.path.clone();
        let make = move || match DirBuilder::new().mode(mode | OWNER_BITS).create(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Ok(fs::symlink_metadata(path)?.is_dir().then_some(false))
            }
            made => made.map(|()| Some(true)),
        };
        blocking(make).await.at(pathname)?.ok_or_else(|| Failure::at(pathname, NOT_DIRECTORY))
    }

    async fn finish_directory(
        &self,
        pathname: &Pathname,
        lent: u32,
        kept: Kept,
    ) -> Result<Warnings> {
        let path = pathname.path.clone();
        let finish = move || {
            let has_attributes =
                kept.rights.is_some() || kept.times.is_some() || !kept.xattrs.is_empty();
            let directory = match File::open(path) {
                // A drop box can be written to but not opened, and so cannot be synced.
                Err(error) if error.kind() == ErrorKind::PermissionDenied && !has_attributes => {
                    return Ok(Warnings::new());
                }
                directory => directory?,
            };
            let lent = if kept.rights.is_some() { 0 } else { lent };
            let warnings = draft::settle(&directory, kept)?;
            if lent != 0 {
                let mode = directory.metadata()?.mode() & !lent;
                directory.set_permissions(Permissions::from_mode(mode))?;
            }
            directory.sync_all().map(|()| warnings)
        };
        blocking(finish).await.at(pathname)
    }
}

fn describe(path: &Path, metadata: &Metadata) -> io::Result<Meta> {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => Kind::File,
        kind if kind.is_dir() => Kind::Directory,
        kind if kind.is_symlink() => Kind::Link(fs::read_link(path)?),
        _ => Kind::Special,
    };
    let (modified, accessed) = (metadata.modified()?, metadata.accessed()?);
    let is_stream = metadata.file_type().is_fifo() || metadata.file_type().is_socket();
    let (rights, acl_fault) = match is_stream {
        true => (Rights::plain(STREAM_MODE), None),
        false => LocalFile::Named(path).rights(metadata)?,
    };
    let (length, inode) = (metadata.len(), metadata.ino());
    Ok(Meta { kind, length, inode, rights, acl_fault, modified, accessed, owners: None })
}
