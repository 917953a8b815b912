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

/// Every dentry is revalidated when its file is opened, so a file with many hard links remembers
/// only this many of the latest.
const DENTRIES_MAX: usize = 8;

/// A name, and the cluster's number for the directory that has it.
#[derive(Debug, PartialEq)]
pub(super) struct DentryName {
    pub(super) parent: InodeId,
    pub(super) name: Box<[u8]>,
}

pub(super) struct Dentry {
    pub(super) name: Arc<DentryName>,
    pub(super) state: DentryState,
    /// By this time the kernel has dropped the dentry, and every call that walked through it has
    /// arrived.
    pub(super) expires: Instant,
}

#[derive(PartialEq)]
pub(super) enum DentryState {
    /// The name led to the inode when the cluster was last asked.
    Cached,
    /// Another client has changed the name, so that it no longer leads to the inode.
    Stale(Box<Refused>),
    /// The kernel knows that the name is gone. It stays only to name the inode in the audit log.
    Removed,
}

/// The threads that a stale name has sent to walk their paths again.
#[derive(Default, PartialEq)]
pub(super) struct Refused {
    pub(super) threads: HashSet<u32>,
}

/// The dentries of one inode, with the newest last.
#[derive(Default)]
pub(super) struct Dentries(Vec<Dentry>);

impl DentryName {
    pub(super) fn new(parent: InodeId, name: &OsStr) -> DentryName {
        DentryName { parent, name: name.as_bytes().into() }
    }
}

impl Dentries {
    /// Notes that the kernel is told of `name`, and may use it for `lifetime`. A directory has one
    /// dentry, which the kernel moves when it meets the directory under another name.
    pub(super) fn add(&mut self, name: DentryName, is_directory: bool, lifetime: Duration) {
        let now = Instant::now();
        let known = self.0.iter().position(|old| *old.name == name).map(|at| self.0.remove(at));
        // A revalidation that is in flight compares `Arc`s to tell whether the dentry was replaced
        // meanwhile. So a dentry that is only renewed keeps its `Arc`.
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

    /// Notes that the kernel drops `name`. Returns whether the kernel had that name.
    pub(super) fn remove(&mut self, name: &DentryName) -> bool {
        let found = self.0.iter_mut().find(|known| *known.name == *name);
        found.is_some_and(|known| {
            std::mem::replace(&mut known.state, DentryState::Removed) != DentryState::Removed
        })
    }

    /// The name under which the inode was seen most recently, even if that has been removed.
    pub(super) fn newest(&self) -> Option<&Arc<DentryName>> {
        self.0.last().map(|dentry| &dentry.name)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Dentry> {
        self.0.iter_mut()
    }
}
