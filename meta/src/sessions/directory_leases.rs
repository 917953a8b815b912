//! Directory leases, under which a client changes a new tree without waiting for the log.
//!
//! # The problem
//!
//! `tar` makes one call at a time. If each must wait for a lookup and a synced edit, it unpacks a
//! few hundred files a second. But nobody else is looking at a directory that `tar` has just made.
//!
//! # How it works
//!
//! A `Mkdir` may ask for a lease of its new directory, which comes with a range of inode numbers.
//! The holder then keeps a [`Shadow`](crate::Shadow) of the tree, applies its changes to that, and
//! sends them on in order, many to an edit. The shadow runs this crate's `apply`, so the changes
//! have the same outcomes here. A mount returns from a change before it is sent only with
//! `--close=async`. By default the lease spares it just the lookups.
//!
//! That holds only while nothing else touches the tree, or what decides the holder's rights in it.
//! So a call whose path leads into a leased directory is held back, and so is one that reads or
//! changes a whole tree above it. The leader *recalls* the lease, upon which the holder sends the
//! rest of its queue and gives the lease back. If the holder does not, the leader *breaks* the
//! lease, and refuses whatever arrives for it later.
//!
//! # Invariants
//!
//! - A lease belongs to a live session, and ends with it.
//! - A directory is leased only as it is made, and so at most once. Leases never nest.
//! - No directory above a lease has a quota, and none is moved, removed or has its mode changed.
//! - The holder's changes stay within the tree, so no inode that it makes has a name outside it.
//! - There is no lease in safe mode.

use keelfs_proto::{InodeId, SessionId};

use crate::namespace::Inodes;
use crate::schema::DirectoryLease;
use crate::store::{Sections, table_group};

table_group! {
    /// Both indexes list exactly the leases.
    pub struct DirectoryLeases {}
    tables {
        54 directory_leases: InodeId => DirectoryLease,
        55 session_directories: (SessionId, InodeId) => (),
        /// For each directory above a lease: how many levels down that lease is, and its directory.
        56 leases_beneath: (InodeId, (u64, InodeId)) => (),
    }
}

impl DirectoryLeases {
    pub(crate) fn load(sections: &mut Sections) -> DirectoryLeases {
        DirectoryLeases::from_sections(sections)
    }

    pub fn count(&self) -> u64 {
        self.directory_leases.len()
    }

    pub fn get(&self, directory: InodeId) -> Option<DirectoryLease> {
        self.directory_leases.get(directory)
    }

    pub fn contains(&self, directory: InodeId) -> bool {
        self.directory_leases.contains(directory)
    }

    /// All the leased directories.
    pub fn directories(&self) -> impl Iterator<Item = InodeId> {
        self.directory_leases.keys()
    }

    pub(crate) fn of_session(&self, session: SessionId) -> impl Iterator<Item = InodeId> {
        self.session_directories.keys_under(session)
    }

    /// The leased directories that lie at most `levels` beneath `directory`.
    pub(crate) fn beneath(&self, directory: InodeId, levels: u64) -> impl Iterator<Item = InodeId> {
        let leases = self.leases_beneath.keys_under(directory);
        leases.take_while(move |(depth, _)| *depth <= levels).map(|(_, leased)| leased)
    }

    pub(crate) fn grant(&mut self, inodes: &Inodes, directory: InodeId, lease: &DirectoryLease) {
        self.directory_leases.insert(directory, lease);
        self.session_directories.insert((SessionId(lease.session), directory), &());
        for key in keys_above(inodes, directory) {
            self.leases_beneath.insert(key, &());
        }
    }

    /// Stores a lease's new inode numbers and time.
    pub(crate) fn advance(&mut self, directory: InodeId, lease: &DirectoryLease) {
        self.directory_leases.insert(directory, lease);
    }

    /// Ends the lease of `directory`, if there is one.
    pub(crate) fn end(&mut self, inodes: &Inodes, directory: InodeId) {
        let Some(lease) = self.get(directory) else { return };
        self.directory_leases.remove(directory);
        self.session_directories.remove((SessionId(lease.session), directory));
        for key in keys_above(inodes, directory) {
            self.leases_beneath.remove(key);
        }
    }
}

/// The keys that a lease of `directory` has in `leases_beneath`.
pub(crate) fn keys_above(
    inodes: &Inodes,
    directory: InodeId,
) -> impl Iterator<Item = (InodeId, (u64, InodeId))> {
    let above = inodes.upwards(Some(directory)).zip(0..).skip(1);
    above.map(move |(above, depth)| (above, (depth, directory)))
}
