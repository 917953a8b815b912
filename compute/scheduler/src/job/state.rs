//! The state of one running job, and questions about it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;
use keelfs_job_protocol::status::{Priority, Totals};
use keelfs_job_protocol::tuning::JobSettings;
use keelfs_job_protocol::wire::{
    AttemptId, JobRecord, JournalEntry, MapOutputLocation, PastAttempt, Spec, Split, State,
};
use keelfs_proto::wire::Claims;

use super::runner_history::RunnerHistory;
use super::stragglers::Stragglers;
use super::task::{ActiveAttempt, PhaseCounts, TaskState};
use super::waiting_maps::WaitingMaps;
use crate::step_count::count_step;

/// How many attempt numbers a task has in each incarnation of its job. Incarnation `n` counts from
/// `n` times this, so two leaders never give out the same attempt id.
pub(crate) const ATTEMPT_NUMBERS: u32 = 1000;

/// How a job has ended, and the error if it has not succeeded.
pub(crate) type Verdict = (State, String);

/// How far a job is from its end. It only ever moves down this list.
pub(crate) enum Lifecycle {
    /// Attempts are started and their results are used.
    Running,
    /// No attempt matters any more, but only this leader knows that. Runners keep the job's map
    /// output, which a new leader would need.
    Decided(Verdict),
    /// The journal is finished, and runners may drop all that they have of the job.
    Settled(Verdict),
}

/// One running job. Arrays of two are indexed by `usize::from(reduce)`: maps, then reduces.
pub(crate) struct Job {
    pub(crate) id: String,
    pub(crate) submitter: Claims,
    pub(crate) spec: Spec,
    pub(crate) splits: Vec<Split>,
    pub(crate) tuning: JobSettings,
    pub(crate) priority: Priority,
    /// The key with which reduces fetch the job's map output.
    pub(crate) key: Bytes,
    /// The directory in the cluster in which each attempt makes its own.
    pub(crate) attempts_dir: Bytes,
    /// The credentials for other systems. They are never stored, so a resumed job has `None` until
    /// its driver supplies them again.
    pub(crate) credentials: Option<BTreeMap<String, Bytes>>,
    pub(crate) submitted_ms: u64,
    /// When this leader took the job on: by the monotonic clock, and in milliseconds since 1970.
    pub(crate) since: (Instant, u64),
    /// How many times the job has been resumed by a new leader.
    pub(crate) incarnation: u32,
    /// The release that ran a built-in job's first attempt. All its attempts must run under that
    /// release, since reduces read what maps have written.
    pub(crate) version: String,
    pub(crate) lifecycle: Lifecycle,
    /// The sums of the winners' counters.
    pub(crate) totals: Totals,

    /// The tasks, by index.
    pub(crate) tasks: [Vec<TaskState>; 2],
    pub(crate) counts: [PhaseCounts; 2],
    pub(crate) running: BTreeMap<AttemptId, ActiveAttempt>,
    pub(crate) waiting_maps: WaitingMaps,
    pub(crate) waiting_reduces: BTreeSet<u32>,
    /// The tasks that have failed and wait for another attempt, as `(reduce, index)`.
    pub(crate) retries: BTreeSet<(bool, u32)>,
    pub(crate) runner_history: RunnerHistory,
    /// The attempts that were slow enough for speculative execution at the last tick.
    pub(crate) stragglers: Stragglers,
    /// Since when all maps have been done.
    pub(crate) maps_done_at: Option<Instant>,
    /// Since when a map has waited for memory, with none running.
    pub(crate) starved_since: Option<Instant>,
    /// When a task was last running, or there was a runner that could have run one.
    pub(crate) last_runnable: Instant,
    /// Whether held heartbeats may get orders from this job that they could not get before.
    /// `SchedulerState::take_news` resets the flag.
    pub(crate) has_news: bool,

    /// The journal: an entry for each attempt that has ended, and for each lost map output.
    pub(crate) entries: Vec<JournalEntry>,
    /// How many of `entries` are stored in the cluster.
    pub(crate) stored_entries: usize,
    /// Every map output that has ever won, in order. Reduces page through this list by position.
    pub(super) outputs: Vec<MapOutputLocation>,
    /// The fingerprint that a reduce reports if it has read exactly the current winners' outputs.
    pub(super) inputs: u64,
    /// The runners that the job used before it was resumed. Their map outputs are assumed to exist
    /// until the runner turns out to have restarted, or times out.
    pub(crate) unconfirmed: BTreeSet<String>,
    /// The attempts of earlier incarnations that are in the journal, or that a runner has reported.
    pub(crate) inherited: BTreeSet<AttemptId>,
    /// The attempts that an earlier leader started, and that no runner has reported to this leader.
    pub(crate) missing: BTreeMap<AttemptId, PastAttempt>,
    pub(crate) has_credentials: bool,
    /// How many entries keep the last lines of a log.
    pub(super) kept_log_tails: u32,
}

impl Job {
    pub(crate) fn new(record: JobRecord, tuning: JobSettings, since: (Instant, u64)) -> Job {
        let JobRecord {
            id, user, groups, admin, submitted_ms, splits, token, token_expires, ..
        } = record;
        let (spec, mut waiting_maps) = (record.spec.unwrap_or_default(), WaitingMaps::default());
        (0..).zip(&splits).for_each(|(map, split)| waiting_maps.add(map, &split.places));
        let mut job = Job {
            tasks: [splits.len(), spec.reduces as usize]
                .map(|count| vec![TaskState::default(); count]),
            waiting_reduces: (0..spec.reduces).collect(),
            waiting_maps,
            id,
            submitter: Claims {
                user,
                groups,
                admin,
                id: token,
                parent_expires: token_expires,
                ..Claims::default()
            },
            spec,
            splits,
            priority: tuning.priority,
            tuning,
            key: Bytes::new(),
            attempts_dir: Bytes::new(),
            credentials: (!record.has_credentials).then(BTreeMap::new),
            submitted_ms,
            since,
            incarnation: 0,
            version: String::new(),
            lifecycle: Lifecycle::Running,
            totals: Totals::default(),
            counts: Default::default(),
            running: BTreeMap::new(),
            retries: BTreeSet::new(),
            runner_history: RunnerHistory::default(),
            stragglers: Stragglers::default(),
            maps_done_at: None,
            starved_since: None,
            last_runnable: since.0,
            has_news: true,
            entries: Vec::new(),
            stored_entries: 0,
            outputs: Vec::new(),
            inputs: 0,
            unconfirmed: BTreeSet::new(),
            inherited: BTreeSet::new(),
            missing: BTreeMap::new(),
            has_credentials: record.has_credentials,
            kept_log_tails: 0,
        };
        job.check_done(since.0);
        job
    }

    pub(super) fn task(&mut self, id: &AttemptId) -> &mut TaskState {
        &mut self.tasks[usize::from(id.reduce)][id.task as usize]
    }

    /// How the job has ended, once that is decided.
    pub(crate) fn verdict(&self) -> Option<&Verdict> {
        match &self.lifecycle {
            Lifecycle::Running => None,
            Lifecycle::Decided(verdict) | Lifecycle::Settled(verdict) => Some(verdict),
        }
    }

    /// Lets the runners drop what they have of a job that has its verdict.
    pub(crate) fn settle(&mut self) {
        if let Lifecycle::Decided(verdict) = &mut self.lifecycle {
            self.lifecycle = Lifecycle::Settled(std::mem::take(verdict));
            self.has_news = true;
        }
    }

    pub(crate) fn is_settled(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Settled(_))
    }

    /// Converts a time of the monotonic clock to milliseconds since 1970.
    pub(crate) fn unix_ms(&self, now: Instant) -> u64 {
        // An attempt that was adopted started before `since`.
        let (after, before) = (now - self.since.0, self.since.0 - now);
        (self.since.1 + after.as_millis() as u64).saturating_sub(before.as_millis() as u64)
    }

    /// Whether enough maps are done for reduces to start fetching.
    pub(crate) fn is_time_to_reduce(&self) -> bool {
        f64::from(self.counts[0].succeeded) >= self.tuning.slow_start * self.splits.len() as f64
    }

    /// The time from which to measure an attempt's speed. A reduce's wait for the maps is left out.
    pub(crate) fn working_since(&self, id: &AttemptId, running: &ActiveAttempt) -> Instant {
        self.maps_done_at
            .filter(|_| id.reduce)
            .map_or(running.started, |maps_done_at| maps_done_at.max(running.started))
    }

    /// The size of a map's input, or 0 for a reduce.
    pub(crate) fn bytes_of(&self, reduce: bool, index: u32) -> u64 {
        let pieces = self.splits.get(index as usize).filter(|_| !reduce).map(|split| &split.pieces);
        pieces.into_iter().flatten().map(|piece| piece.end.saturating_sub(piece.start)).sum()
    }

    /// The running attempts of one task.
    pub(crate) fn attempts_of(
        &self,
        reduce: bool,
        task: u32,
    ) -> impl Iterator<Item = (&AttemptId, &ActiveAttempt)> {
        let bound = |number| AttemptId { job: self.id.clone(), reduce, task, number };
        self.running.range(bound(0)..=bound(u32::MAX)).inspect(|_| count_step())
    }

    /// False for an earlier leader's attempt that is neither in the journal nor reported by a
    /// runner.
    pub(crate) fn has_heard_of(&self, id: &AttemptId) -> bool {
        id.number / ATTEMPT_NUMBERS >= self.incarnation || self.inherited.contains(id)
    }

    pub(crate) fn has_numbers_left(&self, reduce: bool, index: u32) -> bool {
        self.tasks[usize::from(reduce)][index as usize].attempts < ATTEMPT_NUMBERS
    }
}
