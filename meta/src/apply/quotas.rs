//! Setting quotas, and refusing a change that would exceed one.

use std::collections::BTreeMap;
use std::ops::Range;

use keelfs_proto::wire::SetQuota;
use keelfs_proto::{InodeId, Result, fail};

use super::context::EditContext;
use crate::namespace::{Charge, LoadedInode};
use crate::optional::non_zero;
use crate::query::resolve::ResolvedPath;
use crate::schema::{Draft, Inode, Limits};
use crate::snapshots::RangeSet;
use crate::state::State;

impl State {
    pub(crate) fn set_quota(&mut self, context: &EditContext, op: SetQuota) -> Result<()> {
        let directory = self.lookup(&context.who, &op.target)?;
        if !context.who.is_admin() {
            fail!(PermissionDenied, "Permission denied: only an administrator may set a quota");
        }
        directory.require_directory()?;
        let old = self.quotas.limits_of(directory.id).unwrap_or_default();
        let names = op.names.map_or(old.names, |limit| limit.most);
        let space = op.space.map_or(old.space, |limit| limit.most);
        if names == Some(0) || names.max(space) >= Some(i64::MAX as u64) {
            fail!(
                InvalidInput,
                "a quota is less than 2^63 - 1, and allows at least the directory's name"
            );
        }
        self.quotas.set_limits(directory.id, Limits { names, space });
        Ok(())
    }

    /// Fails if these charges together would take a directory further past a limit.
    pub(crate) fn check_room(&self, charges: &[(InodeId, Charge)]) -> Result<()> {
        let mut sums = BTreeMap::<InodeId, Charge>::new();
        for (directory, charge) in charges {
            for root in self.quotas.roots(&self.inodes, *directory) {
                let sum = sums.entry(root).or_default();
                *sum = *sum + *charge;
            }
        }
        for (root, more) in sums {
            let limits = self.quotas.limits_of(root).expect("it was just found");
            let Charge { names, space, kept_space, .. } =
                self.quotas.charge_of(&self.inode(root)) + more;
            let path = || format!("{:?}", String::from_utf8_lossy(&self.path_of(root)));
            if let Some(most) = limits.names.filter(|most| more.names > 0 && names > *most as i64) {
                fail!(
                    NameQuotaExceeded,
                    "the name quota of {} is {most}, and this would make {names}",
                    path()
                );
            }
            if let Some(most) =
                limits.space.filter(|most| more.space > 0 && space > i128::from(*most))
            {
                let of_snapshots = match kept_space {
                    0 => String::new(),
                    kept => format!(", of which snapshots hold {kept}"),
                };
                fail!(
                    SpaceQuotaExceeded,
                    "the space quota of {} is {most} bytes, and this would take {space} with \
                     replicas{of_snapshots}",
                    path()
                );
            }
        }
        Ok(())
    }

    /// Checks that the quotas allow a new name at `place`, any missing directories on the way to
    /// it, and the charge `bytes` for the file's contents.
    pub(crate) fn check_room_at(&self, place: &ResolvedPath, bytes: Charge) -> Result<()> {
        if !self.quotas.any_are_set() {
            return Ok(());
        }
        let mut charges =
            vec![(place.directory.id, Charge::names(place.missing.len() + 1) + bytes)];
        charges.extend(place.found.iter().flat_map(|old| self.refunds(place.directory.id, old)));
        self.check_room(&charges)
    }

    /// The charges for removing a name of `inode` from `directory`. A file that a snapshot shows
    /// is not refunded, but counts in the snapshot's root from then on.
    pub(crate) fn refunds(
        &self,
        directory: InodeId,
        inode: &LoadedInode,
    ) -> impl Iterator<Item = (InodeId, Charge)> + use<> {
        let is_freed = !inode.is_directory() && inode.links == 1;
        let kept = is_freed.then(|| self.keeping_charge(inode, std::iter::once(0..inode.length)));
        std::iter::once((directory, self.quotas.refund(inode))).chain(kept.flatten())
    }

    /// The root that is charged if `ranges` of a file are replaced, and about how much: the holes
    /// in them are taken for bytes. `None` if no snapshot shows them, or no quota could care.
    fn keeping_charge(
        &self,
        file: &LoadedInode,
        ranges: impl Iterator<Item = Range<u64>>,
    ) -> Option<(InodeId, Charge)> {
        if !self.quotas.any_are_set() || !self.snapshots.may_cover(file.id) {
            return None;
        }
        let mut seen = RangeSet::default();
        let below = |length: u64| {
            ranges.flat_map(move |range| seen.insert(range.start..range.end.min(length)))
        };
        let (holder, lost): (_, Vec<_>) = match self.newest_covering(file.id) {
            Some(holder) => (holder, below(file.length).collect()),
            None => {
                let (number, version) = self.versions.latest(file.id)?;
                let gaps = |range| self.kept_extents.gaps((file.id, number), range);
                (version.holder, below(version.length_max).flat_map(gaps).collect())
            }
        };
        let bytes = lost.iter().map(|range| range.end - range.start).sum::<u64>().min(file.stored);
        Some((
            self.snapshots.root_to_charge(holder)?,
            Charge::kept(0, bytes.into(), file.replication),
        ))
    }

    /// Checks the quotas for new bytes in `ranges` of a file.
    pub(crate) fn check_write(
        &self,
        file: &LoadedInode,
        ranges: impl Iterator<Item = Range<u64>> + Clone,
    ) -> Result<()> {
        let length = ranges.clone().map(|range| range.end).fold(file.length, u64::max);
        let mut charges = self.growth_charges(file, &Inode { length, ..**file });
        charges.extend(self.keeping_charge(file, ranges));
        self.check_room(&charges)
    }

    /// Checks the quotas for a file that is to be at least `length` bytes long.
    pub(crate) fn check_growth(&self, file: &LoadedInode, length: u64) -> Result<()> {
        self.check_change(file, &Inode { length: length.max(file.length), ..**file })
    }

    /// Checks the quotas for a change of a file's size.
    pub(crate) fn check_change(&self, file: &LoadedInode, after: &Inode) -> Result<()> {
        self.check_room(&self.growth_charges(file, after))
    }

    /// The charges for a file that grows. A file that has no name yet is checked against the
    /// directory in which it will be published.
    fn growth_charges(&self, file: &LoadedInode, after: &Inode) -> Vec<(InodeId, Charge)> {
        let more = Charge::space(after) + -Charge::space(file);
        if more.space <= 0 || !self.quotas.any_are_set() {
            return Vec::new();
        }
        let Some(Draft { directory, replaces }) = self.quotas.draft_of(file.id) else {
            return Vec::from_iter(file.parent().map(|parent| (parent, more)));
        };
        let directory = InodeId(directory);
        let replaced = non_zero(replaces).and_then(|id| self.find(InodeId(id)));
        let refunds = replaced.filter(|old| old.links > 0).map(|old| self.refunds(directory, &old));
        refunds.into_iter().flatten().chain([(directory, Charge::space(after))]).collect()
    }

    /// Checks the quotas for a further name of a file, whose bytes count in one place only.
    pub(crate) fn check_link(&self, inode: &LoadedInode, place: &ResolvedPath) -> Result<()> {
        let Some(parent) = inode.parent() else {
            return self.check_room_at(place, Charge::space(inode));
        };
        let nearest = |directory| self.quotas.roots(&self.inodes, directory).next();
        if nearest(parent) != nearest(place.directory.id) {
            fail!(CrossesQuotas, "a file cannot have names under different quotas");
        }
        self.check_room_at(place, Charge::default())
    }
}
