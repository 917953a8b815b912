//! Recounting what snapshots hold.

use std::collections::BTreeMap;

use keelfs_proto::wire::SnapshotOrigin;
use keelfs_proto::{BlockId, InodeId};

use super::Verifier;
use crate::namespace::{Charge, HOLE};
use crate::schema::Version;
use crate::snapshots::{VersionId, slot_of};

impl Verifier<'_> {
    /// This also counts the blocks and ACLs that versions use, so it comes before their checks.
    pub(super) fn check_snapshots(&mut self) {
        let state = self.state;
        let (mut charges, mut previous) = (BTreeMap::<u64, Charge>::new(), (InodeId(0), 0));
        let (mut kept_rows, mut kept_extents) = (0, 0);
        for (id, version) in state.versions.iter() {
            let subject = ("a version of inode", id.0);
            let is_in_order = version.holder <= id.1 && (id.0, version.holder) > previous;
            let is_held = state.versions.held_versions().get((version.holder, id.0)) == Some(id.1)
                && state.snapshots.snapshots().contains(version.holder);
            self.findings.require(is_in_order && is_held, subject, "has a wrong holder");
            match self.acls.get(version.row().acl) {
                Some(uses) => *uses += 1,
                None => {
                    self.findings.require(version.row().acl == 0, subject, "has an unknown ACL")
                }
            }
            kept_rows += self.check_kept_rows(id, &version);
            kept_extents += self.check_kept_extents(id, &version);
            let sum = charges.entry(version.holder).or_default();
            (*sum, previous) = (*sum + version.charge(), id);
        }
        let (versions, findings) = (&state.versions, &mut self.findings);
        findings.compare_rows(
            "held_versions",
            versions.held_versions().len(),
            versions.versions().len(),
        );
        findings.compare_rows("kept_rows", state.kept_rows.kept_rows().len(), kept_rows);
        findings.compare_rows(
            "kept_extents",
            state.kept_extents.kept_extents().len(),
            kept_extents,
        );
        let ordered = versions.arrival_order().keys();
        let ordered = ordered.filter(|(epoch, id)| versions.arrival(*id) == *epoch).count() as u64;
        findings.compare_rows("arrivals", versions.arrivals().len(), ordered);
        findings.compare_rows("arrival_order", versions.arrival_order().len(), ordered);
        self.check_registry(&charges);
    }

    /// Returns how many rows the version has.
    fn check_kept_rows(&mut self, id: VersionId, version: &Version) -> u64 {
        let (state, subject) = (self.state, ("a version of inode", id.0));
        let (mut rows, mut names) = (0, 0);
        for ((_, name), row) in state.kept_rows.kept_rows().under(id) {
            (rows, names) = (rows + 1, names + row.names() as u64);
            // While a snapshot is dying, its entries may outlast the inodes that they name.
            let is_shown = row.inode != 0
                && state.snapshots.oldest_dying().is_none()
                && state.entry_at(id.0, name, version.holder) == Some(InodeId(row.inode));
            let is_there = || state.inode_at(InodeId(row.inode), version.holder).is_some();
            self.findings.require(!is_shown || is_there(), subject, "names an inode that is gone");
        }
        self.findings.compare(subject, "kept names", version.kept_names, names);
        rows
    }

    /// Returns how many rows the version has.
    fn check_kept_extents(&mut self, id: VersionId, version: &Version) -> u64 {
        let (state, subject) = (self.state, ("a version of inode", id.0));
        let (mut rows, mut bytes, mut end) = (0, 0, 0);
        for row in state.kept_extents.rows_from(id, 0) {
            let is_apart = row.offset >= end && row.length > 0;
            (rows, end) = (rows + 1, row.offset + row.length);
            let is_sound = is_apart && end <= version.length_max;
            self.findings.require(is_sound, subject, "has extents that overlap or pass its end");
            if row.block == HOLE {
                continue;
            }
            bytes += row.length;
            let length = state.blocks.get(BlockId(row.block)).map_or(0, |block| block.length);
            let fits = row.block_offset + row.length <= length;
            self.findings.require(fits, subject, "has an extent that its block does not have");
            if let Some((references, bytes)) = self.blocks.get(row.block) {
                (*references, *bytes) = (*references + 1, *bytes + row.length);
            }
        }
        self.findings.compare(subject, "kept bytes", version.kept_bytes, bytes);
        rows
    }

    /// `charges` has the sum for the versions that each snapshot holds.
    fn check_registry(&mut self, charges: &BTreeMap<u64, Charge>) {
        let (state, findings, all) = (self.state, &mut self.findings, &self.state.snapshots);
        let (mut living, mut backups) = (0, 0);
        for (epoch, row) in all.snapshots().iter() {
            let (subject, root) = (("snapshot", epoch), InodeId(row.root));
            let counted = charges.get(&epoch).copied().unwrap_or_default();
            findings.compare(subject, "totals", row.kept_charge(), counted);
            if all.dying_snapshots().contains(epoch) {
                continue;
            }
            let is_backup = row.origin() == SnapshotOrigin::Backup;
            let is_listed = all.snapshot_slots().get(slot_of(epoch)) == Some(epoch)
                && all.root_snapshots().contains((root, epoch))
                && all.named(root, row.name.as_bytes()) == Some(epoch)
                && all.backup_snapshots().contains((row.expires, epoch)) == is_backup
                && all.root(root).is_some();
            findings.require(is_listed, subject, "is missing from an index");
            let is_reachable = state.inodes.upwards(Some(root)).last() == Some(InodeId::ROOT);
            findings.require(is_reachable, subject, "has a root that is deleted");
            (living, backups) = (living + 1, backups + u64::from(is_backup));
        }
        findings.compare_rows("snapshot_slots", all.snapshot_slots().len(), living);
        findings.compare_rows("root_snapshots", all.root_snapshots().len(), living);
        findings.compare_rows("snapshot_names", all.snapshot_names().len(), living);
        findings.compare_rows("backup_snapshots", all.backup_snapshots().len(), backups);
        findings.compare_rows(
            "dying_snapshots",
            all.dying_snapshots().len(),
            all.snapshots().len() - living,
        );
        let mut scheduled = 0;
        for (id, root) in all.snapshot_roots().iter() {
            let (subject, has_schedule) = (("directory", id.0), state.schedules.get(id).is_some());
            findings.compare(subject, "snapshots", root.count as usize, all.of_root(id).count());
            let is_used = root.count > 0 || root.is_allowed || has_schedule;
            findings.require(is_used, subject, "is a snapshot root for no reason");
            scheduled += u64::from(has_schedule);
        }
        findings.compare_rows("schedules", state.schedules.count(), scheduled);
    }
}
