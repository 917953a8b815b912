//! The names under which the kernel has cached each inode.
//!
//! The kernel walks paths by itself, and its requests name only the inode at which a walk ended.
//! The mount notes each directory entry (*dentry*) that it hands out, and so can work the path out
//! again: to [revalidate](super::revalidate) it, and for the [audit log](super::audit).

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_client_core::InodeId;
use keelfs_proto::limits::PATH_BYTES_MAX;

use super::nodes::Nodes;

/// Each is checked when its file is opened, so a file with many hard links keeps only the latest.
const DENTRIES_MAX: usize = 8;

/// A name in a directory, by the cluster's number for that.
#[derive(Debug, PartialEq)]
pub(super) struct Name {
    pub(super) parent: InodeId,
    pub(super) name: Box<[u8]>,
}

pub(super) struct Dentry {
    pub(super) name: Arc<Name>,
    pub(super) state: DentryState,
    /// By this time the kernel has dropped it, and the calls that walked through it have arrived.
    pub(super) expires: Instant,
}

#[derive(PartialEq)]
pub(super) enum DentryState {
    /// The name led to the inode when the cluster was last asked.
    Cached,
    /// Another client has changed the name. These threads have been sent to walk their paths again.
    Stale(Box<Refused>),
    /// The kernel knows that the name is gone. It stays only to name the inode in the audit log.
    Removed,
}

#[derive(Default, PartialEq)]
pub(super) struct Refused {
    pub(super) threads: HashSet<u32>,
}

/// The dentries of one inode, with the newest last.
#[derive(Default)]
pub(super) struct Dentries(Vec<Dentry>);

impl Name {
    pub(super) fn new(parent: InodeId, name: &OsStr) -> Name {
        Name { parent, name: name.as_bytes().into() }
    }
}

impl Dentries {
    /// Notes that the kernel is told of `name`, and may use it for `lifetime`. A directory has one
    /// dentry, which the kernel moves when it meets the directory under another name.
    pub(super) fn add(&mut self, name: Name, is_directory: bool, lifetime: Duration) {
        let now = Instant::now();
        let known = self.0.iter().position(|old| *old.name == name).map(|at| self.0.remove(at));
        // A check that is under way tells by the `Arc` whether the name has changed meanwhile.
        let known = known.filter(|known| known.state == DentryState::Cached);
        let name = known.map_or_else(|| Arc::new(name), |known| known.name);
        self.0
            .retain(|old| !is_directory && old.state != DentryState::Removed && old.expires > now);
        if self.0.len() == DENTRIES_MAX {
            self.0.remove(0);
        }
        self.0.reserve_exact(1);
        self.0.push(Dentry { name, state: DentryState::Cached, expires: now + lifetime });
    }

    /// Notes that the kernel drops `name`. Returns whether it had it.
    pub(super) fn remove(&mut self, name: &Name) -> bool {
        let found = self.0.iter_mut().find(|known| *known.name == *name);
        found.is_some_and(|known| {
            std::mem::replace(&mut known.state, DentryState::Removed) != DentryState::Removed
        })
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Dentry> {
        self.0.iter_mut()
    }
}

impl Nodes {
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
            let name = self.get(id)?.state.lock().dentries.0.last()?.name.clone();
            // Names that were seen at different times can even form a loop.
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
}
