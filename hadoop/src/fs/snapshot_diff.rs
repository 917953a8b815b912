//! The diff of two snapshots, in HDFS's two forms: a whole *report*, and a *listing* in pages, of
//! which the client makes a report.
//!
//! Both differ from the native diff in two ways. A change of only the modification time is left
//! out. And a diff from a later snapshot to an earlier one is the forward diff turned round, so
//! that changes beneath a renamed directory always have the path of the earlier snapshot.
//! `hadoop distcp -rdiff` relies on that.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use bytes::Bytes;
use keelfs_client_core::{ChangeKind, FileKind, Modification, SnapshotChange};
use keelfs_proto::ErrorKind::NotFound;
use prost::Message;

use super::file_system::FileSystem;
use super::path::followed;
use crate::exception::{Class, Result, sanitize, throw};
use crate::schema::{DiffCursor, DiffListing, DiffListingEntry, DiffReport, DiffReportEntry};

/// The largest response that Java's client takes by default.
const REPORT_BYTES_MAX: usize = 128 << 20;
/// With an empty path, the cursor before the first page and after the last.
const NO_INDEX: i32 = -1;

/// What a diff compares. An empty name stands for the directory as it is now.
pub(crate) struct DiffOf<'a> {
    pub(crate) root: &'a str,
    pub(crate) from: &'a str,
    pub(crate) to: &'a str,
}

/// Where a page of the native diff has ended.
type Position = (Bytes, ChangeKind);

impl FileSystem {
    pub(crate) async fn diff_report(&self, of: &DiffOf<'_>) -> Result<DiffReport> {
        let is_forward = self.is_forward(of).await?;
        let (mut entries, mut bytes, mut after) = (Vec::new(), 0, None);
        loop {
            let (changes, next) = self.forward_page(of, is_forward, after).await?;
            for entry in changes.iter().map(|change| report_entry(change, is_forward)) {
                bytes += entry.encoded_len() + 3;
                entries.push(entry);
            }
            if bytes > REPORT_BYTES_MAX {
                throw!(
                    Snapshot,
                    "the diff is larger than {} MiB; only a diff between two snapshots is sent in \
                     pages, so take a snapshot and compare with that: {}",
                    REPORT_BYTES_MAX >> 20,
                    sanitize(of.root)
                );
            }
            after = next;
            if after.is_none() {
                let [root, from, to] = [of.root, of.from, of.to].map(String::from);
                return Ok(DiffReport { root, from, to, entries });
            }
        }
    }

    /// The page of a listing that follows `cursor`.
    ///
    /// Clients use an entry's two ids only to put a report together, and the native diff has no
    /// inode numbers. So `directory` is a hash of the path, and `file` counts the entries.
    pub(crate) async fn diff_listing(
        &self,
        of: &DiffOf<'_>,
        cursor: DiffCursor,
    ) -> Result<DiffListing> {
        let is_forward = self.is_forward(of).await?;
        let (changes, next) = self.forward_page(of, is_forward, cursor.position()?).await?;
        let mut listing = DiffListing { is_forward, ..DiffListing::default() };
        let mut count = cursor.index.max(0);
        for SnapshotChange { kind, path, to, file_kind, .. } in changes {
            count = count.saturating_add(1);
            let mut entry = DiffListingEntry {
                path: path_bytes(&path),
                directory: directory_id(path.parent().unwrap_or(&path)),
                is_reference: false,
                target: None,
                file: count as u64,
            };
            match kind {
                ChangeKind::Created => listing.created.push(entry),
                ChangeKind::Deleted => listing.deleted.push(entry),
                ChangeKind::Renamed => {
                    (entry.is_reference, entry.target) = (true, Some(path_bytes(&to)));
                    listing.deleted.push(entry);
                }
                ChangeKind::Modified(_) => {
                    entry.directory = directory_id(&path);
                    entry.is_reference = file_kind == FileKind::Directory;
                    listing.modified.push(entry);
                }
            }
        }
        listing.cursor = next.map_or_else(DiffCursor::none, |next| DiffCursor::at(next, count));
        Ok(listing)
    }

    /// Whether `from` is no later than `to`.
    async fn is_forward(&self, of: &DiffOf<'_>) -> Result<bool> {
        let list = self
            .snapshots_by_age(of.root)
            .await
            .map_err(|error| error.reclassify(NotFound, Class::Snapshot))?;
        // A missing name counts as the latest, like the empty one. The diff itself refuses it.
        let age = |name: &str| list.snapshots.iter().take_while(|other| other.name != name).count();
        Ok(age(of.from) <= age(of.to))
    }

    /// A page of the changes from the earlier end to the later, and its end if more follow.
    async fn forward_page(
        &self,
        of: &DiffOf<'_>,
        is_forward: bool,
        after: Option<Position>,
    ) -> Result<(Vec<SnapshotChange>, Option<Position>)> {
        let ends = if is_forward { [of.from, of.to] } else { [of.to, of.from] };
        let ends = ends.map(|name| (!name.is_empty()).then_some(name));
        match self.namenode.diff_snapshots_page(followed(of.root)?, ends, false, after).await {
            Ok((mut changes, next)) => {
                changes.retain(|change| change.kind != ChangeKind::Modified(Modification::Time));
                Ok((changes, next))
            }
            Err(error) => Err(self.explain_root(of.root, error).await),
        }
    }
}

impl DiffCursor {
    pub(crate) fn none() -> DiffCursor {
        DiffCursor { path: Bytes::new(), index: NO_INDEX }
    }

    /// Clients only hand a cursor back. Its path is a label and the path in Base64, since WebHDFS
    /// carries it as text, and a name need not be UTF-8.
    fn at((path, kind): Position, count: i32) -> DiffCursor {
        DiffCursor { path: format!("{}{}", label(kind), BASE64.encode(path)).into(), index: count }
    }

    fn position(&self) -> Result<Option<Position>> {
        use ChangeKind::{Created, Deleted, Modified, Renamed};
        let Some((first, path)) = self.path.split_at_checked(1) else { return Ok(None) };
        let kinds = [Created, Deleted, Modified(Modification::Contents), Renamed];
        let kind = kinds.into_iter().find(|kind| label(*kind).as_bytes() == first);
        match (BASE64.decode(path), kind) {
            (Ok(path), Some(kind)) => Ok(Some((path.into(), kind))),
            _ => throw!(IllegalArgument, "a diff can only go on from where a page of it has ended"),
        }
    }
}

fn report_entry(change: &SnapshotChange, is_forward: bool) -> DiffReportEntry {
    let (kind, path, target) = match (change.kind, is_forward) {
        (ChangeKind::Renamed, true) => (ChangeKind::Renamed, &change.path, Some(&change.to)),
        (ChangeKind::Renamed, false) => (ChangeKind::Renamed, &change.to, Some(&change.path)),
        (ChangeKind::Created, false) => (ChangeKind::Deleted, &change.path, None),
        (ChangeKind::Deleted, false) => (ChangeKind::Created, &change.path, None),
        (kind, _) => (kind, &change.path, None),
    };
    let target = target.map(|target| path_bytes(target));
    DiffReportEntry { path: path_bytes(path), label: label(kind).into(), target }
}

fn label(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Created => "+",
        ChangeKind::Deleted => "-",
        ChangeKind::Modified(_) => "M",
        ChangeKind::Renamed => "R",
    }
}

fn path_bytes(path: &Path) -> Bytes {
    Bytes::copy_from_slice(path.as_os_str().as_bytes())
}

/// If two directories got the same id, a client would report their entries twice, and lose none.
fn directory_id(path: &Path) -> u64 {
    let digest = blake3::hash(path.as_os_str().as_bytes());
    u64::from_le_bytes(*digest.as_bytes().first_chunk().expect("a hash has 32 bytes")) >> 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_is_text_and_keeps_any_path() {
        for path in [&b""[..], b"a/\xff b"] {
            let position = (Bytes::from(path), ChangeKind::Renamed);
            let cursor = DiffCursor::at(position.clone(), 7);
            assert!(cursor.path.is_ascii());
            assert_eq!(cursor.position().unwrap(), Some(position));
        }
        assert_eq!(DiffCursor::none().position().unwrap(), None);
        let foreign = DiffCursor { path: "dir/file".into(), index: 3 };
        assert_eq!(foreign.position().unwrap_err().class, Class::IllegalArgument);
    }
}
