//! The local disk as one end of a transfer.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, ReadDir};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use super::draft::{self, Draft};
use super::store::{Kept, Kind, Meta, OWNER_BITS, PORTABLE_BITS, Page, Store};
use super::stream::{Input, blocking};
use crate::fs::failure::{At, Failure, NOT_DIRECTORY, Result};
use crate::fs::place::Place;

const PAGE_ENTRIES: usize = 1000;
/// The mode of a pipe says nothing about what flows through it, so only the umask limits its copy.
const STREAM_MODE: u32 = 0o666;

pub(in crate::fs) struct Local;

impl Local {
    /// Where the symbolic link at `place` ends, or `place` itself. A link that the user names as a
    /// destination is written through, not replaced.
    pub(in crate::fs) async fn resolve(&self, place: Place) -> Place {
        let path = place.path.clone();
        // A path that leads nowhere is about to be made, or will fail with a better message.
        let path = blocking(|| fs::canonicalize(path)).await.unwrap_or(place.path);
        Place { path, shown: place.shown }
    }

    /// Makes the names in a directory durable.
    pub(in crate::fs) async fn sync(&self, directory: &Place) -> Result<()> {
        self.finish_directory(directory, 0, None).await
    }
}

impl Store for Local {
    type Cursor = (Place, Option<ReadDir>);

    async fn stat(&self, place: &Place) -> Result<Option<Meta>> {
        if place.path.as_os_str() == "-" {
            let now = SystemTime::now();
            let attributes = Kept { mode: STREAM_MODE, modified: now, accessed: now, owners: None };
            return Ok(Some(Meta { kind: Kind::Special, length: 0, attributes }));
        }
        let path = place.path.clone();
        let stat = move || match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            metadata => describe(&path, &metadata?).map(Some),
        };
        blocking(stat).await.at(place)
    }

    fn list(&self, directory: Place) -> Self::Cursor {
        (directory, None)
    }

    async fn next_page(
        &self,
        (directory, open): Self::Cursor,
    ) -> Result<(Page, Option<Self::Cursor>)> {
        let place = directory.clone();
        let read = move || {
            let mut open = open.map_or_else(|| fs::read_dir(&directory.path), Ok)?;
            let entry = |entry: io::Result<fs::DirEntry>| {
                let entry = entry.at(&directory)?;
                let place = directory.join(entry.file_name());
                let meta =
                    entry.metadata().and_then(|found| describe(&place.path, &found)).at(&place)?;
                Ok((place, meta))
            };
            let page: Page = open.by_ref().take(PAGE_ENTRIES).map(entry).collect();
            let rest = (page.len() == PAGE_ENTRIES).then_some((directory, Some(open)));
            Ok((page, rest))
        };
        blocking(read).await.at(&place)
    }

    async fn open(&self, place: &Place, length: u64) -> Result<Input> {
        Input::local(place, length).await
    }

    async fn write(
        &self,
        place: &Place,
        input: Input,
        mode: u32,
        overwrite: bool,
        kept: Option<Kept>,
    ) -> Result<()> {
        let draft = Draft::create(place, mode, overwrite, kept).await?;
        draft.output().write_all(input).await?;
        draft.publish().await
    }

    async fn make_link(
        &self,
        place: &Place,
        target: &Path,
        overwrite: bool,
        _: Option<Kept>,
    ) -> Result<()> {
        draft::link(place, target, overwrite).await
    }

    async fn make_directory(&self, place: &Place, mode: u32) -> Result<bool> {
        let path = place.path.clone();
        let make = move || match DirBuilder::new().mode(mode | OWNER_BITS).create(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Ok(fs::symlink_metadata(path)?.is_dir().then_some(false))
            }
            made => made.map(|()| Some(true)),
        };
        blocking(make).await.at(place)?.ok_or_else(|| Failure::at(place, NOT_DIRECTORY))
    }

    async fn finish_directory(&self, place: &Place, lent: u32, kept: Option<Kept>) -> Result<()> {
        let path = place.path.clone();
        let finish = move || {
            let directory = match File::open(path) {
                // A drop box can be written to but not opened, and so cannot be synced.
                Err(error) if error.kind() == ErrorKind::PermissionDenied && kept.is_none() => {
                    return Ok(());
                }
                directory => directory?,
            };
            if lent != 0 && kept.is_none() {
                let mode = directory.metadata()?.mode() & !lent;
                directory.set_permissions(Permissions::from_mode(mode))?;
            }
            draft::settle(&directory, kept)
        };
        blocking(finish).await.at(place)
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
    let mode = if is_stream { STREAM_MODE } else { metadata.mode() & PORTABLE_BITS };
    let attributes = Kept { mode, modified, accessed, owners: None };
    Ok(Meta { kind, length: metadata.len(), attributes })
}
