//! Setting quotas, and refusing a change that would exceed one.

use std::collections::BTreeMap;

use keelfs_proto::wire::SetQuota;
use keelfs_proto::{InodeId, Result, fail};

use super::context::EditContext;
use crate::namespace::{Charge, LoadedInode};
use crate::optional::non_zero;
use crate::query::resolve::ResolvedPath;
use crate::schema::{Draft, Inode, Limits};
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
            let Charge { names, space } = self.quotas.charge_of(&self.inode(root)) + more;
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
                fail!(
                    SpaceQuotaExceeded,
                    "the space quota of {} is {most} bytes, and this would take {space} with replicas",
                    path()
                );
            }
        }
        Ok(())
    }

    /// Checks that the quotas allow a new name at `place`, any missing directories on the way to
    /// it, and the charge `bytes` for the file's contents.
    pub(crate) fn check_room_at(&self, place: &ResolvedPath, bytes: Charge) -> Result<()> {
        let replaced = place.found.map_or(Charge::default(), |old| self.quotas.refund(&old));
        let charge = Charge::names(place.missing.len() + 1) + bytes + replaced;
        self.check_room(&[(place.directory.id, charge)])
    }

    /// Checks the quotas for a file that is to be at least `length` bytes long.
    pub(crate) fn check_growth(&self, file: &LoadedInode, length: u64) -> Result<()> {
        self.check_change(file, &Inode { length: length.max(file.length), ..**file })
    }

    /// Checks the quotas for a change of a file's size. A file that has no name yet is checked
    /// against the directory in which it will be published.
    pub(crate) fn check_change(&self, file: &LoadedInode, after: &Inode) -> Result<()> {
        let more = Charge::space(after) + -Charge::space(file);
        if more.space <= 0 || !self.quotas.any_are_set() {
            return Ok(());
        }
        self.check_room(&[match self.quotas.draft_of(file.id) {
            None => match file.parent() {
                Some(parent) => (parent, more),
                None => return Ok(()),
            },
            Some(Draft { directory, replaces }) => {
                let replaced = non_zero(replaces)
                    .and_then(|id| self.find(InodeId(id)))
                    .filter(|old| old.links > 0);
                let refund = replaced.map_or(Charge::default(), |old| self.quotas.refund(&old));
                (InodeId(directory), Charge::space(after) + refund)
            }
        }])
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
