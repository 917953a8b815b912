//! One job's tasks and attempts, and what follows from each one's end.
//!
//! An attempt's work counts only if it is the first to succeed while the job still lists it as
//! running. No other attempt's files or counters are ever used. Each end is an entry of the job's
//! journal, and the entries alone decide who has won, so a new leader can replay them.

pub(crate) mod assignment;
mod deadlines;
pub(crate) mod record;
mod runner_history;
mod speculation;
mod waiting_maps;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelfs_job_protocol::counter::COUNTERS_MAX;
use keelfs_job_protocol::ids::input_share;
use keelfs_job_protocol::status::{Priority, Totals};
use keelfs_job_protocol::tuning::Tuning;
use keelfs_job_protocol::wire::{
    AttemptId, Ended, JobRecord, JournalEntry, Locality, LogReceipt, Outcome, OutputPlace,
    PastAttempt, Place, RunningAttempt, Spec, Split, State, Suspect,
};
use keelfs_proto::wire::Claims;
use runner_history::{RunnerHistory, Times};
use speculation::Laggards;
use waiting_maps::WaitingMaps;

use crate::runners::Runner;
use crate::step_count::look;

/// Each incarnation has so many numbers for a task's attempts, so none is used twice.
pub(crate) const NUMBERS: u32 = 1000;
/// A map gets so many attempts if its outputs are lost, however few its job allows.
const LOSSES_MIN: u32 = 4;
const ERROR_CHARS_MAX: usize = 600;
/// The history keeps the last lines of so many logs that may not have been saved. Attempts that have
/// succeeded get no more than half.
const LOG_ENDS_MAX: u32 = 200;

pub(crate) struct Job {
    pub(crate) id: String,
    pub(crate) submitter: Claims,
    pub(crate) spec: Spec,
    pub(crate) splits: Vec<Split>,
    pub(crate) tuning: Tuning,
    pub(crate) priority: Priority,
    pub(crate) key: Bytes,
    pub(crate) attempts_dir: Bytes,
    /// `None` while a resumed job waits for them.
    pub(crate) credentials: Option<BTreeMap<String, Bytes>>,
    pub(crate) submitted_ms: u64,
    /// When this scheduler got it, also in milliseconds since 1970.
    pub(crate) since: (Instant, u64),
    /// How often it has been resumed.
    pub(crate) incarnation: u32,
    /// The release that a built-in job's tasks run under, since they must understand each other.
    pub(crate) version: String,
    /// Set once, when no attempt matters any more.
    pub(crate) verdict: Option<(State, String)>,
    /// The verdict is stored, so no later leader needs what the runners have.
    pub(crate) is_settled: bool,
    pub(crate) totals: Totals,

    /// Here and below, maps and reduces.
    pub(crate) tasks: [Vec<Task>; 2],
    pub(crate) counts: [Counts; 2],
    pub(crate) running: BTreeMap<AttemptId, Running>,
    pub(crate) waiting_maps: WaitingMaps,
    pub(crate) waiting_reduces: BTreeSet<u32>,
    /// Tasks that have failed, and wait. They go first.
    pub(crate) retries: BTreeSet<(bool, u32)>,
    pub(crate) visits: RunnerHistory,
    /// The tasks that are worth a backup.
    pub(crate) laggards: Laggards,
    /// Since when all maps have been done.
    pub(crate) ripe: Option<Instant>,
    /// Since when a map has waited for memory, with none running.
    pub(crate) starved: Option<Instant>,
    /// When a task last ran or could have.
    pub(crate) staffed: Instant,
    /// Whether idle runners may have something to do that they had not. The board resets it.
    pub(crate) has_news: bool,

    pub(crate) entries: Vec<JournalEntry>,
    /// How many of them are stored.
    pub(crate) recorded: usize,
    /// Each map output that has ever won, in order.
    outputs: Vec<OutputPlace>,
    /// The fingerprint of a reduce that has read the winners' outputs.
    inputs: u64,
    /// The runners with output from an earlier incarnation, until they are heard from.
    pub(crate) unconfirmed: BTreeSet<String>,
    /// The attempts of earlier incarnations that are accounted for.
    pub(crate) inherited: BTreeSet<AttemptId>,
    /// Those that are known to have started, and that no runner has reported since.
    pub(crate) missing: BTreeMap<AttemptId, PastAttempt>,
    pub(crate) has_credentials: bool,
    log_ends: u32,
}

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) succeeded: u32,
    pub(crate) failed_attempts: u32,
    pub(crate) running: u32,
    /// Ever started, and running.
    pub(crate) backups: u32,
    pub(crate) running_backups: u32,
    pub(crate) times: Times,
}

#[derive(Clone, Default)]
pub(crate) struct Task {
    attempts: u32,
    pub(crate) failures: u32,
    /// The runners on which it has failed.
    pub(crate) failed_on: BTreeSet<String>,
    /// What the search after its last failure found.
    pub(crate) suspect: Option<Suspect>,
    winner: Option<Winner>,
}

#[derive(Clone, Copy)]
struct Winner {
    number: u32,
    entry: usize,
    /// It must be run again. Its counters and files stand until then, as the job may not need that.
    revoked: bool,
}

pub(crate) struct Running {
    pub(crate) runner: String,
    boot: u64,
    pub(crate) shown: RunningAttempt,
    pub(crate) started: Instant,
    /// When its progress last rose, and when it last did anything.
    pub(crate) advanced: Instant,
    pub(crate) active: Instant,
    locality: Locality,
    backup: bool,
    /// Its start is on a stored page.
    pub(crate) is_recorded: bool,
    /// From its runner's report of its end.
    log: Option<LogReceipt>,
}

impl Job {
    pub(crate) fn new(record: JobRecord, tuning: Tuning, since: (Instant, u64)) -> Job {
        let JobRecord {
            id, user, groups, admin, submitted_ms, splits, token, token_expires, ..
        } = record;
        let (spec, mut waiting_maps) = (record.spec.unwrap_or_default(), WaitingMaps::default());
        (0..).zip(&splits).for_each(|(map, split)| waiting_maps.add(map, &split.places));
        let mut job = Job {
            tasks: [splits.len(), spec.reduces as usize].map(|count| vec![Task::default(); count]),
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
            verdict: None,
            is_settled: false,
            totals: Totals::default(),
            counts: Default::default(),
            running: BTreeMap::new(),
            retries: BTreeSet::new(),
            visits: RunnerHistory::default(),
            laggards: Laggards::default(),
            ripe: None,
            starved: None,
            staffed: since.0,
            has_news: true,
            entries: Vec::new(),
            recorded: 0,
            outputs: Vec::new(),
            inputs: 0,
            unconfirmed: BTreeSet::new(),
            inherited: BTreeSet::new(),
            missing: BTreeMap::new(),
            has_credentials: record.has_credentials,
            log_ends: 0,
        };
        job.check_done(since.0);
        job
    }

    pub(crate) fn decide(&mut self, state: State, error: String, now: Instant) {
        if self.verdict.is_none() {
            (self.verdict, self.has_news) = (Some((state, error)), true);
            self.stop_all(self.running.keys().cloned().collect(), "the job has ended", now);
        }
    }

    /// Starts an attempt. It is a backup if the task has one running.
    pub(crate) fn start(
        &mut self,
        reduce: bool,
        index: u32,
        runner: &Runner,
        now: Instant,
    ) -> AttemptId {
        let task = &mut self.tasks[usize::from(reduce)][index as usize];
        let number = self.incarnation * NUMBERS + task.attempts;
        task.attempts += 1;
        let id = AttemptId { job: self.id.clone(), reduce, task: index, number };
        self.run(&id, runner, now, now);
        id
    }

    /// Takes in an attempt that an earlier leader launched, if its task still needs one.
    pub(crate) fn adopt(&mut self, id: &AttemptId, runner: &Runner, age: Duration, now: Instant) {
        let is_needed = |task: &Task| task.winner.is_none_or(|winner| winner.revoked);
        if !self.has_heard_of(id)
            && self.inherited.insert(id.clone())
            && self.verdict.is_none()
            && self.tasks[usize::from(id.reduce)].get(id.task as usize).is_some_and(is_needed)
        {
            self.run(id, runner, now.checked_sub(age).unwrap_or(now), now);
        }
    }

    fn run(&mut self, id: &AttemptId, runner: &Runner, started: Instant, now: Instant) {
        let (kind, backup) =
            (usize::from(id.reduce), self.attempts_of(id.reduce, id.task).count() > 0);
        self.dequeue(id.reduce, id.task);
        if self.spec.program.is_none() && self.version.is_empty() {
            self.version.clone_from(&runner.machine.version);
        }
        let (host, counts) = (runner.place.host.clone(), &mut self.counts[kind]);
        counts.running += 1;
        counts.backups += u32::from(backup);
        counts.running_backups += u32::from(backup);
        let visit = self.visits.at(&runner.address);
        visit.running[kind] += 1;
        visit.host.clone_from(&host);
        let running = Running {
            runner: runner.address.clone(),
            boot: runner.boot,
            shown: RunningAttempt { id: Some(id.clone()), host, ..Default::default() },
            started,
            advanced: now,
            active: now,
            locality: self.locality(id, &runner.place),
            backup,
            is_recorded: false,
            log: None,
        };
        self.missing.remove(id);
        self.running.insert(id.clone(), running);
    }

    pub(crate) fn note_progress(&mut self, id: &AttemptId, shown: &RunningAttempt, now: Instant) {
        let Some(running) = self.running.get_mut(id) else { return };
        if shown.progress > running.shown.progress {
            running.advanced = now;
        }
        if shown.activity != running.shown.activity {
            running.active = now;
        }
        let host = std::mem::take(&mut running.shown.host);
        running.shown = RunningAttempt { host, ..shown.clone() };
    }

    /// Takes in an attempt's end. One that is not running, or is told twice, changes nothing.
    pub(crate) fn end(&mut self, id: &AttemptId, ended: &Ended, now: Instant) {
        let Some(running) = self.running.get_mut(id) else { return };
        running.log.clone_from(&ended.log);
        if !ended.error.is_empty() {
            self.task(id).suspect = ended.suspect;
            return self.fail(id, &ended.placed_error(), ended.fatal, now);
        } else if id.reduce && ![0, self.inputs].contains(&ended.fingerprint) {
            return self.forget(id, "it read an output that has since been made again", now);
        }
        let started = self.working_since(id, &self.running[id]);
        let entry = self.stop(id, Outcome::Succeeded, "", now).expect("it is running");
        let (took, bytes) = (now - started, self.bytes_of(id.reduce, id.task));
        self.counts[usize::from(id.reduce)].times.add(took, bytes);
        if !id.reduce {
            self.visits.at(&entry.runner).times.add(took, bytes);
        }
        let (fingerprint, counts) = (ended.fingerprint, ended.counts.clone());

        let losers: Vec<_> =
            self.attempts_of(id.reduce, id.task).map(|(id, _)| id.clone()).collect();
        for loser in losers.iter().filter(|loser| !loser.reduce && loser.number < id.number) {
            let Running { runner, started, .. } = &self.running[loser];
            self.visits.at(runner).times.add(now - *started, bytes);
        }
        self.stop_all(losers, "another attempt has won", now);
        self.enter(JournalEntry { fingerprint, counts, ..entry }, now);
    }

    /// An attempt is gone through no fault of its own.
    pub(crate) fn forget(&mut self, id: &AttemptId, reason: &str, now: Instant) {
        if let Some(entry) = self.stop(id, Outcome::Killed, reason, now) {
            self.enter(entry, now);
            self.requeue(id.reduce, id.task, now);
        }
    }

    fn fail(&mut self, id: &AttemptId, error: &str, fatal: bool, now: Instant) {
        if let Some(mut entry) = self.stop(id, Outcome::Failed, error, now) {
            entry.has_bad_record = self
                .task(id)
                .suspect
                .is_some_and(|found| found.is_confirmed && found.span().start > 0);
            let host = entry.attempt.as_ref().map_or("", |past| &past.host);
            let error = format!("{id} on {host}: {error}");
            let limit = if fatal { 1 } else { self.tuning.attempts[usize::from(id.reduce)] };
            self.blame(id, entry, error, limit, now);
        }
    }

    /// A reduce cannot get a map's output, which counts as that map's failure.
    pub(crate) fn lose_output(&mut self, id: &AttemptId, cause: &str, now: Instant) {
        if let Some(winner) = self.standing(id).filter(|_| self.verdict.is_none() && !id.reduce) {
            let JournalEntry { attempt, runner, .. } = self.entries[winner].clone();
            let (outcome, error) = (Outcome::Failed.into(), one_line(cause));
            let attempt = attempt.map(|past| PastAttempt { outcome, error, ..past });
            let entry = JournalEntry { attempt, runner, ..JournalEntry::default() };
            self.blame(
                id,
                entry,
                format!("{id}: {cause}"),
                self.tuning.attempts[0].max(LOSSES_MIN),
                now,
            );
        }
    }

    /// Runs again the maps whose output was on a runner, unless that is of `boot`. The files of a
    /// job without reduces are in the cluster, and so are not lost.
    pub(crate) fn lose_outputs_on(&mut self, runner: &str, boot: Option<u64>, now: Instant) {
        let maps =
            self.visits.get(runner).filter(|_| self.verdict.is_none() && self.spec.reduces > 0);
        for map in maps.map(|visit| visit.outputs.clone()).unwrap_or_default() {
            let winner = self.tasks[0][map as usize].winner.expect("it has an output");
            if Some(self.entries[winner.entry].boot) != boot {
                self.revoke(false, map);
                self.requeue(false, map, now);
            }
        }
    }

    /// Adds an entry to the journal, whether it is new or replayed.
    pub(crate) fn enter(&mut self, entry: JournalEntry, now: Instant) {
        let past = entry.attempt.clone().unwrap_or_default();
        let id = past.id.clone().unwrap_or_default();
        let (runner, limit) = (entry.runner.clone(), self.tuning.node_failures);
        // A job that may skip records suspects those.
        let blames_node =
            !entry.has_bad_record && self.tuning.skip_width[usize::from(id.reduce)] == 0;
        self.entries.push(entry);
        match past.outcome() {
            Outcome::Succeeded => {
                self.visits.count(&runner, true, limit);
                self.crown(&id, now);
            }
            Outcome::Failed => {
                if blames_node {
                    self.visits.count(&runner, false, limit);
                }
                self.task(&id).failed_on.insert(runner);
                if self.standing(&id).is_some() {
                    self.revoke(id.reduce, id.task);
                    self.requeue(id.reduce, id.task, now);
                }
                self.counts[usize::from(id.reduce)].failed_attempts += 1;
                self.task(&id).failures += 1;
            }
            Outcome::Killed | Outcome::Running => {}
        }
    }

    /// The last entry is a winner's.
    fn crown(&mut self, id: &AttemptId, now: Instant) {
        let (kind, at, was_time) =
            (usize::from(id.reduce), self.entries.len() - 1, self.is_time_to_reduce());
        self.revoke(id.reduce, id.task);
        self.dequeue(id.reduce, id.task);
        let earlier =
            self.task(id).winner.replace(Winner { number: id.number, entry: at, revoked: false });
        let (entry, earlier) =
            (&self.entries[at], earlier.map(|winner| &self.entries[winner.entry]));
        self.counts[kind].succeeded += 1;
        self.totals.add(&entry.counts, 1);
        earlier.inspect(|earlier| self.totals.add(&earlier.counts, -1));
        if !id.reduce {
            let (address, fingerprint) = (entry.runner.clone(), entry.fingerprint);
            let before = earlier.map(|earlier| earlier.fingerprint);
            self.inputs = self.inputs.wrapping_add(input_share(id.task, fingerprint));
            self.inputs =
                self.inputs.wrapping_sub(before.map_or(0, |old| input_share(id.task, old)));
            self.visits.at(&address).outputs.insert(id.task);
            self.outputs.push(OutputPlace { attempt: Some(id.clone()), address, fingerprint });
            if before.is_some_and(|before| before != fingerprint) {
                self.restart_reduces(now);
            }
            self.has_news |= !was_time && self.is_time_to_reduce();
        }
        if self.totals.counter_count() > COUNTERS_MAX {
            self.decide(State::Failed, format!("a job has at most {COUNTERS_MAX} counters"), now);
        }
        self.check_done(now);
    }

    fn blame(
        &mut self,
        id: &AttemptId,
        entry: JournalEntry,
        error: String,
        limit: u32,
        now: Instant,
    ) {
        self.enter(entry, now);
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

    /// Takes an attempt off the running ones, and returns its entry.
    fn stop(
        &mut self,
        id: &AttemptId,
        outcome: Outcome,
        error: &str,
        now: Instant,
    ) -> Option<JournalEntry> {
        let Running { runner, boot, shown, started, locality, backup, log, .. } =
            self.running.remove(id)?;
        let mut log = log.or_else(|| shown.log_receipt());
        if let Some(log) = log.as_mut().filter(|log| !log.end.is_empty()) {
            match self.log_ends < LOG_ENDS_MAX >> u32::from(outcome == Outcome::Succeeded) {
                // A copy, since the bytes are part of a whole heartbeat.
                true => (log.end, self.log_ends) = (log.end.to_vec().into(), self.log_ends + 1),
                false => log.end = Bytes::new(),
            }
        }
        let (kind, elapsed_ms) = (usize::from(id.reduce), (now - started).as_millis() as u64);
        self.has_news |= self.counts[kind].running == self.tuning.running_max[kind];
        self.counts[kind].running -= 1;
        self.counts[kind].running_backups -= u32::from(backup);
        self.visits.at(&runner).running[kind] -= 1;
        let attempt = PastAttempt {
            id: shown.id,
            host: shown.host,
            started_ms: self.unix_ms(now).saturating_sub(elapsed_ms),
            elapsed_ms,
            outcome: outcome.into(),
            error: one_line(error),
            locality: locality.into(),
            backup,
            log,
        };
        Some(JournalEntry { attempt: Some(attempt), runner, boot, ..JournalEntry::default() })
    }

    /// As if they ended now.
    pub(crate) fn running_attempts(&self, now: Instant) -> impl Iterator<Item = PastAttempt> {
        self.running.iter().map(move |(id, running)| PastAttempt {
            id: Some(id.clone()),
            host: running.shown.host.clone(),
            started_ms: self.unix_ms(running.started),
            elapsed_ms: now.saturating_duration_since(running.started).as_millis() as u64,
            outcome: Outcome::Running.into(),
            error: String::new(),
            locality: running.locality.into(),
            backup: running.backup,
            log: running.shown.log_bytes.map(|bytes| LogReceipt { bytes, ..LogReceipt::default() }),
        })
    }

    fn stop_all(&mut self, ids: Vec<AttemptId>, reason: &str, now: Instant) {
        for id in ids {
            let entry = self.stop(&id, Outcome::Killed, reason, now);
            self.entries.extend(entry);
            self.has_news = true;
        }
    }

    fn dequeue(&mut self, reduce: bool, index: u32) {
        self.retries.remove(&(reduce, index));
        match reduce {
            true => drop(self.waiting_reduces.remove(&index)),
            false => self.waiting_maps.remove(index, &self.splits[index as usize].places),
        }
    }

    /// Makes a task wait again, unless it has another attempt running.
    fn requeue(&mut self, reduce: bool, index: u32, now: Instant) {
        if self.attempts_of(reduce, index).count() > 0 {
            return;
        }
        self.dequeue(reduce, index);
        self.has_news = true;
        match &self.tasks[usize::from(reduce)][index as usize] {
            // One number is left for a backup.
            task if task.attempts + 1 >= NUMBERS => {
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

    fn revoke(&mut self, reduce: bool, index: u32) {
        let winner = self.tasks[usize::from(reduce)][index as usize].winner.as_mut();
        let Some(winner) = winner.filter(|winner| !winner.revoked) else { return };
        winner.revoked = true;
        self.counts[usize::from(reduce)].succeeded -= 1;
        if !reduce {
            self.visits.at(&self.entries[winner.entry].runner).outputs.remove(&index);
            self.ripe = None;
        }
    }

    /// A map has given other bytes than last time, so reduces that mixed the two would lose or repeat
    /// records. Nothing is published yet, so even those that are done can start again.
    fn restart_reduces(&mut self, now: Instant) {
        let reduces = self.running.keys().filter(|id| id.reduce).cloned().collect();
        self.stop_all(reduces, "a map has given other output than before", now);
        for index in 0..self.spec.reduces {
            self.revoke(true, index);
            self.requeue(true, index, now);
        }
    }

    fn check_done(&mut self, now: Instant) {
        let is_done = |kind: usize| self.counts[kind].succeeded as usize == self.tasks[kind].len();
        let (maps, all) = (is_done(0), is_done(usize::from(self.spec.reduces > 0)));
        if maps && self.ripe.is_none() {
            (self.ripe, self.has_news) = (Some(now), true);
        }
        if all {
            self.counts[0].succeeded = self.splits.len() as u32;
            self.decide(State::Succeeded, String::new(), now);
        }
    }

    fn task(&mut self, id: &AttemptId) -> &mut Task {
        &mut self.tasks[usize::from(id.reduce)][id.task as usize]
    }

    fn locality(&self, id: &AttemptId, at: &Place) -> Locality {
        match self.splits.get(id.task as usize).map(|split| &split.places[..]) {
            _ if id.reduce => Locality::None,
            None | Some([]) => Locality::None,
            Some(places) if places.iter().any(|place| place.host == at.host) => Locality::Node,
            Some(places) if places.iter().any(|place| place.rack == at.rack) => Locality::Rack,
            Some(_) => Locality::Remote,
        }
    }
}

/// Questions, which change nothing.
impl Job {
    pub(crate) fn unix_ms(&self, now: Instant) -> u64 {
        // An attempt that was adopted started before `since`.
        let (after, before) = (now - self.since.0, self.since.0 - now);
        (self.since.1 + after.as_millis() as u64).saturating_sub(before.as_millis() as u64)
    }

    pub(crate) fn is_time_to_reduce(&self) -> bool {
        f64::from(self.counts[0].succeeded) >= self.tuning.slow_start * self.splits.len() as f64
    }

    /// A reduce's wait for the maps says nothing of its speed.
    pub(crate) fn working_since(&self, id: &AttemptId, running: &Running) -> Instant {
        self.ripe.filter(|_| id.reduce).map_or(running.started, |ripe| ripe.max(running.started))
    }

    pub(crate) fn bytes_of(&self, reduce: bool, index: u32) -> u64 {
        let pieces = self.splits.get(index as usize).filter(|_| !reduce).map(|split| &split.pieces);
        pieces.into_iter().flatten().map(|piece| piece.end.saturating_sub(piece.start)).sum()
    }

    /// Those that are running.
    pub(crate) fn attempts_of(
        &self,
        reduce: bool,
        task: u32,
    ) -> impl Iterator<Item = (&AttemptId, &Running)> {
        let bound = |number| AttemptId { job: self.id.clone(), reduce, task, number };
        self.running.range(bound(0)..=bound(u32::MAX)).inspect(|_| look())
    }

    /// The entry of an attempt that has won, and need not be run again.
    pub(crate) fn standing(&self, id: &AttemptId) -> Option<usize> {
        let winner = self.tasks[usize::from(id.reduce)].get(id.task as usize)?.winner?;
        (winner.number == id.number && !winner.revoked).then_some(winner.entry)
    }

    pub(crate) fn has_heard_of(&self, id: &AttemptId) -> bool {
        id.number / NUMBERS >= self.incarnation || self.inherited.contains(id)
    }

    pub(crate) fn has_numbers_left(&self, reduce: bool, index: u32) -> bool {
        self.tasks[usize::from(reduce)][index as usize].attempts < NUMBERS
    }

    /// The outputs from number `from` on that still count, and the next number.
    pub(crate) fn outputs_from(&self, from: u32, most: usize) -> (Vec<OutputPlace>, u32) {
        let page = self.outputs.iter().skip(from as usize).take(most);
        let current = |place: &&OutputPlace| {
            place.attempt.as_ref().and_then(|id| self.standing(id)).is_some()
        };
        (page.clone().filter(current).cloned().collect(), from + page.len() as u32)
    }

    /// The attempts whose files make the output.
    pub(crate) fn winners(&self) -> Vec<AttemptId> {
        let of_kind = |reduce: bool| {
            (0..).zip(&self.tasks[usize::from(reduce)]).filter_map(move |(index, task)| {
                let number = task.winner.as_ref()?.number;
                Some(AttemptId { job: self.id.clone(), reduce, task: index, number })
            })
        };
        of_kind(false).chain(of_kind(true)).collect()
    }
}

fn one_line(error: &str) -> String {
    error.lines().next().unwrap_or_default().chars().take(ERROR_CHARS_MAX).collect()
}
