//! Checking the directory leases, and their two indexes.

use keelfs_proto::{InodeId, SessionId};

use super::Verifier;
use crate::sessions::keys_above;

impl Verifier<'_> {
    pub(super) fn check_directory_leases(&mut self) {
        let (state, findings) = (self.state, &mut self.findings);
        let (leases, mut above) = (&state.directory_leases, 0);
        for (directory, lease) in leases.directory_leases().iter() {
            let (subject, session) =
                (("the lease of directory", directory.0), SessionId(lease.session));
            let is_held = state.sessions.user_of(session).is_some()
                && leases.session_directories().contains((session, directory));
            findings.require(is_held, subject, "is in no live session");
            let keys = Vec::from_iter(keys_above(&state.inodes, directory));
            let is_listed = keys.last().is_some_and(|(top, _)| *top == InodeId::ROOT)
                && keys.iter().all(|key| leases.leases_beneath().contains(*key));
            findings.require(is_listed, subject, "is not listed in every directory above it");
            let is_free = keys.iter().all(|(id, _)| !leases.contains(*id))
                && state.quotas.roots(&state.inodes, directory).next().is_none();
            findings.require(is_free, subject, "lies beneath a quota or another lease");
            let unused = lease.next_inode..lease.end_inode;
            let is_reserved = unused.end <= state.inodes.last_id().0 + 1
                && unused.into_iter().all(|id| state.inodes.get(InodeId(id)).is_none());
            findings.require(is_reserved, subject, "has inode numbers that are not set aside");
            above += keys.len() as u64;
        }
        findings.compare_rows(
            "session_directories",
            leases.session_directories().len(),
            leases.count(),
        );
        findings.compare_rows("leases_beneath", leases.leases_beneath().len(), above);
    }
}
