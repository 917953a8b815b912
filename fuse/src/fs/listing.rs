//! Reading directories.
//!
//! The cluster lists from a name, and the kernel asks from a number. An open directory remembers the
//! name at each number, so an entry that is there throughout is returned exactly once.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bytes::Bytes;
use fuser::INodeNo;
use keelfs_client_core::{InodeId, InodeStatus, Listing, Target};
use tokio::sync::Mutex;

use super::nodes::Node;
use super::{Entry, Filesystem};
use crate::{Result, errno};

/// `.` and `..` come first.
const DOTS: usize = 2;
/// After a page that went out of date before it was used up, the next is this short.
const SHORT_PAGE: u32 = 128;

pub struct Directory {
    fs: Arc<Filesystem>,
    node: Arc<Node>,
    cursor: Mutex<Cursor>,
}

#[derive(Default)]
struct Cursor {
    names: Vec<Box<[u8]>>,
    /// The statuses of the last names.
    page: Vec<InodeStatus>,
    is_last_page: bool,
    /// When the page was asked for, and the directory's `renamings` then.
    asked: Option<(Instant, u64)>,
    parent: InodeId,
}

impl Filesystem {
    pub async fn opendir(self: &Arc<Self>, inode: INodeNo) -> Result<Directory> {
        let node = self.node(inode)?;
        if !self.shared {
            self.require_access(&node, libc::R_OK as u32).await?;
        }
        node.open_directories.fetch_add(1, Ordering::SeqCst);
        Ok(Directory { fs: self.clone(), node, cursor: Mutex::default() })
    }
}

impl Directory {
    /// At most `most` entries from `offset` on, and none only at the end. The one at index `n` is
    /// followed by offset `offset + n + 1`.
    pub async fn read(&self, offset: u64, most: usize) -> Result<Vec<(Box<OsStr>, Entry)>> {
        let (fs, mut cursor) = (&self.fs, self.cursor.lock().await);
        if offset == 0 {
            *cursor = Cursor::default();
        }
        let index = (offset as usize).saturating_sub(DOTS);
        let asked = self.seek(&mut cursor, index).await?;
        let mut entries = Vec::new();
        for dots in [".", ".."].into_iter().skip(offset as usize).take(most) {
            let mut entry = fs.entry(fs.nodes.refer_to(&self.node)).await;
            if dots == ".." && self.node.id != fs.root {
                // The kernel uses only its number and kind.
                entry.attr.attr.ino = fs.kernel_number(cursor.parent);
            }
            entries.push((OsStr::new(dots).into(), entry));
        }
        let page_start = cursor.names.len() - cursor.page.len();
        let page = cursor.names[page_start..].iter().zip(&cursor.page).skip(index - page_start);
        for (name, status) in page.take(most - entries.len()) {
            let node = fs.nodes.enter(status.clone(), asked);
            if status.is_leased() {
                // A listing does not count the bytes that a streaming writer has flushed.
                node.state.lock().view.expire();
            }
            let (parent, name) = (fs.kernel_number(self.node.id), OsStr::from_bytes(name));
            entries.push((name.into(), fs.named_entry(parent, name, node).await));
        }
        Ok(entries)
    }

    /// Gets a fresh page that holds the name at `index`, or else the last. Returns when it was asked for.
    async fn seek(&self, cursor: &mut Cursor, index: usize) -> Result<Instant> {
        let renamings = self.node.state.lock().renamings;
        let timeout = self.fs.options.cache_timeout;
        let is_fresh = |(at, then): &(Instant, u64)| *then == renamings && at.elapsed() < timeout;
        let is_past = |cursor: &Cursor| index >= cursor.names.len();
        let is_before = index < cursor.names.len() - cursor.page.len();
        match cursor.asked {
            Some((at, _)) if is_past(cursor) && cursor.is_last_page => return Ok(at),
            Some(asked) if !is_past(cursor) && !is_before && is_fresh(&asked) => return Ok(asked.0),
            _ => {}
        }
        loop {
            let limit = (!is_past(cursor)).then_some(SHORT_PAGE);
            let start = index.min(cursor.names.len());
            let after =
                cursor.names[..start].last().map_or(Bytes::new(), |name| name.to_vec().into());
            let (target, at) = (Target::inode(self.node.id), Instant::now());
            let listing = self.fs.cluster.namenode().list(target, after, limit).await;
            let Listing { entries, more, parent, .. } = listing.map_err(errno::of_name)?;
            cursor.names.truncate(start);
            cursor.names.extend(entries.iter().map(|entry| entry.name[..].into()));
            cursor.page = entries.into_iter().map(|entry| entry.status).collect();
            (cursor.is_last_page, cursor.asked, cursor.parent) =
                (!more, Some((at, renamings)), parent);
            if !is_past(cursor) || !more {
                return Ok(at);
            }
        }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.node.open_directories.fetch_sub(1, Ordering::SeqCst);
    }
}
