//! Which snapshots cover an inode. [`crate::snapshots`] explains the terms.
//!
//! No row says so, since taking a snapshot touches no inode. But an inode whose parent has not
//! changed since a snapshot is covered by it exactly if that parent is, and so the answer is found
//! by climbing towards the root.

use keelfs_proto::InodeId;
use keelfs_proto::paths::SYSTEM_DIR;

use crate::snapshots::{LIVE, View};
use crate::state::State;

/// The directories through which snapshots may cover an inode.
struct Parents {
    ids: Vec<InodeId>,
    /// No snapshot up to this epoch does.
    arrived: u64,
}

impl State {
    /// The newest snapshot that shows the inode as it is now. If there is one, the inode's next
    /// change must first make a version.
    pub(crate) fn newest_covering(&self, id: InodeId) -> Option<u64> {
        // This spares a file with thousands of names the climb from each.
        let has_just_arrived = || {
            self.versions.arrival(id) == self.snapshots.last_epoch()
                && self.snapshots.root(id).is_none()
        };
        (self.snapshots.may_cover(id) && !has_just_arrived())
            .then(|| self.newest_showing(id, LIVE))?
    }

    /// The newest snapshot before the epoch `before` that shows the inode as it was at that epoch.
    ///
    /// The answer can be a dying snapshot. It then stands for any older one, to which the version
    /// will pass in its turn.
    pub(crate) fn newest_showing(&self, id: InodeId, before: u64) -> Option<u64> {
        let (newest_possible, last_inode) = match before {
            LIVE => (self.snapshots.last_epoch(), self.snapshots.last_epoch_inode()),
            _ => (before - 1, InodeId(self.snapshots.get(before).last_inode)),
        };
        // Each step is an inode on the way up, the epoch that a snapshot must be newer than, and
        // the highest id on the way, which a snapshot must be new enough to have.
        let (mut ahead, mut newest) = (vec![(id, 0, id)], 0);
        while let Some((here, floor, highest)) = ahead.pop() {
            if floor.max(newest) >= newest_possible || highest > last_inode {
                continue;
            }
            let earlier = self.versions.last_before(here, before);
            let changed = earlier.as_ref().map_or(0, |(number, _)| *number);
            let own = self.snapshots.newest_of_root(here, before).filter(|epoch| *epoch > changed);
            // A directory's earlier version may be shown with the inode in it. The inode's own
            // earlier version is another matter.
            let of_earlier = earlier.filter(|_| here != id).map(|(_, version)| version.holder);
            for epoch in own.into_iter().chain(of_earlier) {
                if epoch > floor.max(newest) && self.snapshots.get(epoch).last_inode >= highest.0 {
                    newest = epoch;
                }
            }
            if changed.max(newest) < newest_possible {
                let Parents { ids, arrived } = self.parents(here, before);
                let floor = floor.max(changed).max(arrived);
                ahead.extend(ids.into_iter().map(|parent| (parent, floor, highest.max(parent))));
            }
        }
        (newest > 0).then_some(newest)
    }

    /// The directories through which an inode other than its root may be in `view`. It is in the
    /// view if one of them is.
    pub(crate) fn parents_in(&self, view: &View, id: InodeId) -> Vec<InodeId> {
        let Parents { ids, arrived } = self.parents(id, view.epoch);
        if id <= view.last_inode && arrived < view.epoch { ids } else { Vec::new() }
    }

    fn parents(&self, id: InodeId, epoch: u64) -> Parents {
        let is_system_dir = |parent| {
            parent == Some(InodeId::ROOT)
                && self.directories.get(InodeId::ROOT, SYSTEM_DIR.as_bytes()) == Some(id)
        };
        let (inode, arrived) = match self.versions.seen_at(id, epoch) {
            Some(version) => (Some(version.row()), version.arrived),
            None => {
                let live = self.inodes.get(id).filter(|live| !is_system_dir(live.parent()));
                (live.map(|live| *live), self.versions.arrival(id))
            }
        };
        let ids = inode.filter(|_| id != InodeId::ROOT).map(|row| self.parents_at(id, &row, epoch));
        Parents { ids: ids.unwrap_or_default(), arrived }
    }
}
