//! A job as users see it and as the journal stores it, and replaying that journal.

use std::time::Instant;

use keelfs_job_protocol::properties::key;
use keelfs_job_protocol::status::Priority;
use keelfs_job_protocol::wire::{
    AttemptId, AttemptList, JobStatus, JournalPage, LogReceipt, Outcome, PastAttempt, Phase, Plan,
    Split, State,
};

use super::state::{ATTEMPT_NUMBERS, Job, Lifecycle};
use crate::config::JobAccess;

const ATTEMPTS_SHOWN_MAX: usize = 100;
const MISSING: &str = "no node has reported it since the scheduler was restarted";

impl Job {
    pub(crate) fn access(&self) -> JobAccess<'_> {
        let (user, tuning) = (&self.submitter.user, &self.tuning);
        JobAccess {
            user,
            queue: &tuning.queue,
            viewers: &tuning.viewers,
            modifiers: &tuning.modifiers,
        }
    }

    /// The job's status, always as running: even with a verdict, it has not ended until its output
    /// is published or removed.
    pub(crate) fn status(&self, runners: usize, now: Instant) -> JobStatus {
        let reported = self.running.values().take(ATTEMPTS_SHOWN_MAX);
        JobStatus {
            id: self.id.clone(),
            name: self.spec.properties.get(key::NAME).unwrap_or(&self.spec.logic).clone(),
            user: self.submitter.user.clone(),
            state: State::Running.into(),
            error: String::new(),
            output: self.spec.output.clone(),
            submitted_ms: self.submitted_ms,
            elapsed_ms: self.unix_ms(now).saturating_sub(self.submitted_ms),
            maps: Some(self.phase(false)),
            reduces: Some(self.phase(true)),
            counts: self.totals.to_wire(),
            running: reported.map(|running| running.reported.clone()).collect(),
            queue: self.tuning.queue.clone(),
            priority: self.priority as i32,
            wants_credentials: self.credentials.is_none(),
            blacklist: self.runner_history.blacklisted_hosts(runners),
            notes: self.spec.notes.clone(),
        }
    }

    pub(crate) fn phase(&self, reduce: bool) -> Phase {
        let (total, counts) =
            (self.tasks[usize::from(reduce)].len() as u32, &self.counts[usize::from(reduce)]);
        let (mut under_way, mut last) = (0.0, None);
        for (id, running) in self.running.iter().filter(|(id, _)| id.reduce == reduce) {
            // Count only the first attempt of each task. Cap its progress, since an attempt that
            // has read all its input is not done yet.
            if last.replace(id.task) != Some(id.task) {
                under_way += running.reported.progress.min(0.95);
            }
        }
        Phase {
            total,
            running: counts.running,
            succeeded: counts.succeeded,
            failed_attempts: counts.failed_attempts,
            progress: if total == 0 {
                1.0
            } else {
                (counts.succeeded as f32 + under_way) / total as f32
            },
            backups: counts.speculative_attempts,
        }
    }

    /// The attempts that have ended. Those that vanished in a failover come before this leader's
    /// first.
    pub(crate) fn past_attempts(&self) -> AttemptList {
        let mut attempts =
            Vec::from_iter(self.entries.iter().filter_map(|entry| entry.attempt.clone()));
        let is_ours = |past: &PastAttempt| {
            past.id.as_ref().is_some_and(|id| id.number / ATTEMPT_NUMBERS == self.incarnation)
        };
        let resumed = attempts.iter().position(is_ours).unwrap_or(attempts.len());
        let lost = self.missing.values().map(|started| PastAttempt {
            outcome: Outcome::Killed.into(),
            error: MISSING.into(),
            elapsed_ms: self.since.1.saturating_sub(started.started_ms),
            // The log's size was recorded near the attempt's start, and would mislead.
            log: None,
            ..started.clone()
        });
        attempts.splice(resumed..resumed, lost);
        AttemptList { attempts }
    }

    /// The running attempts in the form of history entries, with their times up to `now`.
    pub(crate) fn running_attempts(&self, now: Instant) -> impl Iterator<Item = PastAttempt> {
        self.running.iter().map(move |(id, running)| PastAttempt {
            id: Some(id.clone()),
            host: running.reported.host.clone(),
            started_ms: self.unix_ms(running.started),
            elapsed_ms: now.saturating_duration_since(running.started).as_millis() as u64,
            outcome: Outcome::Running.into(),
            error: String::new(),
            locality: running.locality.into(),
            backup: running.is_speculative,
            log: running
                .reported
                .log_bytes
                .map(|bytes| LogReceipt { bytes, ..LogReceipt::default() }),
        })
    }

    /// What `job replay` needs: the job's spec with the split of one `map`, or else with every
    /// split.
    pub(crate) fn plan(&self, map: Option<u32>) -> Plan {
        let splits = splits_of(&self.splits, map).iter();
        Plan {
            user: self.submitter.user.clone(),
            spec: Some(self.spec.clone()),
            splits: splits.map(|split| Split { places: Vec::new(), ..split.clone() }).collect(),
            has_credentials: self.has_credentials,
        }
    }

    /// Notes that an earlier leader started an attempt, unless the attempt's fate is already known.
    pub(crate) fn note_start(&mut self, started: PastAttempt) {
        let is_task = |id: &AttemptId| {
            id.job == self.id && (id.task as usize) < self.tasks[usize::from(id.reduce)].len()
        };
        if let Some(id) = started.id.clone().filter(|id| is_task(id) && !self.has_heard_of(id)) {
            self.missing.entry(id).or_insert(started);
        }
    }

    /// Notes that a page is stored, with the entries before `end` and the starts of these attempts.
    pub(crate) fn note_stored(&mut self, end: usize, started: &[PastAttempt]) {
        self.stored_entries = end;
        for id in started.iter().filter_map(|started| started.id.as_ref()) {
            self.running.get_mut(id).into_iter().for_each(|running| running.is_start_stored = true);
        }
    }

    /// A journal page with everything that is not stored yet.
    pub(crate) fn page(&self) -> JournalPage {
        let (verdict, error) = self.verdict().cloned().unwrap_or_default();
        let running = self.running_attempts(self.since.0).zip(self.running.values());
        let started = running.filter(|(_, running)| !running.is_start_stored).map(|(past, _)| past);
        JournalPage {
            started: started.collect(),
            writer: 0,
            first: self.stored_entries as u64,
            entries: self.entries[self.stored_entries..].into(),
            priority: self.priority as i32,
            verdict: verdict.into(),
            error,
            incarnation: self.incarnation,
            version: self.version.clone(),
        }
    }

    /// Replays `pages` into a job that was just made from its record, and begins the job's next
    /// incarnation.
    pub(crate) fn resume(&mut self, pages: Vec<JournalPage>, now: Instant) {
        let mut started = Vec::new();
        for page in pages {
            let (known, verdict) =
                (self.entries.len().saturating_sub(page.first as usize), page.verdict());
            for entry in page.entries.into_iter().skip(known) {
                let past = entry.attempt.clone().unwrap_or_default();
                let id = past.id.unwrap_or_default();
                // A map whose output was lost has a second entry for the same attempt.
                let (kind, is_first_entry) = (usize::from(id.reduce), self.inherited.insert(id));
                self.counts[kind].speculative_attempts += u32::from(past.backup && is_first_entry);
                self.apply_entry(entry, now);
            }
            started.extend(page.started);
            self.priority = Priority::from_wire(page.priority);
            (self.incarnation, self.version) = (page.incarnation, page.version);
            if verdict != State::Running {
                self.lifecycle = Lifecycle::Decided((verdict, page.error));
            }
        }
        self.incarnation += 1;
        started.into_iter().for_each(|started| self.note_start(started));
        self.stored_entries = self.entries.len();
        self.unconfirmed = self.runner_history.addresses().cloned().collect();
    }
}

/// The split of one `map`, or else all.
pub(crate) fn splits_of(splits: &[Split], map: Option<u32>) -> &[Split] {
    map.map_or(splits, |map| splits.get(map as usize..=map as usize).unwrap_or_default())
}
