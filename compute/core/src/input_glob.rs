//! Expanding a glob among a job's inputs, and which names a job passes over.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use keelfs_client::{Client, ErrorKind, FileKind, Result, Status};
use keelfs_client_core::glob::{Glob, GlobTree, Pattern};
use parking_lot::Mutex;

/// How many calls to the NameNode are in flight at a time.
pub(crate) const AT_ONCE: usize = 128;

pub(crate) type PathStatus = (PathBuf, Status);

/// What the absolute `pattern` matches. Hidden names that a wildcard matched go to `skipped`.
pub(crate) async fn expand(
    client: &Client,
    pattern: &Path,
    skipped: &mut Vec<(PathBuf, String)>,
) -> Result<Vec<PathStatus>> {
    Glob::new(pattern)?.expand(&InputTree { client, skipped: Mutex::new(skipped) }).await
}

struct InputTree<'a> {
    client: &'a Client,
    skipped: Mutex<&'a mut Vec<(PathBuf, String)>>,
}

impl GlobTree for InputTree<'_> {
    type Entry = PathStatus;
    type Error = keelfs_client::Error;

    const CALLS_AT_ONCE: usize = AT_ONCE;

    async fn start(&self, _is_absolute: bool) -> Result<Option<PathStatus>> {
        Ok(Some(("/".into(), self.client.stat("/").await?)))
    }

    async fn stat(&self, (dir, _): &PathStatus, name: &OsStr) -> Result<Option<PathStatus>> {
        let path = dir.join(name);
        Ok(stat(self.client, &path).await?.map(|status| (path, status)))
    }

    async fn list(&self, (dir, _): &PathStatus, pattern: &Pattern) -> Result<Vec<PathStatus>> {
        let entries = self.client.list(dir).await?.into_iter();
        let matching = entries.filter(|entry| pattern.matches(entry.name.as_bytes()));
        Ok(matching.map(|entry| (dir.join(&entry.name), entry.status)).collect())
    }

    async fn enter(&self, (path, status): PathStatus) -> Result<Option<PathStatus>> {
        let is_link = status.kind == FileKind::Symlink;
        let status = if is_link { stat(self.client, &path).await? } else { Some(status) };
        Ok(status.filter(Status::is_dir).map(|status| (path, status)))
    }

    fn keeps_match(&self, (path, _): &PathStatus) -> bool {
        is_input(path, &mut self.skipped.lock())
    }
}

/// Whether a job reads an entry that a listing or a wildcard has found. A hidden one is added to
/// `skipped`.
pub(crate) fn is_input(path: &Path, skipped: &mut Vec<(PathBuf, String)>) -> bool {
    match path.file_name().unwrap_or_default().as_bytes() {
        // Every job's output has these files. They hold no records, so they need no note.
        b"_SUCCESS" | [b'.', .., b'.', b'c', b'r', b'c'] => false,
        name if is_hidden(name) => {
            skipped.push((path.into(), "its name is hidden".into()));
            false
        }
        _ => true,
    }
}

/// Whether a job passes over an entry with this name when it lists a directory or expands a glob.
pub fn is_hidden(name: &[u8]) -> bool {
    matches!(name, [b'.' | b'_', ..])
}

/// The status of `path` with links followed, or `None` if nothing is there.
pub(crate) async fn stat(client: &Client, path: &Path) -> Result<Option<Status>> {
    use ErrorKind::{NameTooLong, NotADirectory, NotFound};
    match client.stat(path).await {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | NameTooLong) => Ok(None),
        found => found.map(Some),
    }
}
