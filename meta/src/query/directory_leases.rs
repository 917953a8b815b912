//! Which directory leases are in a call's way, and which changes a lease's holder may queue.

use keelfs_proto::limits::{CHANGE_ITEMS_MAX, QUEUED_CLOSES_MAX};
use keelfs_proto::wire::{DeleteMode, OpenMode, Target, change, query};
use keelfs_proto::{InodeId, SessionId};

use crate::namespace::Credentials;
use crate::reach::{self, Reach};
use crate::schema::Caller;
use crate::state::State;

/// A queued change may write to a file with up to this many extents. That bounds the cost of an
/// edit which makes many such changes.
const EXTENTS_MAX: u64 = 64;

impl State {
    /// The leases that must end before `query` is answered. A holder may locate its own files,
    /// since it sends its queue before it does.
    pub fn leases_against_query(
        &self,
        (caller, client): (&Caller, &[u8]),
        query: &query::Body,
    ) -> Vec<InodeId> {
        if self.directory_leases.count() == 0 {
            return Vec::new();
        }
        let mut leases = self.leases_against(&self.credentials(caller), reach::of_query(query));
        if let query::Body::Locate(_) = query {
            leases
                .retain(|id| self.directory_leases.get(*id).is_some_and(|it| it.client != client));
        }
        leases
    }

    /// The leases that must end before `change` is made.
    pub(crate) fn leases_against_change(
        &self,
        caller: &Caller,
        change: &change::Body,
    ) -> Vec<InodeId> {
        if self.directory_leases.count() == 0 {
            return Vec::new();
        }
        self.leases_against(&self.credentials(caller), reach::of_change(change))
    }

    fn leases_against(&self, who: &Credentials, reaches: Vec<Reach>) -> Vec<InodeId> {
        let is_leased = |id: &InodeId| self.directory_leases.contains(*id);
        let mut leases = Vec::new();
        // A call that names too many files, or a path that leads nowhere, is going to fail. So the
        // rest of its paths, which may be costly to follow, play no part.
        for (target, levels) in reaches.into_iter().take(CHANGE_ITEMS_MAX + 1) {
            let mut met = self.inodes.upwards(Some(InodeId(target.base))).find(is_leased);
            let place = self.follow_path(who, &Some(target), |id| {
                met = met.or_else(|| Some(id).filter(is_leased));
            });
            leases.extend(met);
            let Ok(place) = place else { break };
            if let Some(end) = place.found.filter(|_| levels > 0) {
                leases.extend(self.directory_leases.beneath(end.id, levels));
            }
        }
        leases
    }

    /// Whether the holder of a lease in `session` may queue `change`. Such a change stays among the
    /// inodes that `is_inside` the tree, makes at most one, and changes few rows. A session may close
    /// any of its files, since a close recalls no lease.
    pub(crate) fn may_be_queued(
        &self,
        change: &change::Body,
        session: SessionId,
        is_inside: impl Fn(InodeId) -> bool,
    ) -> bool {
        use change::Body as Op;
        let is_own = |id: u64| id == 0 || id == session.0;
        let is_simple = |file: u64, more: usize| {
            self.find(InodeId(file)).is_none_or(|file| file.extents + more as u64 <= EXTENTS_MAX)
        };
        let is_fit = match change {
            Op::Link(_)
            | Op::MakeSpecial(_)
            | Op::SetAttrs(_)
            | Op::SetXattr(_)
            | Op::Symlink(_) => true,
            Op::Mkdir(op) => !op.parents && op.lease_in == 0,
            Op::Create(op) => {
                is_own(op.session)
                    && op.open_mode() != OpenMode::Lease
                    && op.extents.is_empty()
                    && op.naming.as_ref().is_some_and(|naming| !naming.parents)
            }
            Op::Open(op) => is_own(op.session) && op.open_mode() != OpenMode::Lease,
            Op::Rename(op) => is_own(op.reference_in) && !op.to_trash,
            Op::Delete(op) => is_own(op.reference_in) && op.mode() != DeleteMode::Tree,
            Op::Truncate(op) => op
                .target
                .as_ref()
                .is_some_and(|file| file.path.is_empty() && is_simple(file.base, 0)),
            Op::Commit(op) => {
                is_own(op.session)
                    && (op.seals.is_empty() && op.releases.is_empty() && op.publish.is_none())
                    && is_simple(op.inode, op.extents.len())
                    && op.closes.len() <= QUEUED_CLOSES_MAX
            }
            _ => false,
        };
        let stays_inside =
            |(target, _): &Reach| is_one_step(target) && is_inside(InodeId(target.base));
        is_fit && reach::of_change(change).iter().all(stays_inside)
    }
}

/// Whether a target is an inode, or a name in it that is not followed any further.
pub(crate) fn is_one_step(Target { base, path, follow, .. }: &Target) -> bool {
    *base != 0 && (path.is_empty() || !(*follow || path.contains(&b'/') || path == ".."))
}
