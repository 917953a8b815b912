//! Starting attempts, handling their ends, and queueing tasks for further attempts.

use std::time::{Duration, Instant};

use bytes::Bytes;
use keelfs_job_protocol::wire::{
    AttemptId, AttemptResult, JournalEntry, Locality, NodeLocation, Outcome, PastAttempt,
    RunningAttempt, State,
};

use super::state::{ATTEMPT_NUMBERS, Job, Lifecycle};
use super::task::{ActiveAttempt, TaskState};
use crate::runners::RunnerState;

/// For how many attempts the history keeps the last lines of a log that may not have been saved.
/// Successful attempts may use only half of these, which leaves room for those that fail.
const LOG_TAILS_MAX: u32 = 200;
const ERROR_CHARS_MAX: usize = 600;
/// A map whose output keeps being lost gets at least this many attempts, even if its job allows
/// fewer.
const LOSSES_MIN: u32 = 4;

impl Job {
    /// Starts an attempt of a task on `runner`. It is speculative if another attempt of the task is
    /// running.
    pub(crate) fn start(
        &mut self,
        reduce: bool,
        index: u32,
        runner: &RunnerState,
        now: Instant,
    ) -> AttemptId {
        let task = &mut self.tasks[usize::from(reduce)][index as usize];
        let number = self.incarnation * ATTEMPT_NUMBERS + task.attempts;
        task.attempts += 1;
        let id = AttemptId { job: self.id.clone(), reduce, task: index, number };
        self.run(&id, runner, now, now);
        id
    }

    /// Treats an attempt that an earlier leader launched as running, if its task still needs a
    /// result. `age` is how long the attempt has run.
    pub(crate) fn adopt(
        &mut self,
        id: &AttemptId,
        runner: &RunnerState,
        age: Duration,
        now: Instant,
    ) {
        let is_needed = |task: &TaskState| task.winner.is_none_or(|winner| winner.revoked);
        if !self.has_heard_of(id)
            && self.inherited.insert(id.clone())
            && self.verdict().is_none()
            && self.tasks[usize::from(id.reduce)].get(id.task as usize).is_some_and(is_needed)
        {
            self.run(id, runner, now.checked_sub(age).unwrap_or(now), now);
        }
    }

    fn run(&mut self, id: &AttemptId, runner: &RunnerState, started: Instant, now: Instant) {
        let (kind, is_speculative) =
            (usize::from(id.reduce), self.attempts_of(id.reduce, id.task).count() > 0);
        self.dequeue(id.reduce, id.task);
        if self.spec.program.is_none() && self.version.is_empty() {
            self.version.clone_from(&runner.machine.version);
        }
        let (host, counts) = (runner.place.host.clone(), &mut self.counts[kind]);
        counts.running += 1;
        counts.speculative_attempts += u32::from(is_speculative);
        counts.running_speculative += u32::from(is_speculative);
        let stats = self.runner_history.at(&runner.address);
        stats.running[kind] += 1;
        stats.host.clone_from(&host);
        let running = ActiveAttempt {
            runner: runner.address.clone(),
            boot: runner.boot,
            reported: RunningAttempt { id: Some(id.clone()), host, ..Default::default() },
            started,
            advanced: now,
            active: now,
            locality: self.locality(id, &runner.place),
            is_speculative,
            is_start_stored: false,
            log: None,
        };
        self.missing.remove(id);
        self.running.insert(id.clone(), running);
    }

    pub(crate) fn note_progress(
        &mut self,
        id: &AttemptId,
        reported: &RunningAttempt,
        now: Instant,
    ) {
        let Some(running) = self.running.get_mut(id) else { return };
        if reported.progress > running.reported.progress {
            running.advanced = now;
        }
        if reported.activity != running.reported.activity {
            running.active = now;
        }
        let host = std::mem::take(&mut running.reported.host);
        running.reported = RunningAttempt { host, ..reported.clone() };
    }

    /// Handles a runner's report that an attempt has ended. A repeated report, or a report of an
    /// attempt that the job has given up, changes nothing.
    pub(crate) fn end(&mut self, id: &AttemptId, ended: &AttemptResult, now: Instant) {
        let Some(running) = self.running.get_mut(id) else { return };
        running.log.clone_from(&ended.log);
        if !ended.error.is_empty() {
            self.task(id).suspect = ended.suspect;
            return self.fail(id, &ended.error_with_position(), ended.fatal, now);
        } else if id.reduce && ![0, self.inputs].contains(&ended.fingerprint) {
            return self.forget(id, "it read an output that has since been made again", now);
        }
        let started = self.working_since(id, &self.running[id]);
        let entry = self.stop(id, Outcome::Succeeded, "", now).expect("it is running");
        let (took, bytes) = (now - started, self.bytes_of(id.reduce, id.task));
        self.counts[usize::from(id.reduce)].times.add(took, bytes);
        if !id.reduce {
            self.runner_history.at(&entry.runner).times.add(took, bytes);
        }
        let (fingerprint, counts) = (ended.fingerprint, ended.counts.clone());

        let losers: Vec<_> =
            self.attempts_of(id.reduce, id.task).map(|(id, _)| id.clone()).collect();
        for loser in losers.iter().filter(|loser| !loser.reduce && loser.number < id.number) {
            let ActiveAttempt { runner, started, .. } = &self.running[loser];
            self.runner_history.at(runner).times.add(now - *started, bytes);
        }
        self.stop_all(losers, "another attempt has won", now);
        self.apply_entry(JournalEntry { fingerprint, counts, ..entry }, now);
    }

    /// Gives up an attempt that is not at fault, and queues its task again without counting a
    /// failure.
    pub(crate) fn forget(&mut self, id: &AttemptId, reason: &str, now: Instant) {
        if let Some(entry) = self.stop(id, Outcome::Killed, reason, now) {
            self.apply_entry(entry, now);
            self.requeue(id.reduce, id.task, now);
        }
    }

    /// Counts a failure against the attempt's task. A `fatal` failure fails the job at once.
    fn fail(&mut self, id: &AttemptId, error: &str, fatal: bool, now: Instant) {
        if let Some(mut entry) = self.stop(id, Outcome::Failed, error, now) {
            entry.has_bad_record = self
                .task(id)
                .suspect
                .is_some_and(|found| found.is_confirmed && found.span().start > 0);
            let host = entry.attempt.as_ref().map_or("", |past| &past.host);
            let error = format!("{id} on {host}: {error}");
            let limit = if fatal { 1 } else { self.tuning.attempts[usize::from(id.reduce)] };
            self.record_failure(id, entry, error, limit, now);
        }
    }

    /// Handles a reduce's report that it cannot fetch a map's output. That counts as a failure of
    /// the map, which runs again.
    pub(crate) fn lose_output(&mut self, id: &AttemptId, cause: &str, now: Instant) {
        if let Some(winner) =
            self.winning_entry(id).filter(|_| self.verdict().is_none() && !id.reduce)
        {
            let JournalEntry { attempt, runner, .. } = self.entries[winner].clone();
            let (outcome, error) = (Outcome::Failed.into(), one_line(cause));
            let attempt = attempt.map(|past| PastAttempt { outcome, error, ..past });
            let entry = JournalEntry { attempt, runner, ..JournalEntry::default() };
            self.record_failure(
                id,
                entry,
                format!("{id}: {cause}"),
                self.tuning.attempts[0].max(LOSSES_MIN),
                now,
            );
        }
    }

    /// Journals a failure. Fails the job if the task has failed `limit` times, and otherwise queues
    /// the task again.
    fn record_failure(
        &mut self,
        id: &AttemptId,
        entry: JournalEntry,
        error: String,
        limit: u32,
        now: Instant,
    ) {
        self.apply_entry(entry, now);
        match self.task(id).failures {
            _ if limit == 1 => self.decide(State::Failed, error, now),
            count if count >= limit => {
                self.decide(
                    State::Failed,
                    format!("a task failed {count} times; last, {error}"),
                    now,
                );
            }
            _ => self.requeue(id.reduce, id.task, now),
        }
    }

    /// Gives the job its verdict and stops its attempts. The first verdict stands.
    pub(crate) fn decide(&mut self, state: State, error: String, now: Instant) {
        if self.verdict().is_none() {
            (self.lifecycle, self.has_news) = (Lifecycle::Decided((state, error)), true);
            self.stop_all(self.running.keys().cloned().collect(), "the job has ended", now);
        }
    }

    /// Removes a running attempt, and returns its journal entry for the caller to add.
    fn stop(
        &mut self,
        id: &AttemptId,
        outcome: Outcome,
        error: &str,
        now: Instant,
    ) -> Option<JournalEntry> {
        let ActiveAttempt {
            runner, boot, reported, started, locality, is_speculative, log, ..
        } = self.running.remove(id)?;
        let mut log = log.or_else(|| reported.log_receipt());
        if let Some(log) = log.as_mut().filter(|log| !log.end.is_empty()) {
            match self.kept_log_tails < LOG_TAILS_MAX >> u32::from(outcome == Outcome::Succeeded) {
                // Copy the lines, since a slice would keep the whole heartbeat in memory.
                true => {
                    (log.end, self.kept_log_tails) =
                        (log.end.to_vec().into(), self.kept_log_tails + 1)
                }
                false => log.end = Bytes::new(),
            }
        }
        let (kind, elapsed_ms) = (usize::from(id.reduce), (now - started).as_millis() as u64);
        self.has_news |= self.counts[kind].running == self.tuning.running_max[kind];
        self.counts[kind].running -= 1;
        self.counts[kind].running_speculative -= u32::from(is_speculative);
        self.runner_history.at(&runner).running[kind] -= 1;
        let attempt = PastAttempt {
            id: reported.id,
            host: reported.host,
            started_ms: self.unix_ms(now).saturating_sub(elapsed_ms),
            elapsed_ms,
            outcome: outcome.into(),
            error: one_line(error),
            locality: locality.into(),
            backup: is_speculative,
            log,
        };
        Some(JournalEntry { attempt: Some(attempt), runner, boot, ..JournalEntry::default() })
    }

    pub(super) fn stop_all(&mut self, ids: Vec<AttemptId>, reason: &str, now: Instant) {
        for id in ids {
            let entry = self.stop(&id, Outcome::Killed, reason, now);
            self.entries.extend(entry);
            self.has_news = true;
        }
    }

    pub(super) fn dequeue(&mut self, reduce: bool, index: u32) {
        self.retries.remove(&(reduce, index));
        match reduce {
            true => drop(self.waiting_reduces.remove(&index)),
            false => self.waiting_maps.remove(index, &self.splits[index as usize].places),
        }
    }

    /// Makes a task wait again, unless it has another attempt running.
    pub(super) fn requeue(&mut self, reduce: bool, index: u32, now: Instant) {
        if self.attempts_of(reduce, index).count() > 0 {
            return;
        }
        self.dequeue(reduce, index);
        self.has_news = true;
        match &self.tasks[usize::from(reduce)][index as usize] {
            // Fail the job one attempt number early, since a speculative attempt may need the last.
            task if task.attempts + 1 >= ATTEMPT_NUMBERS => {
                self.decide(
                    State::Failed,
                    format!("a task was started {} times", task.attempts),
                    now,
                );
            }
            task if !task.failed_on.is_empty() => drop(self.retries.insert((reduce, index))),
            _ if reduce => drop(self.waiting_reduces.insert(index)),
            _ => self.waiting_maps.add(index, &self.splits[index as usize].places),
        }
    }

    fn locality(&self, id: &AttemptId, at: &NodeLocation) -> Locality {
        match self.splits.get(id.task as usize).map(|split| &split.places[..]) {
            _ if id.reduce => Locality::None,
            None | Some([]) => Locality::None,
            Some(places) if places.iter().any(|place| place.host == at.host) => Locality::Node,
            Some(places) if places.iter().any(|place| place.rack == at.rack) => Locality::Rack,
            Some(_) => Locality::Remote,
        }
    }
}

fn one_line(error: &str) -> String {
    error.lines().next().unwrap_or_default().chars().take(ERROR_CHARS_MAX).collect()
}
