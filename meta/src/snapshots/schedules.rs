//! The schedules of snapshots, and when each is due.

use keelfs_proto::InodeId;

use crate::schema::ScheduleRow;
use crate::store::{Sections, table_group};

/// How many times faster than the uptime the time of day may drive a schedule.
const HASTE_MAX: u64 = 10;

table_group! {
    /// Each directory with a schedule is a snapshot root.
    pub struct Schedules {}
    tables {
        47 schedules: InodeId => ScheduleRow,
    }
}

impl Schedules {
    pub(crate) fn load(sections: &mut Sections) -> Schedules {
        Schedules::from_sections(sections)
    }

    pub(crate) fn count(&self) -> u64 {
        self.schedules.len()
    }

    /// How many schedules took no snapshot when they last ran.
    pub fn failing(&self) -> u64 {
        self.schedules.iter().filter(|(_, row)| !row.failure.is_empty()).count() as u64
    }

    /// The directories whose next snapshot is due at this uptime and time of day. Those that have
    /// waited longest come first, so that many frequent schedules cannot keep another from running.
    pub fn due(&self, uptime: u64, time: i64) -> impl Iterator<Item = InodeId> {
        let due = self.schedules.iter().filter(|(_, row)| row.is_due(uptime, time));
        let mut due = Vec::from_iter(due.map(|(id, row)| (row.last_uptime, id)));
        due.sort_unstable();
        due.into_iter().map(|(_, id)| id)
    }

    pub(crate) fn get(&self, root: InodeId) -> Option<ScheduleRow> {
        self.schedules.get(root)
    }

    pub(crate) fn set(&mut self, root: InodeId, schedule: &ScheduleRow) {
        self.schedules.insert(root, schedule);
    }

    pub(crate) fn remove(&mut self, root: InodeId) {
        if self.schedules.len() > 0 {
            self.schedules.remove(root);
        }
    }
}

impl ScheduleRow {
    /// Each run deletes an old snapshot, so a clock that races must not decide alone. The uptime
    /// cannot race, but it stands still while the cluster is off, and a daily schedule on a machine
    /// that runs by day should still run daily. So the time of day counts too, within a bound.
    pub(crate) fn is_due(&self, uptime: u64, time: i64) -> bool {
        let Some(last_uptime) = self.last_uptime else { return true };
        let by_uptime = uptime.saturating_sub(last_uptime);
        let by_clock = u64::try_from(time.saturating_sub(self.last_time) / 1_000_000).unwrap_or(0);
        by_uptime.max(by_clock.min(by_uptime.saturating_mul(HASTE_MAX))) >= self.every_ms
    }
}
