//! Every job and runner. It has no clock and does no I/O: heartbeats go in, and orders come out.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::choose::Offer;
use super::job::Job;
use crate::properties::key;
use crate::wire::{AttemptId, Beat, JobStatus, Launch, Orders, Place, State};

const RETIRED_MAX: usize = 1000;
const ATTEMPTS_SHOWN_MAX: usize = 100;

pub(super) struct Board {
    runner_timeout: Duration,
    /// First come, first served.
    jobs: Vec<Entry>,
    /// The last jobs that have ended, oldest first.
    retired: VecDeque<JobStatus>,
    /// By address.
    runners: BTreeMap<String, Runner>,
    /// How many runners each host has.
    hosts: HashMap<String, usize>,
    /// When there last was a runner, or else no job.
    staffed: Instant,
}

struct Entry {
    job: Job,
    submitted: (Instant, u64),
}

struct Runner {
    place: Place,
    boot: u64,
    sequence: u64,
    heard: Instant,
    /// Launched, and not known to have ended.
    attempts: BTreeSet<AttemptId>,
}

impl Board {
    pub(super) fn new(runner_timeout: Duration, now: Instant) -> Board {
        let (jobs, retired, runners, hosts) = Default::default();
        Board { runner_timeout, jobs, retired, runners, hosts, staffed: now }
    }

    pub(super) fn add(&mut self, job: Job, now: Instant, unix_ms: u64) {
        self.jobs.push(Entry { job, submitted: (now, unix_ms) });
    }

    pub(super) fn job(&mut self, id: &str) -> Option<&mut Job> {
        self.jobs.iter_mut().map(|entry| &mut entry.job).find(|job| job.id == id)
    }

    pub(super) fn active_jobs(&self) -> usize {
        self.jobs.len()
    }

    /// Ends a job whose output has been published or removed.
    pub(super) fn retire(&mut self, id: &str, state: State, error: String, now: Instant) {
        if let Some(at) = self.jobs.iter().position(|entry| entry.job.id == id) {
            let status = self.jobs.remove(at).status(true, now);
            self.retired.push_back(JobStatus { state: state.into(), error, ..status });
            self.retired.drain(..self.retired.len().saturating_sub(RETIRED_MAX));
        }
    }

    pub(super) fn status(&self, id: &str, now: Instant) -> Option<JobStatus> {
        let active = self.jobs.iter().find(|entry| entry.job.id == id);
        let retired = || self.retired.iter().rfind(|status| status.id == id).cloned();
        active.map(|entry| entry.status(true, now)).or_else(retired)
    }

    pub(super) fn list(&self, now: Instant) -> Vec<JobStatus> {
        let brief = |status: &JobStatus| JobStatus { counts: Vec::new(), ..status.clone() };
        let active = self.jobs.iter().map(|entry| entry.status(false, now));
        let mut all: Vec<_> = self.retired.iter().map(brief).chain(active).collect();
        all.sort_by_key(|status| status.submitted_ms);
        all
    }

    pub(super) fn place_of(&self, beat: &Beat) -> Option<Place> {
        let runner = self.runners.get(&beat.address).filter(|runner| runner.boot == beat.boot);
        runner.map(|runner| runner.place.clone())
    }

    /// Takes in what a runner has. Returns whether there may now be orders for others.
    pub(super) fn take_beat(&mut self, beat: &Beat, place: Place, now: Instant) -> bool {
        let is_new = self.place_of(beat).is_none();
        if is_new {
            self.drop_runner(&beat.address);
            *self.hosts.entry(place.host.clone()).or_default() += 1;
            let runner = Runner {
                place,
                boot: beat.boot,
                sequence: 0,
                heard: now,
                attempts: <_>::default(),
            };
            self.runners.insert(beat.address.clone(), runner);
        }
        let runner = self.runners.get_mut(&beat.address).expect("it was just added");
        if beat.sequence <= runner.sequence {
            return false;
        }
        (runner.sequence, runner.heard) = (beat.sequence, now);
        let running = beat.running.iter().filter_map(|attempt| attempt.id.clone()).collect();
        let gone = &std::mem::take(&mut runner.attempts) - &running;
        runner.attempts = running;

        for shown in &beat.running {
            let id = shown.id.clone().unwrap_or_default();
            if let Some(running) = self.job(&id.job).and_then(|job| job.running.get_mut(&id)) {
                let host = std::mem::take(&mut running.shown.host);
                running.shown = crate::wire::RunningAttempt { host, ..shown.clone() };
            }
        }
        for id in &gone {
            let ended = beat.ended.iter().find(|ended| ended.id.as_ref() == Some(id));
            match (self.job(&id.job), ended) {
                (Some(job), Some(ended)) => job.end(id, ended.clone()),
                // The reply that launched it was lost.
                (Some(job), None) => job.forget(id),
                (None, _) => {}
            }
        }
        is_new || !gone.is_empty()
    }

    /// What the runner of `beat` should do now. `None` if it has called again since.
    pub(super) fn orders(&mut self, beat: &Beat, now: Instant) -> Option<Orders> {
        let is_current =
            |runner: &&Runner| (runner.boot, runner.sequence) == (beat.boot, beat.sequence);
        let runner = self.runners.get(&beat.address).filter(is_current)?;
        let job = |id: &str| self.jobs.iter().map(|entry| &entry.job).find(|job| job.id == id);
        let is_unwanted =
            |id: &&AttemptId| job(&id.job).is_none_or(|job| !job.running.contains_key(id));
        let is_over = |id: &&String| job(id).is_none_or(|job| job.verdict.is_some());
        let mut orders = Orders {
            kills: runner.attempts.iter().filter(is_unwanted).cloned().collect(),
            releases: beat.jobs.iter().filter(is_over).cloned().collect(),
            launches: Vec::new(),
        };

        let has_runner = |host: &str| self.hosts.get(host).is_some_and(|count| *count > 0);
        let is_runner = &|address: &str| self.runners.contains_key(address);
        let (place, runners) = (&runner.place, self.runners.len());
        let offer = Offer {
            runner: &beat.address,
            place,
            runners,
            is_runner,
            has_runner: &has_runner,
            now,
        };
        for (reduce, mut free) in [(false, beat.free_map_slots), (true, beat.free_reduce_slots)] {
            for Entry { job, .. } in &mut self.jobs {
                while free > 0
                    && let Some(index) = job.choose(reduce, &offer)
                {
                    free -= 1;
                    orders.launches.push(Launch {
                        id: Some(job.start(reduce, index, &beat.address, &place.host)),
                        spec: Some(job.spec.clone()),
                        split: (!reduce).then(|| job.splits[index as usize].clone()),
                        user: job.submitter.user.clone(),
                        token: String::new(),
                        job_key: job.key.clone(),
                        place: Some(place.clone()),
                        attempts_dir: job.attempts_dir.clone(),
                    });
                }
            }
        }
        let launched = orders.launches.iter().filter_map(|launch| launch.id.clone());
        self.runners.get_mut(&beat.address)?.attempts.extend(launched);
        Some(orders)
    }

    /// Gives up on silent runners, and on jobs that have none. Returns whether it did.
    pub(super) fn expire(&mut self, now: Instant) -> bool {
        let silent =
            self.runners.iter().filter(|(_, runner)| runner.heard + self.runner_timeout < now);
        let silent: Vec<_> = silent.map(|(address, _)| address.clone()).collect();
        silent.iter().for_each(|address| self.drop_runner(address));
        if !self.runners.is_empty() || self.jobs.is_empty() {
            self.staffed = now;
        } else if self.staffed + self.runner_timeout < now {
            self.fail_all("no DataNode is there to run tasks");
            return true;
        }
        !silent.is_empty()
    }

    pub(super) fn fail_all(&mut self, reason: &str) {
        self.jobs.iter_mut().for_each(|entry| entry.job.decide(State::Failed, reason.into()));
    }

    fn drop_runner(&mut self, address: &str) {
        let Some(runner) = self.runners.remove(address) else { return };
        self.hosts.entry(runner.place.host).and_modify(|count| *count -= 1);
        for id in &runner.attempts {
            if let Some(job) = self.job(&id.job) {
                job.forget(id);
            }
        }
        self.jobs.iter_mut().for_each(|entry| entry.job.lose_runner(address));
    }
}

impl Entry {
    /// A job counts as running until its output has been seen to.
    fn status(&self, in_full: bool, now: Instant) -> JobStatus {
        let Entry { job, submitted } = self;
        let shown = job.running.values().take(if in_full { ATTEMPTS_SHOWN_MAX } else { 0 });
        JobStatus {
            id: job.id.clone(),
            name: job.spec.properties.get(key::NAME).unwrap_or(&job.spec.logic).clone(),
            user: job.submitter.user.clone(),
            state: State::Running.into(),
            error: String::new(),
            output: job.spec.output.clone(),
            submitted_ms: submitted.1,
            elapsed_ms: (now - submitted.0).as_millis() as u64,
            maps: Some(job.phase(false)),
            reduces: Some(job.phase(true)),
            counts: if in_full { job.totals.to_wire() } else { Vec::new() },
            running: shown.map(|running| running.shown.clone()).collect(),
        }
    }
}
