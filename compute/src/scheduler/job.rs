//! One job's tasks and attempts, and what follows from each one's end.
//!
//! An attempt's work counts only if it is the first to succeed while the job still lists it as
//! running. That is the grant to commit: no other attempt's files or counters are ever used.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use bytes::Bytes;
use keelfs_proto::wire::Claims;

use super::queue::MapQueue;
use crate::status::Totals;
use crate::task::COUNTERS_MAX;
use crate::tuning::Tuning;
use crate::wire::{
    AttemptId, Count, Ended, OutputPlace, Phase, RunningAttempt, Spec, Split, State,
};

pub(super) struct Job {
    pub(super) id: String,
    pub(super) submitter: Claims,
    pub(super) spec: Spec,
    pub(super) splits: Vec<Split>,
    pub(super) tuning: Tuning,
    pub(super) key: Bytes,
    pub(super) attempts_dir: Bytes,
    /// Set once, when no attempt matters any more.
    pub(super) verdict: Option<(State, String)>,
    pub(super) totals: Totals,
    /// Maps and reduces.
    tasks: [Vec<Task>; 2],
    pub(super) succeeded: [u32; 2],
    failed_attempts: [u32; 2],
    pub(super) running: BTreeMap<AttemptId, Running>,
    pub(super) waiting_maps: MapQueue,
    pub(super) waiting_reduces: BTreeSet<u32>,
    /// Tasks that have failed, and wait. They go first.
    pub(super) retries: BTreeSet<(bool, u32)>,
    /// Since when each runner has had a free slot and no local map.
    pub(super) passed_over: HashMap<String, Instant>,
    /// Each map output that has ever won, in order.
    outputs: Vec<OutputPlace>,
}

#[derive(Clone, Default)]
struct Task {
    attempts: u32,
    failures: u32,
    /// The runners on which it has failed.
    failed_on: BTreeSet<String>,
    winner: Option<Winner>,
}

#[derive(Clone)]
struct Winner {
    number: u32,
    runner: String,
    fingerprint: u64,
    counts: Vec<Count>,
    /// It must be run again. Its counters and files stand until then, as the job may not need that.
    revoked: bool,
}

pub(super) struct Running {
    pub(super) runner: String,
    pub(super) shown: RunningAttempt,
}

impl Job {
    pub(super) fn new(
        id: String,
        submitter: Claims,
        spec: Spec,
        splits: Vec<Split>,
        tuning: Tuning,
    ) -> Job {
        let mut waiting_maps = MapQueue::default();
        (0..).zip(&splits).for_each(|(map, split)| waiting_maps.add(map, &split.places));
        let mut job = Job {
            tasks: [splits.len(), spec.reduces as usize].map(|count| vec![Task::default(); count]),
            waiting_reduces: (0..spec.reduces).collect(),
            waiting_maps,
            id,
            submitter,
            spec,
            splits,
            tuning,
            key: Bytes::new(),
            attempts_dir: Bytes::new(),
            verdict: None,
            totals: Totals::default(),
            succeeded: [0; 2],
            failed_attempts: [0; 2],
            running: BTreeMap::new(),
            retries: BTreeSet::new(),
            passed_over: HashMap::new(),
            outputs: Vec::new(),
        };
        job.check_done();
        job
    }

    pub(super) fn decide(&mut self, state: State, error: String) {
        self.verdict.get_or_insert((state, error));
        self.running.clear();
    }

    /// Takes a task out of whichever queue it is in, and starts an attempt.
    pub(super) fn start(
        &mut self,
        reduce: bool,
        index: u32,
        runner: &str,
        host: &str,
    ) -> AttemptId {
        self.retries.remove(&(reduce, index));
        match reduce {
            true => drop(self.waiting_reduces.remove(&index)),
            false => self.waiting_maps.remove(index, &self.splits[index as usize].places),
        }
        let task = &mut self.tasks[usize::from(reduce)][index as usize];
        let id = AttemptId { job: self.id.clone(), reduce, task: index, number: task.attempts };
        task.attempts += 1;
        let shown =
            RunningAttempt { id: Some(id.clone()), host: host.into(), ..Default::default() };
        self.running.insert(id.clone(), Running { runner: runner.into(), shown });
        id
    }

    /// Takes in an attempt's end. One that is not running, or is told twice, changes nothing.
    pub(super) fn end(&mut self, id: &AttemptId, ended: Ended) {
        let Some(Running { runner, shown }) = self.running.remove(id) else { return };
        if !ended.error.is_empty() {
            let error = format!("{id} on {}: {}", shown.host, ended.error);
            return self.fail(id, runner, error, ended.fatal);
        }
        self.running.retain(|other, _| (other.reduce, other.task) != (id.reduce, id.task));
        self.totals.add(&ended.counts, 1);
        self.succeeded[usize::from(id.reduce)] += 1;
        let Ended { counts, fingerprint, .. } = ended;
        let winner = Winner {
            number: id.number,
            runner: runner.clone(),
            fingerprint,
            counts,
            revoked: false,
        };
        let earlier = self.task(id).winner.replace(winner);
        earlier.as_ref().inspect(|earlier| self.totals.add(&earlier.counts, -1));
        if !id.reduce {
            self.outputs.push(OutputPlace { attempt: Some(id.clone()), address: runner });
            if earlier.is_some_and(|earlier| earlier.fingerprint != fingerprint) {
                self.restart_reduces();
            }
        }
        if self.totals.len() > COUNTERS_MAX {
            self.decide(State::Failed, format!("a job has at most {COUNTERS_MAX} counters"));
        }
        self.check_done();
    }

    /// An attempt is gone through no fault of its own.
    pub(super) fn forget(&mut self, id: &AttemptId) {
        if self.running.remove(id).is_some() {
            self.requeue(id.reduce, id.task);
        }
    }

    /// A reduce cannot get a map's output, which counts as that map's failure.
    pub(super) fn lose_output(&mut self, id: &AttemptId, cause: &str) {
        if self.verdict.is_none() && !id.reduce && self.has_won(id) {
            let runner = self.revoke(false, id.task).expect("it has won");
            self.fail(id, runner, format!("{id}: {cause}"), false);
        }
    }

    /// Runs again the maps whose output was on a runner that is gone.
    pub(super) fn lose_runner(&mut self, runner: &str) {
        if self.verdict.is_none() && self.spec.reduces > 0 {
            for map in 0..self.splits.len() as u32 {
                let winner = &self.tasks[0][map as usize].winner;
                if winner.as_ref().is_some_and(|won| won.runner == runner)
                    && self.revoke(false, map).is_some()
                {
                    self.requeue(false, map);
                }
            }
        }
    }

    /// The outputs from number `from` on that still count, and the next number.
    pub(super) fn outputs_from(&self, from: u32, most: usize) -> (Vec<OutputPlace>, u32) {
        let page = self.outputs.iter().skip(from as usize).take(most);
        let current =
            |place: &&OutputPlace| place.attempt.as_ref().is_some_and(|id| self.has_won(id));
        (page.clone().filter(current).cloned().collect(), from + page.len() as u32)
    }

    /// The attempts whose files make the output.
    pub(super) fn winners(&self) -> Vec<AttemptId> {
        let of_kind = |reduce: bool| {
            (0..).zip(&self.tasks[usize::from(reduce)]).filter_map(move |(index, task)| {
                let number = task.winner.as_ref()?.number;
                Some(AttemptId { job: self.id.clone(), reduce, task: index, number })
            })
        };
        of_kind(false).chain(of_kind(true)).collect()
    }

    pub(super) fn failed_on(&self, reduce: bool, index: u32) -> &BTreeSet<String> {
        &self.tasks[usize::from(reduce)][index as usize].failed_on
    }

    pub(super) fn phase(&self, reduce: bool) -> Phase {
        let kind = usize::from(reduce);
        let (total, succeeded) = (self.tasks[kind].len() as u32, self.succeeded[kind]);
        let running = self.running.iter().filter(|(id, _)| id.reduce == reduce);
        // An attempt that has read all its input is not done yet.
        let under_way: f32 =
            running.clone().map(|(_, running)| running.shown.progress.min(0.95)).sum();
        Phase {
            total,
            running: running.count() as u32,
            succeeded,
            failed_attempts: self.failed_attempts[kind],
            progress: if total == 0 { 1.0 } else { (succeeded as f32 + under_way) / total as f32 },
        }
    }

    fn task(&mut self, id: &AttemptId) -> &mut Task {
        &mut self.tasks[usize::from(id.reduce)][id.task as usize]
    }

    fn has_won(&self, id: &AttemptId) -> bool {
        let task = self.tasks[usize::from(id.reduce)].get(id.task as usize);
        task.and_then(|task| task.winner.as_ref())
            .is_some_and(|won| won.number == id.number && !won.revoked)
    }

    fn fail(&mut self, id: &AttemptId, runner: String, error: String, fatal: bool) {
        self.failed_attempts[usize::from(id.reduce)] += 1;
        self.task(id).failures += 1;
        self.task(id).failed_on.insert(runner);
        let failures = self.task(id).failures;
        match failures {
            _ if fatal => self.decide(State::Failed, error),
            1 if self.tuning.attempts[usize::from(id.reduce)] == 1 => {
                self.decide(State::Failed, error)
            }
            count if count >= self.tuning.attempts[usize::from(id.reduce)] => {
                self.decide(State::Failed, format!("a task failed {count} times; last, {error}"));
            }
            _ => drop(self.retries.insert((id.reduce, id.task))),
        }
    }

    fn requeue(&mut self, reduce: bool, index: u32) {
        match reduce {
            true => drop(self.waiting_reduces.insert(index)),
            false => self.waiting_maps.add(index, &self.splits[index as usize].places),
        }
    }

    /// Returns the winner's runner, if the task was done.
    fn revoke(&mut self, reduce: bool, index: u32) -> Option<String> {
        let winner = self.tasks[usize::from(reduce)][index as usize].winner.as_mut();
        let winner = winner.filter(|winner| !winner.revoked)?;
        winner.revoked = true;
        self.succeeded[usize::from(reduce)] -= 1;
        Some(winner.runner.clone())
    }

    /// A map has given other bytes than last time, so reduces that mixed the two would lose or repeat
    /// records. Nothing is published yet, so even those that are done can start again.
    fn restart_reduces(&mut self) {
        self.running.retain(|id, _| !id.reduce);
        self.retries.retain(|(reduce, _)| !reduce);
        for index in 0..self.spec.reduces {
            self.revoke(true, index);
            self.requeue(true, index);
        }
    }

    fn check_done(&mut self) {
        let last = usize::from(self.spec.reduces > 0);
        if self.succeeded[last] as usize == self.tasks[last].len() {
            self.succeeded[0] = self.splits.len() as u32;
            self.decide(State::Succeeded, String::new());
        }
    }
}
