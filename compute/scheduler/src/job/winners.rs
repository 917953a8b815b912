//! Which attempt's result counts for each task, as decided by the journal's entries.

use std::time::Instant;

use keelfs_job_protocol::counter::COUNTERS_MAX;
use keelfs_job_protocol::ids::input_fingerprint_term;
use keelfs_job_protocol::wire::{AttemptId, JournalEntry, MapOutputLocation, Outcome, State};

use super::state::Job;
use super::task::Winner;

impl Job {
    /// Adds a new or replayed entry to the journal, and applies it to the attempt's task.
    pub(crate) fn apply_entry(&mut self, entry: JournalEntry, now: Instant) {
        let ended_attempt = entry.attempt.clone().unwrap_or_default();
        let id = ended_attempt.id.clone().unwrap_or_default();
        let (runner, limit) = (entry.runner.clone(), self.tuning.node_failures);
        // In a job that may skip bad records, a failure is put down to a record and not to the
        // node.
        let blames_node =
            !entry.has_bad_record && self.tuning.skip_width[usize::from(id.reduce)] == 0;
        self.entries.push(entry);
        match ended_attempt.outcome() {
            Outcome::Succeeded => {
                self.runner_history.count(&runner, true, limit);
                self.record_winner(&id, now);
            }
            Outcome::Failed => {
                if blames_node {
                    self.runner_history.count(&runner, false, limit);
                }
                self.task(&id).failed_on.insert(runner);
                if self.winning_entry(&id).is_some() {
                    self.revoke(id.reduce, id.task);
                    self.requeue(id.reduce, id.task, now);
                }
                self.counts[usize::from(id.reduce)].failed_attempts += 1;
                self.task(&id).failures += 1;
            }
            Outcome::Killed | Outcome::Running => {}
        }
    }

    /// Makes `id` its task's winner. Its entry must be the last in the journal.
    fn record_winner(&mut self, id: &AttemptId, now: Instant) {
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
            self.inputs = self.inputs.wrapping_add(input_fingerprint_term(id.task, fingerprint));
            self.inputs = self
                .inputs
                .wrapping_sub(before.map_or(0, |old| input_fingerprint_term(id.task, old)));
            self.runner_history.at(&address).outputs.insert(id.task);
            self.outputs.push(MapOutputLocation {
                attempt: Some(id.clone()),
                address,
                fingerprint,
            });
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

    /// Queues again the maps whose output was on `runner`, except those that ran in the runner's
    /// current `boot`. A job without reduces loses nothing, since its maps write to the cluster.
    pub(crate) fn lose_outputs_on(&mut self, runner: &str, boot: Option<u64>, now: Instant) {
        let maps = self
            .runner_history
            .get(runner)
            .filter(|_| self.verdict().is_none() && self.spec.reduces > 0);
        for map in maps.map(|stats| stats.outputs.clone()).unwrap_or_default() {
            let winner = self.tasks[0][map as usize].winner.expect("it has an output");
            if Some(self.entries[winner.entry].boot) != boot {
                self.revoke(false, map);
                self.requeue(false, map, now);
            }
        }
    }

    /// Marks a task's winner as no longer sufficient. The caller queues the task, or replaces the
    /// winner.
    fn revoke(&mut self, reduce: bool, index: u32) {
        let winner = self.tasks[usize::from(reduce)][index as usize].winner.as_mut();
        let Some(winner) = winner.filter(|winner| !winner.revoked) else { return };
        winner.revoked = true;
        self.counts[usize::from(reduce)].succeeded -= 1;
        if !reduce {
            self.runner_history.at(&self.entries[winner.entry].runner).outputs.remove(&index);
            self.maps_done_at = None;
        }
    }

    /// Starts all reduces again, because a map that was run again has produced different output. If
    /// some reduces used the old output and others the new, records could be lost or repeated.
    /// Nothing is published yet, so even finished reduces can start again.
    fn restart_reduces(&mut self, now: Instant) {
        let reduces = self.running.keys().filter(|id| id.reduce).cloned().collect();
        self.stop_all(reduces, "a map has given other output than before", now);
        for index in 0..self.spec.reduces {
            self.revoke(true, index);
            self.requeue(true, index, now);
        }
    }

    /// Notes when all maps are done, and decides that the job has succeeded when its last phase is.
    pub(super) fn check_done(&mut self, now: Instant) {
        let is_done = |kind: usize| self.counts[kind].succeeded as usize == self.tasks[kind].len();
        let (maps, all) = (is_done(0), is_done(usize::from(self.spec.reduces > 0)));
        if maps && self.maps_done_at.is_none() {
            (self.maps_done_at, self.has_news) = (Some(now), true);
        }
        if all {
            self.counts[0].succeeded = self.splits.len() as u32;
            self.decide(State::Succeeded, String::new(), now);
        }
    }

    /// The position of an attempt's journal entry, if the attempt has won and has not been revoked.
    pub(crate) fn winning_entry(&self, id: &AttemptId) -> Option<usize> {
        let winner = self.tasks[usize::from(id.reduce)].get(id.task as usize)?.winner?;
        (winner.number == id.number && !winner.revoked).then_some(winner.entry)
    }

    /// The map outputs that are still valid among `most` from position `from`, and the next
    /// position.
    pub(crate) fn outputs_from(&self, from: u32, most: usize) -> (Vec<MapOutputLocation>, u32) {
        let page = self.outputs.iter().skip(from as usize).take(most);
        let current = |place: &&MapOutputLocation| {
            place.attempt.as_ref().and_then(|id| self.winning_entry(id)).is_some()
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
