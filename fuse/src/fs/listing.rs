//! Reading directories.
//!
//! The cluster continues a listing after a name, but the kernel continues at a numeric offset. An
//! open directory remembers the name at each offset. So an entry that exists throughout a listing
//! is returned exactly once, whatever is added or removed around it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bytes::Bytes;
use fuser::INodeNo;
use keelfs_client_core::{InodeId, InodeStatus, Listing, Target};
use tokio::sync::Mutex;

use super::inodes::CachedInode;
use super::{Entry, Filesystem};
use crate::{Result, errno};

/// How many entries come before a directory's own names: `.` and `..`.
const DOTS: usize = 2;
/// The length of a page that replaces one which went stale before it was used up. A program such as
/// `rm -r` changes the directory as it reads, and would waste most of each full page.
const SHORT_PAGE: u32 = 128;

/// An open directory.
pub struct Directory {
    fs: Arc<Filesystem>,
    inode: Arc<CachedInode>,
    cursor: Mutex<ListingCursor>,
}

#[derive(Default)]
struct ListingCursor {
    /// Every name that has been fetched so far, in order.
    names: Vec<Box<[u8]>>,
    /// The statuses of the last page, which belong to the end of `names`.
    page: Vec<InodeStatus>,
    is_last_page: bool,
    /// When the page was requested, and the directory's `entry_changes` at that time.
    requested_at: Option<(Instant, u64)>,
    /// The directory's parent, as the last page gave it.
    parent: Option<InodeId>,
}

impl Filesystem {
    pub async fn opendir(self: &Arc<Self>, ino: INodeNo) -> Result<Directory> {
        let inode = self.inode(ino)?;
        if !self.shared {
            self.require_access(&inode, libc::R_OK as u32).await?;
        }
        inode.open_directories.fetch_add(1, Ordering::SeqCst);
        Ok(Directory { fs: self.clone(), inode, cursor: Mutex::default() })
    }
}

impl Directory {
    /// At most `most` entries from `offset` on. The result is empty only at the end. To continue
    /// after the entry at index `n`, pass `offset + n + 1`.
    pub async fn read(&self, offset: u64, most: usize) -> Result<Vec<(Box<OsStr>, Entry)>> {
        let (fs, mut cursor) = (&self.fs, self.cursor.lock().await);
        if offset == 0 {
            *cursor = ListingCursor::default();
        }
        let index = (offset as usize).saturating_sub(DOTS);
        let requested_at = self.seek(&mut cursor, index).await?;
        let mut entries = Vec::new();
        for dots in [".", ".."].into_iter().skip(offset as usize).take(most) {
            let mut entry = fs.entry(fs.inodes.refer_to(&self.inode)).await;
            if dots == ".."
                && self.inode.id != fs.context.root
                && let Some(parent) = cursor.parent
            {
                // The kernel uses only the number and kind of `..`, so the other attributes can
                // stay.
                entry.attr.attr.ino = fs.context.kernel_number(parent);
            }
            entries.push((OsStr::new(dots).into(), entry));
        }
        let page_start = cursor.names.len() - cursor.page.len();
        let page = cursor.names[page_start..].iter().zip(&cursor.page).skip(index - page_start);
        for (name, status) in page.take(most - entries.len()) {
            let inode = fs.inodes.enter(status.clone(), requested_at);
            if status.is_leased() {
                // A listing does not count the bytes that a streaming writer has flushed.
                inode.state.lock().view.expire();
            }
            let (parent, name) = (fs.context.kernel_number(self.inode.id), OsStr::from_bytes(name));
            entries.push((name.into(), fs.named_entry(parent, name, inode).await));
        }
        Ok(entries)
    }

    /// Makes the cursor's page a fresh one that has the name at `index`, or else the last page.
    /// Returns when that page was requested.
    async fn seek(&self, cursor: &mut ListingCursor, index: usize) -> Result<Instant> {
        let entry_changes = self.inode.state.lock().entry_changes;
        let timeout = self.fs.context.options.cache_timeout;
        let is_fresh =
            |(at, then): &(Instant, u64)| *then == entry_changes && at.elapsed() < timeout;
        let is_past = |cursor: &ListingCursor| index >= cursor.names.len();
        let is_before = index < cursor.names.len() - cursor.page.len();
        match cursor.requested_at {
            Some((at, _)) if is_past(cursor) && cursor.is_last_page => return Ok(at),
            Some(requested_at) if !is_past(cursor) && !is_before && is_fresh(&requested_at) => {
                return Ok(requested_at.0);
            }
            _ => {}
        }
        loop {
            let limit = (!is_past(cursor)).then_some(SHORT_PAGE);
            let start = index.min(cursor.names.len());
            let after =
                cursor.names[..start].last().map_or(Bytes::new(), |name| name.to_vec().into());
            let (target, at) = (Target::inode(self.inode.id), Instant::now());
            let listing = self.fs.context.cluster.namenode().list(target, after, limit).await;
            let Listing { entries, more, parent, .. } = listing.map_err(errno::of_name)?;
            cursor.names.truncate(start);
            cursor.names.extend(entries.iter().map(|entry| entry.name[..].into()));
            cursor.page = entries.into_iter().map(|entry| entry.status).collect();
            (cursor.is_last_page, cursor.requested_at, cursor.parent) =
                (!more, Some((at, entry_changes)), Some(parent));
            if !is_past(cursor) || !more {
                return Ok(at);
            }
        }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.inode.open_directories.fetch_sub(1, Ordering::SeqCst);
    }
}
