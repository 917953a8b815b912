//! Every running job and every runner. It has no clock and does no I/O: heartbeats go in, and orders
//! come out. The work of a heartbeat does not grow with the runners or the tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use keelfs_job_protocol::wire::{
    AttemptId, Beat, JobStatus, Launch, Orders, Overview, Place, QueueView, State,
};

use crate::config::{PolicyName, SchedulerConfig};
use crate::job::Job;
use crate::job::assignment::{Answer, Offer, Wave};
use crate::policy::{self, Contender, Policy};
use crate::runners::Runners;
use crate::step_count::look;

/// Heartbeats are held long enough that those without news come no faster than this.
const QUIET_BEATS_PER_SECOND: u32 = 500;
const HOLD_MAX: Duration = Duration::from_secs(10);
/// Backups take at most one slot in this many, or else one runner's.
const SLOTS_PER_BACKUP: u32 = 10;

pub(crate) struct SchedulerState {
    config: SchedulerConfig,
    policy: Box<dyn Policy>,
    /// Tells this board from those of other terms.
    identity: u64,
    jobs: BTreeMap<String, Job>,
    /// Jobs whose records are being read. What runners have of them is left alone.
    pub(crate) resuming: BTreeSet<String>,
    /// Those of them that cannot be resumed until the cluster takes writes again, each with the
    /// reason. They start no task, but can be looked at and killed.
    pub(crate) suspended: BTreeMap<String, (Job, String)>,
    runners: Runners,
    /// Of each kind.
    backups_max: u32,
    /// The jobs that may have changed since `take_news`.
    touched: BTreeSet<String>,
    /// The version of the list of revoked tokens that every job has been checked against.
    checked_revocations: Option<u64>,
}

impl SchedulerState {
    pub(crate) fn new(config: SchedulerConfig, identity: u64) -> SchedulerState {
        let (policy, (jobs, resuming, runners, touched)) =
            (policy::named(config.policy), Default::default());
        SchedulerState {
            config,
            policy,
            identity,
            jobs,
            resuming,
            suspended: BTreeMap::new(),
            runners,
            backups_max: 0,
            touched,
            checked_revocations: None,
        }
    }

    pub(crate) fn add(&mut self, mut job: Job) {
        if let Some((suspended, _)) = self.suspended.remove(&job.id) {
            job.priority = suspended.priority;
            if let Some((State::Killed, error)) = suspended.verdict {
                job.decide(State::Killed, error, job.since.0);
            }
        }
        // Its token may have been revoked while it was being admitted or resumed.
        self.checked_revocations = None;
        self.resuming.remove(&job.id);
        self.touched.insert(job.id.clone());
        self.jobs.insert(job.id.clone(), job);
    }

    /// A job that is suspended already stays as it is, since it may have been killed meanwhile.
    pub(crate) fn suspend(&mut self, job: Job, reason: String) {
        self.checked_revocations = None;
        self.touched.insert(job.id.clone());
        self.suspended.entry(job.id.clone()).or_insert((job, reason));
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Job> {
        self.jobs.get(id).or_else(|| Some(&self.suspended.get(id)?.0))
    }

    pub(crate) fn job(&mut self, id: &str) -> Option<&mut Job> {
        let job = self.jobs.get_mut(id).or_else(|| Some(&mut self.suspended.get_mut(id)?.0));
        job.inspect(|_| _ = self.touched.insert(id.into()))
    }

    pub(crate) fn jobs(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.jobs.values()
    }

    pub(crate) fn status(&self, job: &Job, now: Instant) -> JobStatus {
        let status = job.status(self.runners.len(), now);
        let Some((_, reason)) = self.suspended.get(&job.id) else { return status };
        let error = format!("it waits until the cluster takes writes again: {reason}");
        JobStatus { error, wants_credentials: false, ..status }
    }

    /// Whether the job's record is being read, so that nothing can be said of it yet.
    pub(crate) fn is_loading(&self, id: &str) -> bool {
        self.resuming.contains(id) && !self.suspended.contains_key(id)
    }

    /// Only a job that has succeeded has shown that its failures were not its own.
    pub(crate) fn remove(&mut self, id: &str, now: Instant) {
        self.resuming.remove(id);
        self.suspended.remove(id);
        self.touched.insert(id.into());
        let job =
            self.jobs.remove(id).filter(|job| matches!(job.verdict, Some((State::Succeeded, _))));
        for address in job.map(|job| job.visits.culprits(self.runners.len())).unwrap_or_default() {
            self.runners.complain(address, now);
        }
        self.runners.review(self.config.graylist_window, now);
    }

    /// The jobs that may have changed, and whether held heartbeats may now get orders.
    pub(crate) fn take_news(&mut self) -> (BTreeSet<String>, bool) {
        let (touched, mut has_news) = (std::mem::take(&mut self.touched), false);
        for id in &touched {
            has_news |= self.jobs.get_mut(id).is_some_and(|job| std::mem::take(&mut job.has_news));
        }
        (touched, has_news)
    }

    /// How long to hold a heartbeat for which there are no orders.
    pub(crate) fn hold(&self, wished: Duration) -> Duration {
        let paced = Duration::from_secs(self.runners.len() as u64) / QUIET_BEATS_PER_SECOND;
        wished.max(paced).min(HOLD_MAX).min(self.config.runner_timeout / 3)
    }

    pub(crate) fn place_of(&self, beat: &Beat) -> Option<Place> {
        self.runners.of(beat).map(|runner| runner.place.clone())
    }

    /// Whether the runner thinks that it is known, and has been given up.
    fn is_out_of_step(&self, beat: &Beat) -> bool {
        beat.scheduler == self.identity && self.runners.of(beat).is_none()
    }

    /// Takes in what a runner has.
    pub(crate) fn take_beat(&mut self, beat: &Beat, place: Place, now: Instant) {
        if self.is_out_of_step(beat) {
            return;
        } else if self.runners.of(beat).is_none() {
            self.drop_runner(&beat.address, "its node has restarted", now);
            self.runners.add(beat, place, now);
        }
        let runner = self.runners.get_mut(&beat.address).expect("it was just added");
        if beat.sequence <= runner.sequence {
            return;
        }
        (runner.sequence, runner.heard) = (beat.sequence, now);
        (runner.machine, runner.load) =
            (beat.machine.clone().unwrap_or_default(), beat.load.unwrap_or_default());
        let running = beat.running.iter().filter_map(|attempt| attempt.id.clone()).collect();
        let mut gone = &std::mem::replace(&mut runner.attempts, running) - &runner.attempts;

        for shown in &beat.running {
            look();
            let Some((id, job)) = find(&mut self.jobs, shown.id.as_ref()) else { continue };
            job.adopt(id, runner, Duration::from_millis(shown.elapsed_ms), now);
            job.note_progress(id, shown, now);
        }
        for ended in &beat.ended {
            look();
            let Some((id, job)) = find(&mut self.jobs, ended.id.as_ref()) else { continue };
            job.adopt(id, runner, Duration::from_millis(ended.elapsed_ms), now);
            gone.remove(id);
            if job.running.contains_key(id) {
                job.end(id, ended, now);
                self.touched.insert(id.job.clone());
            }
        }
        for id in &gone {
            self.job(&id.job)
                .into_iter()
                .for_each(|job| job.forget(id, "its launch was lost", now));
        }
    }

    /// What the runner of `beat` should do now. `None` if it has called again since.
    pub(crate) fn orders(&mut self, beat: &Beat, now: Instant) -> Option<Orders> {
        if self.is_out_of_step(beat) {
            return Some(Orders { reinitialise: true, ..Orders::default() });
        }
        self.runners.of(beat).filter(|runner| runner.sequence == beat.sequence)?;
        let mut orders = Orders { launches: self.fill(&beat.address, now), ..Orders::default() };

        let runner = self.runners.get_mut(&beat.address)?;
        let live = |id: &str| self.jobs.get(id).filter(|job| !job.is_settled);
        let is_over = |id: &&String| live(id).is_none() && !self.resuming.contains(*id);
        orders.job_kills = beat.jobs.iter().filter(is_over).cloned().collect();
        let is_unwanted =
            |id: &&AttemptId| live(&id.job).is_some_and(|job| !job.running.contains_key(id));
        orders.kills = runner.attempts.iter().filter(is_unwanted).cloned().collect();
        let successes = beat.ended.iter().filter(|ended| ended.error.is_empty());
        for id in successes.filter_map(|ended| ended.id.as_ref()) {
            match live(&id.job).map(|job| (job.standing(id), job.recorded)) {
                Some((Some(entry), recorded)) if entry < recorded => {
                    orders.commits.push(id.clone())
                }
                Some((None, _)) => orders.kills.push(id.clone()),
                _ => {}
            }
        }
        // The job may have been resumed since this heartbeat came.
        orders.kills.retain(|id| self.jobs[&id.job].has_heard_of(id));
        runner.attempts.extend(orders.launches.iter().filter_map(|launch| launch.id.clone()));
        Some(orders)
    }

    /// A runner has a map slot and a reduce slot for each CPU, and its memory bounds them together.
    fn fill(&mut self, address: &str, now: Instant) -> Vec<Launch> {
        let runner = self.runners.get(address).expect("its heartbeat is current");
        let (mut load, mut launches) = (runner.load, Vec::new());
        for wave in [Wave::RipeReduces, Wave::Maps, Wave::EarlyReduces] {
            let (reduce, kind) = (wave != Wave::Maps, usize::from(wave != Wave::Maps));
            'slot: while [load.maps, load.reduces][kind] < runner.machine.cpus {
                let backups: u32 =
                    self.jobs.values().map(|job| job.counts[kind].running_backups).sum();
                let (runners, may_back_up) = (&self.runners, backups < self.backups_max);
                let offer = Offer { wave, runner, load, runners, may_back_up, now };
                let order = self.policy.rank(&self.contenders(kind));
                let mut jobs: Vec<_> = self.jobs.values_mut().collect();
                for at in order {
                    look();
                    let (answer, job) = (jobs[at].answer(&offer), &mut *jobs[at]);
                    self.touched.extend(job.has_news.then(|| job.id.clone()));
                    match answer {
                        Answer::Pass => {}
                        Answer::Reserve => return launches,
                        Answer::Take(index) => {
                            load.add(reduce, job.tuning.memory[kind]);
                            let id = job.start(reduce, index, runner, now);
                            launches.push(launch(job, id, &runner.place));
                            continue 'slot;
                        }
                    }
                }
                break;
            }
        }
        launches
    }

    fn contenders(&self, kind: usize) -> Vec<Contender<'_>> {
        let contenders = self.jobs.values().map(|job| Contender {
            queue: &job.tuning.queue,
            // The queue of a resumed job may have been taken out of the configuration.
            weight: self.config.queues.get(&job.tuning.queue).map_or(1, |queue| queue.weight),
            priority: job.priority,
            submitted_ms: job.submitted_ms,
            running: job.counts[kind].running,
        });
        contenders.collect()
    }

    /// The scheduler itself has stood still, so nobody's silence until `now` means anything.
    pub(crate) fn wake(&mut self, now: Instant) {
        self.runners.excuse(now);
        for job in self.jobs.values_mut() {
            job.staffed = now;
            job.running
                .values_mut()
                .for_each(|running| (running.active, running.advanced) = (now, now));
        }
    }

    /// `is_revoked` knows the list of that `version`, or a later one.
    pub(crate) fn kill_revoked(
        &mut self,
        version: u64,
        is_revoked: impl Fn(u64) -> bool,
        now: Instant,
    ) {
        if self.checked_revocations.replace(version) == Some(version) {
            return;
        }
        for job in self
            .jobs
            .values_mut()
            .chain(self.suspended.values_mut().map(|(job, _)| job))
            .filter(|job| job.verdict.is_none() && is_revoked(job.submitter.id))
        {
            job.decide(State::Killed, "its submitter's token has been revoked".into(), now);
            self.touched.insert(job.id.clone());
        }
    }

    /// Whether there are runners, and none of them can keep a task from what is not its own.
    pub(crate) fn lacks_sandbox(&self) -> bool {
        self.runners.len() > 0 && self.runners.iter().all(|runner| !runner.machine.confines)
    }

    /// Sees to all that depends on the time.
    pub(crate) fn tick(&mut self, now: Instant) {
        let timeout = self.config.runner_timeout;
        let silent = self.runners.iter().filter(|runner| runner.heard + timeout < now);
        for address in Vec::from_iter(silent.map(|runner| runner.address.clone())) {
            self.drop_runner(&address, "its node fell silent", now);
        }
        self.runners.review(self.config.graylist_window, now);
        let cpus = || self.runners.iter().map(|runner| runner.machine.cpus);
        self.backups_max = (cpus().sum::<u32>() / SLOTS_PER_BACKUP).max(cpus().max().unwrap_or(0));

        let (missed, stale) = (2 * self.hold(Duration::from_secs(1)), self.hold(Duration::ZERO));
        for job in self.jobs.values_mut().filter(|job| job.verdict.is_none()) {
            job.expire(&self.runners, timeout, now);
            job.find_laggards(
                |at| self.runners.get(at).is_none_or(|runner| runner.heard + missed < now),
                stale,
                now,
            );
            self.touched.extend(job.has_news.then(|| job.id.clone()));
        }
    }

    fn drop_runner(&mut self, address: &str, reason: &str, now: Instant) {
        let Some(runner) = self.runners.remove(address) else { return };
        for job in self.jobs.values_mut() {
            runner.attempts.iter().for_each(|id| job.forget(id, reason, now));
            job.lose_outputs_on(address, None, now);
            self.touched.insert(job.id.clone());
        }
    }

    /// Every reply says so.
    pub(crate) fn identity(&self) -> u64 {
        self.identity
    }

    pub(crate) fn overview(&self) -> Overview {
        let queues = self.config.queues.iter().map(|(name, queue)| {
            let jobs = || self.jobs.values().filter(|job| job.tuning.queue == *name);
            QueueView {
                name: name.clone(),
                weight: queue.weight,
                jobs: jobs().count() as u32,
                running_tasks: jobs().map(|job| job.running.len() as u32).sum(),
                submit: queue.submit.to_string(),
                administer: queue.administer.to_string(),
            }
        });
        let policy = if self.config.policy == PolicyName::Fair { "fair" } else { "fifo" };
        Overview { policy: policy.into(), queues: queues.collect(), runners: self.runners.views() }
    }
}

fn find<'a, 'b>(
    jobs: &'a mut BTreeMap<String, Job>,
    id: Option<&'b AttemptId>,
) -> Option<(&'b AttemptId, &'a mut Job)> {
    Some((id?, jobs.get_mut(&id?.job)?))
}

/// The token is added on the way out.
fn launch(job: &Job, id: AttemptId, place: &Place) -> Launch {
    let task = &job.tasks[usize::from(id.reduce)][id.task as usize];
    Launch {
        spec: Some(job.spec.clone()),
        split: (!id.reduce).then(|| job.splits[id.task as usize].clone()),
        user: job.submitter.user.clone(),
        token: String::new(),
        admin: job.submitter.admin,
        job_key: job.key.clone(),
        place: Some(place.clone()),
        attempts_dir: job.attempts_dir.clone(),
        credentials: job.credentials.clone().unwrap_or_default(),
        skipping: job.tuning.skips(id.reduce, task.failures),
        has_retries: task.failures + 1 < job.tuning.attempts[usize::from(id.reduce)],
        suspect: task.suspect,
        id: Some(id),
    }
}
