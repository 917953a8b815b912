//! Taking, renaming, deleting and scheduling snapshots. None of it depends on the size of the tree.

use std::time::Duration;

use jiff::Timestamp;
use keelfs_proto::limits::{
    DIRECTORY_SNAPSHOTS_MAX, SCHEDULE_INTERVAL_MAX, SCHEDULE_INTERVAL_MIN, SCHEDULES_MAX,
    SNAPSHOTS_MAX,
};
use keelfs_proto::paths::SNAPSHOT_DIR;
use keelfs_proto::wire::{
    AllowSnapshots, CreateSnapshot, DeleteSnapshot, RenameSnapshot, ScheduleSnapshots, Snapshot,
    SnapshotOrigin, SnapshotSchedule, Target,
};
use keelfs_proto::{ErrorKind, InodeId, Result, fail};

use super::context::EditContext;
use crate::budget::EDIT_BUDGET;
use crate::checks::check_snapshot_name_length;
use crate::namespace::{Charge, Credentials, LoadedInode};
use crate::schema::{ScheduleRow, ScheduledSnapshot, SnapshotRow};
use crate::state::State;

/// The nanoseconds by which a directory's snapshots are at least apart. Their default names and
/// Hadoop's times have milliseconds, and must tell them apart.
const CREATION_GAP: i64 = 1_000_000;

/// A snapshot that is to be taken.
struct NewSnapshot<'a> {
    root: InodeId,
    name: &'a str,
    is_prefix: bool,
    origin: SnapshotOrigin,
    expires: u64,
    is_admins: bool,
}

impl State {
    pub(crate) fn create_snapshot(
        &mut self,
        context: &EditContext,
        op: &CreateSnapshot,
    ) -> Result<Snapshot> {
        let root = self.owned_root(&context.who, &op.target)?;
        self.require_free_snapshot_dir(root.id)?;
        let new = NewSnapshot {
            root: root.id,
            name: if op.name.is_empty() { "s" } else { &op.name },
            is_prefix: op.is_prefix || op.name.is_empty(),
            origin: SnapshotOrigin::User,
            expires: 0,
            is_admins: context.who.is_admin(),
        };
        self.take_snapshot(&new, context.time).map(|epoch| self.describe_snapshot(epoch))
    }

    pub(crate) fn delete_snapshot(
        &mut self,
        context: &EditContext,
        op: &DeleteSnapshot,
    ) -> Result<()> {
        let root = self.owned_root(&context.who, &op.target)?;
        let epoch = self.users_snapshot(&context.who, root.id, &op.name)?;
        self.drop_snapshot(epoch, context.time);
        Ok(())
    }

    pub(crate) fn rename_snapshot(
        &mut self,
        context: &EditContext,
        op: RenameSnapshot,
    ) -> Result<()> {
        let root = self.owned_root(&context.who, &op.target)?;
        let epoch = self.users_snapshot(&context.who, root.id, &op.from)?;
        if op.to != op.from {
            self.check_new_name(root.id, &op.to)?;
            self.snapshots.rename(epoch, op.to, context.time);
        }
        Ok(())
    }

    pub(crate) fn allow_snapshots(
        &mut self,
        context: &EditContext,
        op: &AllowSnapshots,
    ) -> Result<()> {
        let root = self.possible_root(&context.who, &op.target)?.id;
        if !context.who.is_admin() {
            fail!(
                PermissionDenied,
                "Permission denied: only an administrator may allow or disallow snapshots"
            );
        }
        let count = self.snapshots.root(root).map_or(0, |row| row.count);
        if op.is_allowed {
            self.require_free_snapshot_dir(root)?;
        } else if count > 0 {
            fail!(HasSnapshots, "the directory has {}; delete them first", snapshots(count.into()));
        }
        self.snapshots.edit_root(root, context.time, |row| row.is_allowed = op.is_allowed);
        self.forget_root_if_unused(root);
        Ok(())
    }

    pub(crate) fn schedule_snapshots(
        &mut self,
        context: &EditContext,
        op: ScheduleSnapshots,
    ) -> Result<()> {
        let root = self.owned_root(&context.who, &op.target)?.id;
        let Some(SnapshotSchedule { every_ms, keep, failure: _ }) = op.schedule else {
            self.schedules.remove(root);
            self.forget_root_if_unused(root);
            return Ok(());
        };
        self.require_free_snapshot_dir(root)?;
        if !(SCHEDULE_INTERVAL_MIN..=SCHEDULE_INTERVAL_MAX)
            .contains(&Duration::from_millis(every_ms))
        {
            fail!(InvalidInput, "a schedule's snapshots are from 1 second to 366 days apart");
        }
        if !(1..DIRECTORY_SNAPSHOTS_MAX).contains(&keep) {
            fail!(
                InvalidInput,
                "a schedule keeps from 1 to {} snapshots",
                DIRECTORY_SNAPSHOTS_MAX - 1
            );
        }
        let (old, is_admins) = (self.schedules.get(root), context.who.is_admin());
        let most = if is_admins { 2 * SCHEDULES_MAX } else { SCHEDULES_MAX };
        if old.is_none() && self.schedules.count() >= most {
            fail!(LimitExceeded, "the cluster has reached its limit of {most} schedules");
        }
        // The last run still counts, so a script that sets a schedule again takes no snapshot.
        self.schedules
            .set(root, &ScheduleRow { every_ms, keep, is_admins, ..old.unwrap_or_default() });
        self.snapshots.edit_root(root, context.time, |_| {});
        Ok(())
    }

    /// Runs a directory's schedule if it is due. A run that takes no snapshot deletes none.
    pub(crate) fn take_scheduled_snapshot(&mut self, op: ScheduledSnapshot, time: i64) {
        let root = InodeId(op.root);
        self.uptime = self.uptime.max(op.uptime);
        let due = self.schedules.get(root).filter(|row| row.is_due(self.uptime, time));
        let Some(schedule) = due.filter(|_| !self.safe_mode) else { return };
        let origin = SnapshotOrigin::Schedule;
        let is_admins = schedule.is_admins;
        let new = NewSnapshot { root, name: "s", is_prefix: true, origin, expires: 0, is_admins };
        // The directory may be in a deleted tree that is not reaped yet.
        let failure =
            match self.climb(root, |_| Ok(())).and_then(|()| self.take_snapshot(&new, time)) {
                Err(error) if error.kind() == ErrorKind::Unavailable => return,
                Err(error) => error.to_string(),
                Ok(_) => {
                    let is_scheduled = |epoch: &u64| self.snapshots.get(*epoch).origin() == origin;
                    let all = Vec::from_iter(self.snapshots.of_root(root).filter(is_scheduled));
                    let excess =
                        all.len().saturating_sub(schedule.keep as usize).min(EDIT_BUDGET / 4);
                    all[..excess].iter().for_each(|epoch| self.drop_snapshot(*epoch, time));
                    String::new()
                }
            };
        let last_uptime = Some(self.uptime);
        self.schedules
            .set(root, &ScheduleRow { last_uptime, last_time: time, failure, ..schedule });
    }

    /// Holds every file as it is now until the uptime `expires`.
    pub(crate) fn take_backup_snapshot(&mut self, expires: u64, time: i64) -> Result<()> {
        let (root, origin) = (InodeId::ROOT, SnapshotOrigin::Backup);
        let new = NewSnapshot {
            root,
            name: "backup-",
            is_prefix: true,
            origin,
            expires,
            is_admins: true,
        };
        self.take_snapshot(&new, time).map(drop)
    }

    /// Deletes a bounded number of the backups' snapshots that end by the uptime `now`.
    pub(crate) fn expire_backup_snapshots(&mut self, now: u64, time: i64) {
        for _ in 0..EDIT_BUDGET / 4 {
            match self.snapshots.first_backup_expiry() {
                Some((expires, epoch)) if expires <= now => self.drop_snapshot(epoch, time),
                _ => return,
            }
        }
    }

    /// Whether a snapshot can be taken now. While a very large change of a file is being finished,
    /// the rows that snapshots read are not yet those that readers of the file see.
    pub fn is_ready_for_snapshots(&self) -> bool {
        !self.extents.has_any_overlays()
    }

    /// Fails if removing this inode would take snapshots with it.
    pub(crate) fn require_no_snapshots(&self, inode: &LoadedInode) -> Result<()> {
        if self.snapshots.count() > 0
            && let count @ 1.. = self.quotas.beneath(inode.id).snapshots
        {
            fail!(
                HasSnapshots,
                "it has {}, of itself or of directories in it; delete those first \
                 (`keelfs snapshot list` finds them)",
                snapshots(count as u64)
            );
        }
        Ok(())
    }

    fn take_snapshot(&mut self, new: &NewSnapshot, time: i64) -> Result<u64> {
        let root = self.snapshots.root(new.root).unwrap_or_default();
        let created = match root.count {
            0 => time,
            _ => time.max(root.last_created.saturating_add(CREATION_GAP)),
        };
        let mut name = new.name.to_owned();
        if new.is_prefix {
            let moment =
                Timestamp::from_nanosecond(created.into()).expect("an i64 is in its range");
            name += &moment.strftime("%Y%m%d-%H%M%S%.3f").to_string();
        }
        self.check_new_name(new.root, &name)?;
        if root.count >= DIRECTORY_SNAPSHOTS_MAX {
            fail!(LimitExceeded, "a directory has at most {DIRECTORY_SNAPSHOTS_MAX} snapshots");
        }
        let most = SNAPSHOTS_MAX + if new.is_admins { DIRECTORY_SNAPSHOTS_MAX.into() } else { 0 };
        if self.snapshots.count() >= most {
            fail!(LimitExceeded, "the cluster has reached its limit of {most} snapshots");
        }
        if !self.is_ready_for_snapshots() {
            fail!(Unavailable, "a large change of a file is still being finished");
        }
        self.quotas.charge(Some(new.root), Charge::SNAPSHOT);
        Ok(self.snapshots.add(&SnapshotRow {
            root: new.root.0,
            name,
            created,
            last_inode: self.inodes.last_id().0,
            origin: new.origin.into(),
            expires: new.expires,
            kept: None,
        }))
    }

    /// Deletes a snapshot. Its root's quota is refunded at once, and is charged again for what
    /// passes to older snapshots as the reaper gets to it.
    fn drop_snapshot(&mut self, epoch: u64, time: i64) {
        let snapshot = self.snapshots.delete(epoch, time);
        let root = InodeId(snapshot.root);
        self.quotas.charge(Some(root), -(snapshot.kept_charge() + Charge::SNAPSHOT));
        self.forget_root_if_unused(root);
    }

    fn forget_root_if_unused(&mut self, root: InodeId) {
        if self.snapshots.root(root).is_some_and(|row| row.count == 0 && !row.is_allowed)
            && self.schedules.get(root).is_none()
        {
            self.snapshots.forget_root(root);
        }
    }

    /// The epoch of a snapshot that may be renamed or deleted. A backup would no longer restore
    /// without its snapshot, and nothing would say so.
    fn users_snapshot(&self, who: &Credentials, root: InodeId, name: &str) -> Result<u64> {
        let epoch = self.named_snapshot(who, root, name)?;
        if self.snapshots.get(epoch).origin() == SnapshotOrigin::Backup {
            fail!(
                InvalidInput,
                "a namespace backup needs {name:?}, which ends with it; \
                 `keelfs admin backup --release` ends all backups now"
            );
        }
        Ok(epoch)
    }

    fn owned_root(&self, who: &Credentials, target: &Option<Target>) -> Result<LoadedInode> {
        let root = self.possible_root(who, target)?;
        who.require_owner(&root).map(|()| root)
    }

    fn require_free_snapshot_dir(&self, root: InodeId) -> Result<()> {
        if self.directories.get(root, SNAPSHOT_DIR.as_bytes()).is_some() {
            fail!(
                AlreadyExists,
                "the directory has an entry named {SNAPSHOT_DIR}, which would hide its snapshots; \
                 rename that entry, or take snapshots of a directory above"
            );
        }
        Ok(())
    }

    fn check_new_name(&self, root: InodeId, name: &str) -> Result<()> {
        check_snapshot_name_length(name)?;
        if [".", "..", SNAPSHOT_DIR].contains(&name) {
            fail!(InvalidInput, "{name:?} is a reserved name, which no snapshot can have");
        }
        if name.is_empty() || name.contains(|letter: char| letter == '/' || letter.is_control()) {
            fail!(
                InvalidInput,
                "a snapshot's name cannot be empty, or hold a slash or a control character"
            );
        }
        if self.snapshots.named(root, name.as_bytes()).is_some() {
            fail!(AlreadyExists, "the directory already has a snapshot named {name:?}");
        }
        Ok(())
    }
}

fn snapshots(count: u64) -> String {
    format!("{count} snapshot{}", if count == 1 { "" } else { "s" })
}
