//! The scheduler's state machine: every running job and every runner.
//!
//! It has no clock and does no I/O. Heartbeats and ticks go in, and orders come out. The work of a
//! heartbeat does not grow with the number of runners or tasks, which `simulation` checks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use keelfs_job_protocol::wire::{
    AttemptId, JobStatus, Launch, NodeLocation, Overview, QueueView, RunnerHeartbeat, RunnerOrders,
    State,
};

use crate::config::{PolicyName, SchedulerConfig};
use crate::job::Job;
use crate::job::assignment::{OfferAnswer, OfferKind, SlotOffer};
use crate::policy::{self, Contender, Policy};
use crate::runners::RunnerTable;
use crate::step_count::count_step;

/// Heartbeats are held long enough that those without news come no faster than this.
const IDLE_HEARTBEATS_PER_SECOND: u32 = 500;
const HOLD_MAX: Duration = Duration::from_secs(10);
/// Speculative attempts take at most one slot in this many, or the slots of the largest runner if
/// those are more.
const SLOTS_PER_SPECULATIVE_ATTEMPT: u32 = 10;

/// Why a job of an earlier leader is not being scheduled yet.
enum Resuming {
    /// The job's files are being read.
    Loading,
    /// The cluster refuses the writes that taking the job over needs, for this reason. The job
    /// starts no task, but users can view and kill it.
    Suspended(Box<Job>, String),
}

impl Resuming {
    fn job(&self) -> Option<&Job> {
        if let Resuming::Suspended(job, _) = self { Some(job) } else { None }
    }

    fn job_mut(&mut self) -> Option<&mut Job> {
        if let Resuming::Suspended(job, _) = self { Some(job) } else { None }
    }
}

pub(crate) struct SchedulerState {
    config: SchedulerConfig,
    policy: Box<dyn Policy>,
    /// A random id of this term, which runners echo in their heartbeats.
    identity: u64,
    jobs: BTreeMap<String, Job>,
    /// The jobs of earlier leaders that are not in `jobs` yet. Runners keep what they have of them.
    resuming: BTreeMap<String, Resuming>,
    runners: RunnerTable,
    /// How many speculative maps may run at once, and as many speculative reduces.
    speculative_max: u32,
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
            runners,
            speculative_max: 0,
            touched,
            checked_revocations: None,
        }
    }

    /// Starts scheduling `job`. If it was suspended, a kill or a new priority from that time is
    /// kept.
    pub(crate) fn add(&mut self, mut job: Job) {
        if let Some(Resuming::Suspended(suspended, _)) = self.resuming.remove(&job.id) {
            job.priority = suspended.priority;
            if let Some((State::Killed, error)) = suspended.verdict() {
                job.decide(State::Killed, error.clone(), job.since.0);
            }
        }
        // The submitter's token may have been revoked while the job was being admitted or resumed.
        self.checked_revocations = None;
        self.touched.insert(job.id.clone());
        self.jobs.insert(job.id.clone(), job);
    }

    /// Marks a job as suspended. A job that is suspended already keeps its state, since a user may
    /// have killed it meanwhile.
    pub(crate) fn suspend(&mut self, job: Job, reason: String) {
        self.checked_revocations = None;
        self.touched.insert(job.id.clone());
        if let loading @ Resuming::Loading =
            self.resuming.entry(job.id.clone()).or_insert(Resuming::Loading)
        {
            *loading = Resuming::Suspended(Box::new(job), reason);
        }
    }

    /// Notes that a job's files are about to be read.
    pub(crate) fn start_loading(&mut self, id: String) {
        self.resuming.entry(id).or_insert(Resuming::Loading);
    }

    /// Whether the job is loading or suspended.
    pub(crate) fn is_resuming(&self, id: &str) -> bool {
        self.resuming.contains_key(id)
    }

    pub(crate) fn is_any_loading(&self) -> bool {
        self.resuming.values().any(|resuming| matches!(resuming, Resuming::Loading))
    }

    pub(crate) fn suspended_jobs(&self) -> impl Iterator<Item = &Job> {
        self.resuming.values().filter_map(Resuming::job)
    }

    /// A running or suspended job.
    pub(crate) fn get(&self, id: &str) -> Option<&Job> {
        self.jobs.get(id).or_else(|| self.resuming.get(id)?.job())
    }

    /// A running or suspended job, to be changed. Calls that wait on the job will be woken.
    pub(crate) fn job(&mut self, id: &str) -> Option<&mut Job> {
        let job = self.jobs.get_mut(id).or_else(|| self.resuming.get_mut(id)?.job_mut());
        job.inspect(|_| _ = self.touched.insert(id.into()))
    }

    pub(crate) fn jobs(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.jobs.values()
    }

    pub(crate) fn status(&self, job: &Job, now: Instant) -> JobStatus {
        let status = job.status(self.runners.len(), now);
        let Some(Resuming::Suspended(_, reason)) = self.resuming.get(&job.id) else {
            return status;
        };
        let error = format!("it waits until the cluster takes writes again: {reason}");
        JobStatus { error, wants_credentials: false, ..status }
    }

    /// Whether the job's files are being read, so that nothing is known of it yet.
    pub(crate) fn is_loading(&self, id: &str) -> bool {
        matches!(self.resuming.get(id), Some(Resuming::Loading))
    }

    /// Removes a job. If the job has succeeded, its failed attempts were not its own fault, so each
    /// runner that it blacklisted gets a complaint, which counts towards the graylist.
    pub(crate) fn remove(&mut self, id: &str, now: Instant) {
        self.resuming.remove(id);
        self.touched.insert(id.into());
        let job =
            self.jobs.remove(id).filter(|job| matches!(job.verdict(), Some((State::Succeeded, _))));
        for address in
            job.map(|job| job.runner_history.culprits(self.runners.len())).unwrap_or_default()
        {
            self.runners.complain(address, now);
        }
        self.runners.update_graylist(self.config.graylist_window, now);
    }

    /// The jobs that may have changed, and whether held heartbeats may now get orders.
    pub(crate) fn take_news(&mut self) -> (BTreeSet<String>, bool) {
        let (touched, mut has_news) = (std::mem::take(&mut self.touched), false);
        for id in &touched {
            has_news |= self.jobs.get_mut(id).is_some_and(|job| std::mem::take(&mut job.has_news));
        }
        (touched, has_news)
    }

    /// How long to hold a heartbeat for which there are no orders, if the runner `wished` for so
    /// long.
    pub(crate) fn hold_time(&self, wished: Duration) -> Duration {
        let paced = Duration::from_secs(self.runners.len() as u64) / IDLE_HEARTBEATS_PER_SECOND;
        wished.max(paced).min(HOLD_MAX).min(self.config.runner_timeout / 3)
    }

    pub(crate) fn place_of(&self, heartbeat: &RunnerHeartbeat) -> Option<NodeLocation> {
        self.runners.of(heartbeat).map(|runner| runner.place.clone())
    }

    /// Whether this leader has answered the runner before, and has since timed it out.
    fn has_timed_out(&self, heartbeat: &RunnerHeartbeat) -> bool {
        heartbeat.scheduler == self.identity && self.runners.of(heartbeat).is_none()
    }

    /// Updates the runner and its attempts from a heartbeat. A heartbeat that arrives late is
    /// ignored.
    pub(crate) fn handle_heartbeat(
        &mut self,
        heartbeat: &RunnerHeartbeat,
        place: NodeLocation,
        now: Instant,
    ) {
        if self.has_timed_out(heartbeat) {
            return;
        } else if self.runners.of(heartbeat).is_none() {
            self.drop_runner(&heartbeat.address, "its node has restarted", now);
            self.runners.add(heartbeat, place, now);
        }
        let runner = self.runners.get_mut(&heartbeat.address).expect("it was just added");
        if heartbeat.sequence <= runner.sequence {
            return;
        }
        (runner.sequence, runner.heard) = (heartbeat.sequence, now);
        (runner.machine, runner.load) =
            (heartbeat.machine.clone().unwrap_or_default(), heartbeat.load.unwrap_or_default());
        let running = heartbeat.running.iter().filter_map(|attempt| attempt.id.clone()).collect();
        let mut gone = &std::mem::replace(&mut runner.attempts, running) - &runner.attempts;

        for reported in &heartbeat.running {
            count_step();
            let Some((id, job)) = find(&mut self.jobs, reported.id.as_ref()) else { continue };
            job.adopt(id, runner, Duration::from_millis(reported.elapsed_ms), now);
            job.note_progress(id, reported, now);
        }
        for ended in &heartbeat.ended {
            count_step();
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

    /// The orders for the sender of `heartbeat`, or `None` if it has sent a later heartbeat.
    pub(crate) fn orders(
        &mut self,
        heartbeat: &RunnerHeartbeat,
        now: Instant,
    ) -> Option<RunnerOrders> {
        if self.has_timed_out(heartbeat) {
            return Some(RunnerOrders { reinitialise: true, ..RunnerOrders::default() });
        }
        self.runners.of(heartbeat).filter(|runner| runner.sequence == heartbeat.sequence)?;
        let mut orders = RunnerOrders {
            launches: self.fill(&heartbeat.address, now),
            ..RunnerOrders::default()
        };

        let runner = self.runners.get_mut(&heartbeat.address)?;
        let live = |id: &str| self.jobs.get(id).filter(|job| !job.is_settled());
        let is_over = |id: &&String| live(id).is_none() && !self.resuming.contains_key(*id);
        orders.job_kills = heartbeat.jobs.iter().filter(is_over).cloned().collect();
        let is_unwanted =
            |id: &&AttemptId| live(&id.job).is_some_and(|job| !job.running.contains_key(id));
        orders.kills = runner.attempts.iter().filter(is_unwanted).cloned().collect();
        let successes = heartbeat.ended.iter().filter(|ended| ended.error.is_empty());
        for id in successes.filter_map(|ended| ended.id.as_ref()) {
            match live(&id.job).map(|job| (job.winning_entry(id), job.stored_entries)) {
                Some((Some(entry), stored_entries)) if entry < stored_entries => {
                    orders.commits.push(id.clone())
                }
                Some((None, _)) => orders.kills.push(id.clone()),
                _ => {}
            }
        }
        // A job may have been resumed while this heartbeat was held. Its attempts are then adopted
        // from the next heartbeat, and must not be killed before that.
        orders.kills.retain(|id| self.jobs[&id.job].has_heard_of(id));
        runner.attempts.extend(orders.launches.iter().filter_map(|launch| launch.id.clone()));
        Some(orders)
    }

    /// Starts attempts in a runner's free slots. A runner has a map slot and a reduce slot for each
    /// CPU, and all its attempts together must fit in its memory.
    fn fill(&mut self, address: &str, now: Instant) -> Vec<Launch> {
        let runner = self.runners.get(address).expect("its heartbeat is current");
        let (mut load, mut launches) = (runner.load, Vec::new());
        for offer_kind in [OfferKind::ReadyReduces, OfferKind::Maps, OfferKind::EarlyReduces] {
            let (reduce, kind) =
                (offer_kind != OfferKind::Maps, usize::from(offer_kind != OfferKind::Maps));
            'slot: while [load.maps, load.reduces][kind] < runner.machine.cpus {
                let speculative: u32 =
                    self.jobs.values().map(|job| job.counts[kind].running_speculative).sum();
                let (runners, may_speculate) = (&self.runners, speculative < self.speculative_max);
                let offer = SlotOffer { offer_kind, runner, load, runners, may_speculate, now };
                let order = self.policy.rank(&self.contenders(kind));
                let mut jobs: Vec<_> = self.jobs.values_mut().collect();
                for at in order {
                    count_step();
                    let (answer, job) = (jobs[at].answer(&offer), &mut *jobs[at]);
                    self.touched.extend(job.has_news.then(|| job.id.clone()));
                    match answer {
                        OfferAnswer::Pass => {}
                        OfferAnswer::Reserve => return launches,
                        OfferAnswer::Take(index) => {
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

    /// Restarts the timeouts after the scheduler's own process has stalled. It could hear nothing
    /// meanwhile, so the silence is not the fault of the runners or the attempts.
    pub(crate) fn resume_after_stall(&mut self, now: Instant) {
        self.runners.reset_timeouts(now);
        for job in self.jobs.values_mut() {
            job.last_runnable = now;
            job.running
                .values_mut()
                .for_each(|running| (running.active, running.advanced) = (now, now));
        }
    }

    /// Kills the jobs whose submitters' tokens are revoked. `is_revoked` must know the list of
    /// revocations as of `version` or later.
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
            .chain(self.resuming.values_mut().filter_map(Resuming::job_mut))
            .filter(|job| job.verdict().is_none() && is_revoked(job.submitter.id))
        {
            job.decide(State::Killed, "its submitter's token has been revoked".into(), now);
            self.touched.insert(job.id.clone());
        }
    }

    /// Whether there are runners, and none of them has a sandbox.
    pub(crate) fn lacks_sandbox(&self) -> bool {
        self.runners.len() > 0 && self.runners.iter().all(|runner| !runner.machine.confines)
    }

    /// Drops silent runners, applies the jobs' timeouts, and looks for stragglers.
    pub(crate) fn tick(&mut self, now: Instant) {
        let timeout = self.config.runner_timeout;
        let silent = self.runners.iter().filter(|runner| runner.heard + timeout < now);
        for address in Vec::from_iter(silent.map(|runner| runner.address.clone())) {
            self.drop_runner(&address, "its node fell silent", now);
        }
        self.runners.update_graylist(self.config.graylist_window, now);
        let cpus = || self.runners.iter().map(|runner| runner.machine.cpus);
        self.speculative_max =
            (cpus().sum::<u32>() / SLOTS_PER_SPECULATIVE_ATTEMPT).max(cpus().max().unwrap_or(0));

        let (missed, stale) =
            (2 * self.hold_time(Duration::from_secs(1)), self.hold_time(Duration::ZERO));
        for job in self.jobs.values_mut().filter(|job| job.verdict().is_none()) {
            job.expire(&self.runners, timeout, now);
            job.find_stragglers(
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

    /// The id of this term, for every reply to a heartbeat.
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

/// The order to run an attempt. The service adds the task's token.
fn launch(job: &Job, id: AttemptId, place: &NodeLocation) -> Launch {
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
