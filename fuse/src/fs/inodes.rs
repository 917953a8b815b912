//! The table of the inodes that the kernel knows or that are open, with what is cached about each.
//!
//! Entries are refcounted. The kernel gets one reference with each name that it looks up, and gives
//! them back with `forget`. The mount's own references are [`InodeRef`]s.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use bytes::Bytes;
use keelfs_client_core::{Changed, InodeId, InodeStatus, OpenFileGuard, Opened, SessionId, Target};
use keelfs_proto::acl::AclEntry;
use keelfs_proto::limits::PATH_BYTES_MAX;
use parking_lot::Mutex;

use super::dentries::Dentries;
use crate::inode_view::InodeView;

/// Each inode with its refcount. The table is locked before any inode's state.
#[derive(Default)]
pub(super) struct InodeTable(Mutex<HashMap<InodeId, (Arc<CachedInode>, u64)>>);

pub(super) struct CachedInode {
    /// The cluster's number.
    pub(super) id: InodeId,
    pub(super) state: Mutex<InodeState>,
    /// How many handles are open on it, if it is a directory.
    pub(super) open_directories: AtomicUsize,
}

pub(super) struct InodeState {
    pub(super) view: InodeView,
    /// The kernel has no pages from before this value of `view.foreign_changes`.
    pub(super) pages_dropped: u64,
    /// The length that the kernel believes the file to have.
    pub(super) kernel_length: u64,
    /// The permission bits, uid and gid that were last sent to the kernel.
    pub(super) kernel_access: Option<(u16, u32, u32)>,
    /// The access ACL that the kernel may have cached. An empty one means that the kernel was told
    /// that there is no ACL.
    pub(super) kernel_acl: Option<Box<[AclEntry]>>,
    /// Whether this mount removed the last name of the inode, or created it without one.
    pub(super) is_unlinked_here: bool,
    /// For a file that `is_unlinked_here`: stops the cluster from deleting the file for as long as
    /// the kernel may use it.
    pub(super) open_reference: Option<OpenFileGuard>,
    /// For a directory: how often this mount has changed its entries. A listing that was fetched at
    /// a lower count is out of date.
    pub(super) entry_changes: u64,
    pub(super) dentries: Dentries,
}

/// One counted reference to an inode, which stays in the table while it has any.
pub(super) struct InodeRef {
    inodes: Option<Arc<InodeTable>>,
    inode: Arc<CachedInode>,
}

impl InodeTable {
    pub(super) fn get(&self, id: InodeId) -> Option<Arc<CachedInode>> {
        self.0.lock().get(&id).map(|(inode, _)| inode.clone())
    }

    /// Visits every inode. The table is locked meanwhile, so this is only for rare events.
    pub(super) fn for_each(&self, mut visit: impl FnMut(&CachedInode)) {
        self.0.lock().values().for_each(|(inode, _)| visit(inode));
    }

    /// Adds the inode that `status` describes, or updates its view if it is in the table already.
    pub(super) fn enter(
        self: &Arc<Self>,
        mut status: InodeStatus,
        requested_at: Instant,
    ) -> InodeRef {
        // The target is a slice of the reply, and would keep all of that in memory.
        status.symlink = Bytes::copy_from_slice(&status.symlink);
        let (id, mut fresh) = (status.inode, Some(status));
        let mut table = self.0.lock();
        let (inode, count) = table.entry(id).or_insert_with(|| {
            let state = InodeState {
                view: InodeView::new(fresh.take().expect("it is taken once"), requested_at),
                pages_dropped: 0,
                kernel_length: 0,
                kernel_access: None,
                kernel_acl: None,
                is_unlinked_here: false,
                open_reference: None,
                entry_changes: 0,
                dentries: Dentries::default(),
            };
            (Arc::new(CachedInode { id, state: Mutex::new(state), open_directories: 0.into() }), 0)
        });
        *count += 1;
        fresh.into_iter().for_each(|status| inode.observe(status, requested_at));
        InodeRef { inodes: Some(self.clone()), inode: inode.clone() }
    }

    /// Takes another reference, and puts the inode back if it was forgotten meanwhile.
    pub(super) fn refer_to(self: &Arc<Self>, inode: &Arc<CachedInode>) -> InodeRef {
        let mut table = self.0.lock();
        let (inode, count) = table.entry(inode.id).or_insert_with(|| (inode.clone(), 0));
        *count += 1;
        InodeRef { inodes: Some(self.clone()), inode: inode.clone() }
    }

    /// Updates the views of those inodes in the reply to a change that are in the table.
    pub(super) fn observe(&self, changed: &Changed, requested_at: Instant) {
        for status in changed.inodes.iter().map(|touched| &touched.status) {
            if let Some(inode) = self.get(status.inode) {
                inode.observe(status.clone(), requested_at);
            }
        }
    }

    /// The path at which the inode `id` was last seen, in a mount that shows the inode `root` at
    /// `root_path`. It is `None` for a file that never had a name.
    pub(super) fn path_of(
        &self,
        mut id: InodeId,
        root: InodeId,
        root_path: &[u8],
    ) -> Option<Vec<u8>> {
        let (mut names, mut bytes) = (Vec::new(), 0);
        while id != root {
            let name = self.get(id)?.state.lock().dentries.newest()?.clone();
            // Limit the path's length, since names that were seen at different times can form a
            // loop.
            bytes += name.name.len() + 1;
            if bytes > PATH_BYTES_MAX {
                return None;
            }
            id = name.parent;
            names.push(name);
        }
        let mut path = root_path.to_vec();
        for name in names.iter().rev() {
            path.extend((!path.ends_with(b"/")).then_some(b'/'));
            path.extend_from_slice(&name.name);
        }
        Some(path)
    }

    /// Gives back references, and drops the inode from the table with the last.
    pub(super) fn forget(&self, id: InodeId, references: u64) {
        let mut table = self.0.lock();
        if let Some((_, count)) = table.get_mut(&id) {
            *count = count.saturating_sub(references);
            if *count == 0 {
                table.remove(&id);
            }
        }
    }
}

impl CachedInode {
    /// Names the inode in a request. `write_session` is the session that has it open for write, if
    /// any. Naming a session lets the request reach a file that has lost its last name.
    pub(super) fn target(&self, write_session: Option<SessionId>) -> Target {
        let referring =
            || self.state.lock().open_reference.as_ref().map(|guard| guard.session().id());
        let opened = write_session.or_else(referring).map_or(Opened::Unheld, Opened::HeldBy);
        Target { opened, ..Target::inode(self.id) }
    }

    pub(super) fn observe(&self, status: InodeStatus, requested_at: Instant) {
        self.state.lock().view.observe(status, requested_at);
    }
}

impl InodeState {
    /// Whether this mount has deleted the inode. The link count is checked too, since a `link` that
    /// seemed to fail may have given it a name again.
    pub(super) fn is_deleted_here(&self) -> bool {
        self.is_unlinked_here && self.view.committed().links == 0
    }
}

impl InodeRef {
    /// Whether this is the only reference, so that the kernel has none.
    pub(super) fn is_last(&self) -> bool {
        let count =
            |inodes: &Arc<InodeTable>| inodes.0.lock().get(&self.inode.id).map(|(_, count)| *count);
        self.inodes.as_ref().and_then(count) == Some(1)
    }

    /// Passes the reference to the kernel, which gives it back through [`InodeTable::forget`].
    pub(super) fn hand_over(mut self) {
        self.inodes = None;
    }
}

impl Deref for InodeRef {
    type Target = Arc<CachedInode>;

    fn deref(&self) -> &Arc<CachedInode> {
        &self.inode
    }
}

impl Drop for InodeRef {
    fn drop(&mut self) {
        if let Some(inodes) = &self.inodes {
            inodes.forget(self.inode.id, 1);
        }
    }
}
