//! The inodes that the kernel knows, or that are open.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use bytes::Bytes;

use keelfs_client_core::{Changed, InodeId, InodeStatus, OpenFileGuard};
use keelfs_proto::acl::AclEntry;
use parking_lot::Mutex;

use super::dentries::Dentries;
use crate::view::View;

/// Each node with the count of its references. It is locked before any node.
#[derive(Default)]
pub(super) struct Nodes(Mutex<HashMap<InodeId, (Arc<Node>, u64)>>);

pub(super) struct Node {
    /// The cluster's number.
    pub(super) id: InodeId,
    pub(super) state: Mutex<State>,
    /// How many times it is open, if it is a directory.
    pub(super) open_directories: AtomicUsize,
}

pub(super) struct State {
    pub(super) view: View,
    /// The kernel has no pages from before this value of `view.foreign`.
    pub(super) pages_dropped: u64,
    /// What the kernel was last told.
    pub(super) length_told: u64,
    /// The permission bits, owner and group.
    pub(super) access_told: (u16, u32, u32),
    /// The access ACL that the kernel may have cached, which is empty for none.
    pub(super) acl_told: Option<Box<[AclEntry]>>,
    /// This mount took its last name, or made it without one.
    pub(super) is_nameless_here: bool,
    /// Keeps such a file for as long as the kernel may use it.
    pub(super) keep: Option<OpenFileGuard>,
    /// For a directory: how often this mount has changed its names.
    pub(super) renamings: u64,
    pub(super) dentries: Dentries,
}

/// One reference to a node, which keeps it in the table.
pub(super) struct Reference {
    nodes: Option<Arc<Nodes>>,
    node: Arc<Node>,
}

impl Nodes {
    pub(super) fn get(&self, id: InodeId) -> Option<Arc<Node>> {
        self.0.lock().get(&id).map(|(node, _)| node.clone())
    }

    /// It holds up every other call meanwhile, and so is only for rare events.
    pub(super) fn for_each(&self, mut visit: impl FnMut(&Node)) {
        self.0.lock().values().for_each(|(node, _)| visit(node));
    }

    /// Takes in a status, and makes a node for it if there is none.
    pub(super) fn enter(self: &Arc<Self>, mut status: InodeStatus, asked: Instant) -> Reference {
        // As it came, it would keep the whole reply in memory.
        status.symlink = Bytes::copy_from_slice(&status.symlink);
        let (id, mut fresh) = (status.inode, Some(status));
        let mut table = self.0.lock();
        let (node, count) = table.entry(id).or_insert_with(|| {
            let state = State {
                view: View::new(fresh.take().expect("it is taken once"), asked),
                pages_dropped: 0,
                length_told: 0,
                access_told: (0, 0, 0),
                acl_told: None,
                is_nameless_here: false,
                keep: None,
                renamings: 0,
                dentries: Dentries::default(),
            };
            (Arc::new(Node { id, state: Mutex::new(state), open_directories: 0.into() }), 0)
        });
        *count += 1;
        fresh.into_iter().for_each(|status| node.observe(status, asked));
        Reference { nodes: Some(self.clone()), node: node.clone() }
    }

    pub(super) fn refer_to(self: &Arc<Self>, node: &Arc<Node>) -> Reference {
        let mut table = self.0.lock();
        let (node, count) = table.entry(node.id).or_insert_with(|| (node.clone(), 0));
        *count += 1;
        Reference { nodes: Some(self.clone()), node: node.clone() }
    }

    /// Takes in what a change touched, for the nodes that there are.
    pub(super) fn observe(&self, changed: &Changed, asked: Instant) {
        for status in changed.inodes.iter().map(|touched| &touched.status) {
            if let Some(node) = self.get(status.inode) {
                node.observe(status.clone(), asked);
            }
        }
    }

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

impl Node {
    pub(super) fn observe(&self, status: InodeStatus, asked: Instant) {
        self.state.lock().view.observe(status, asked);
    }
}

impl State {
    /// Checks the links too, since a `link` that seemed to fail may have taken effect.
    pub(super) fn is_deleted_here(&self) -> bool {
        self.is_nameless_here && self.view.committed().links == 0
    }
}

impl Reference {
    pub(super) fn is_only(&self) -> bool {
        let count = |nodes: &Arc<Nodes>| nodes.0.lock().get(&self.node.id).map(|(_, count)| *count);
        self.nodes.as_ref().and_then(count) == Some(1)
    }

    /// Leaves the reference to whoever will call [`Nodes::forget`].
    pub(super) fn hand_over(mut self) {
        self.nodes = None;
    }
}

impl Deref for Reference {
    type Target = Arc<Node>;

    fn deref(&self) -> &Arc<Node> {
        &self.node
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        if let Some(nodes) = &self.nodes {
            nodes.forget(self.node.id, 1);
        }
    }
}
