//! What lies beneath each directory, and the limits on that.
//!
//! Every directory's totals are kept, so that setting a quota or moving a tree takes no walk. A
//! file's bytes count once, in the directory that is its inode's `parent`. A file without a name
//! counts nowhere. What only snapshots hold counts in their root.

use std::collections::BTreeMap;
use std::ops::{Add, Neg};

use keelfs_proto::InodeId;
use keelfs_proto::wire::{Kind, Quota};

use super::inode::LoadedInode;
use super::inodes::Inodes;
use crate::schema::{Draft, Inode, Limits, Totals};
use crate::store::{Sections, table_group};

/// A change of totals.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Charge {
    pub(crate) names: i64,
    pub(crate) space: i128,
    pub(crate) snapshots: i64,
    /// The part of `space` that only snapshots hold.
    pub(crate) kept_space: i128,
}

impl Charge {
    pub(crate) const SNAPSHOT: Charge = Charge { names: 0, space: 0, snapshots: 1, kept_space: 0 };

    pub(crate) fn names(names: usize) -> Charge {
        Charge { names: names as i64, ..Charge::default() }
    }

    /// The charge for a file's bytes in all replicas. It is zero for any other kind of inode.
    pub(crate) fn space(inode: &Inode) -> Charge {
        let space = i128::from(inode.length) * i128::from(inode.replication);
        Charge { space, ..Charge::default() }
    }

    /// The charge for names and bytes that only snapshots hold.
    pub(crate) fn kept(names: i64, bytes: i128, replication: u32) -> Charge {
        let space = bytes * i128::from(replication);
        Charge { names, space, snapshots: 0, kept_space: space }
    }
}

impl Add for Charge {
    type Output = Charge;

    fn add(self, other: Charge) -> Charge {
        Charge {
            names: self.names + other.names,
            space: self.space + other.space,
            snapshots: self.snapshots + other.snapshots,
            kept_space: self.kept_space + other.kept_space,
        }
    }
}

impl Neg for Charge {
    type Output = Charge;

    fn neg(self) -> Charge {
        let Charge { names, space, snapshots, kept_space } = self;
        Charge { names: -names, space: -space, snapshots: -snapshots, kept_space: -kept_space }
    }
}

impl From<Totals> for Charge {
    fn from(totals: Totals) -> Charge {
        let join = |low: u64, high: u64| i128::from(high) << 64 | i128::from(low);
        Charge {
            names: totals.names as i64,
            space: join(totals.space, totals.space_high),
            snapshots: totals.snapshots as i64,
            kept_space: join(totals.kept_space, totals.kept_space_high),
        }
    }
}

impl From<Charge> for Totals {
    fn from(sum: Charge) -> Totals {
        let split = |space: i128| (space.max(0) as u64, (space.max(0) >> 64) as u64);
        let ((space, space_high), (kept_space, kept_space_high)) =
            (split(sum.space), split(sum.kept_space));
        let (names, snapshots) = (sum.names as u64, sum.snapshots as u64);
        Totals { names, space, space_high, snapshots, kept_space, kept_space_high }
    }
}

table_group! {
    /// Between two edits, a directory's totals are the sum of the charges of its entries and of its
    /// snapshots.
    pub(crate) struct Quotas {
        /// While an edit runs: what it adds to the totals of directories and those above them.
        charges: BTreeMap<InodeId, Charge>,
    }
    tables {
        28 totals: InodeId => Totals,
        29 quotas: InodeId => Limits,
        /// Files without a name that are to be named under a quota.
        30 drafts: InodeId => Draft,
    }
}

impl Quotas {
    pub(crate) fn load(sections: &mut Sections) -> Quotas {
        Quotas::from_sections(sections)
    }

    pub(crate) fn any_are_set(&self) -> bool {
        self.quotas.len() > 0
    }

    pub(crate) fn limits_of(&self, directory: InodeId) -> Option<Limits> {
        self.quotas.get(directory)
    }

    /// Sets a directory's limits. With neither a name limit nor a space limit, the quota is
    /// removed.
    pub(crate) fn set_limits(&mut self, directory: InodeId, limits: Limits) {
        match limits.names.or(limits.space) {
            Some(_) => self.quotas.insert(directory, &limits),
            None => _ = self.quotas.remove(directory),
        }
    }

    /// The directories with a quota whose ids come after `after`.
    pub(crate) fn directories_after(&self, after: InodeId) -> impl Iterator<Item = InodeId> {
        self.quotas.keys_from(after).filter(move |id| *id != after)
    }

    /// The directories with a quota, from `directory` upwards.
    pub(crate) fn roots(
        &self,
        inodes: &Inodes,
        directory: InodeId,
    ) -> impl Iterator<Item = InodeId> {
        inodes
            .upwards(self.any_are_set().then_some(directory))
            .filter(|id| self.quotas.contains(*id))
    }

    pub(crate) fn draft_of(&self, file: InodeId) -> Option<Draft> {
        self.drafts.get(file)
    }

    /// Notes where a file without a name is to get one, if a quota applies there.
    pub(crate) fn note_draft(
        &mut self,
        inodes: &Inodes,
        file: InodeId,
        directory: InodeId,
        replaces: Option<InodeId>,
    ) {
        if self.roots(inodes, directory).next().is_some() {
            let replaces = replaces.map_or(0, |old| old.0);
            self.drafts.insert(file, &Draft { directory: directory.0, replaces });
        }
    }

    /// Charges `directory` for a new name of `inode`, which is then no longer a draft.
    pub(crate) fn add_name(&mut self, directory: InodeId, inode: &LoadedInode) {
        self.charge(Some(directory), self.charge_of_name(inode));
        self.drafts.remove(inode.id);
    }

    pub(crate) fn remove_name(&mut self, directory: InodeId, inode: &LoadedInode) {
        self.charge(Some(directory), -self.charge_of_name(inode));
    }

    /// Charges for the difference between `inode` and its stored row. Call this before saving
    /// `inode`.
    pub(crate) fn charge_bytes(&mut self, inodes: &Inodes, inode: &LoadedInode) {
        if inode.kind() == Kind::File {
            let old = inodes.get(inode.id).map_or_else(Inode::default, |old| *old);
            if (old.parent(), Charge::space(&old)) != (inode.parent(), Charge::space(inode)) {
                self.charge(old.parent(), -Charge::space(&old));
                self.charge(inode.parent(), Charge::space(inode));
            }
        }
    }

    /// Drops the rows of an inode that is being freed.
    pub(crate) fn forget(&mut self, id: InodeId) {
        self.totals.remove(id);
        self.quotas.remove(id);
        self.drafts.remove(id);
    }

    pub(crate) fn quota_of(&self, inode: &LoadedInode) -> Quota {
        let Limits { names: names_max, space: space_max } =
            self.quotas.get(inode.id).unwrap_or_default();
        let Charge { names, space, kept_space, .. } = self.charge_of(inode);
        let [space, snapshot_space] = [space, kept_space].map(|n| n.try_into().unwrap_or(u64::MAX));
        let names = names as u64;
        Quota { names_max, space_max, names, space, snapshot_space, ..Quota::default() }
    }

    /// What a name counts for in its directory's totals, with all that it leads to.
    pub(crate) fn charge_of(&self, inode: &LoadedInode) -> Charge {
        self.charge_of_name(inode) + Charge::space(inode)
    }

    /// What a name counts for, without a file's bytes, which are charged when the file is saved.
    pub(crate) fn charge_of_name(&self, inode: &LoadedInode) -> Charge {
        Charge::names(1)
            + if inode.is_directory() { self.beneath(inode.id) } else { Charge::default() }
    }

    /// The negative charge for removing a name. A file's bytes are refunded only with its last
    /// name.
    pub(crate) fn refund(&self, inode: &LoadedInode) -> Charge {
        -if inode.links == 1 { self.charge_of(inode) } else { self.charge_of_name(inode) }
    }

    pub(crate) fn beneath(&self, directory: InodeId) -> Charge {
        self.totals.get(directory).unwrap_or_default().into()
    }

    /// Adds to a directory's totals at the end of the edit. A file without a name counts nowhere.
    pub(crate) fn charge(&mut self, directory: Option<InodeId>, charge: Charge) {
        if let Some(directory) = directory
            && charge != Charge::default()
        {
            let sum = self.charges.entry(directory).or_default();
            *sum = *sum + charge;
        }
    }

    /// Adds the edit's charges to the totals of all directories above. A directory is mostly newer
    /// than its ancestors, so taking the newest first lets charges be summed, or cancel out, before
    /// they are passed further up.
    pub(crate) fn settle_charges(&mut self, inodes: &Inodes) {
        while let Some((id, charge)) = self.charges.pop_last() {
            let Some(directory) = inodes.get(id).filter(|_| charge != Charge::default()) else {
                continue;
            };
            match self.beneath(id) + charge {
                Charge { names: ..=0, snapshots: 0, .. } => _ = self.totals.remove(id),
                sum => self.totals.insert(id, &sum.into()),
            }
            if id != InodeId::ROOT {
                self.charge(directory.parent(), charge);
            }
        }
    }
}
