//! Scheduling policies: the order in which jobs are offered a free slot.

use std::cmp::Reverse;
use std::collections::HashMap;

use keelfs_job_protocol::status::Priority;

use crate::config::PolicyName;

/// What a policy knows of a job that competes for a map slot or a reduce slot.
pub(crate) struct Contender<'a> {
    pub(crate) queue: &'a str,
    /// The weight of the job's queue.
    pub(crate) weight: u32,
    pub(crate) priority: Priority,
    pub(crate) submitted_ms: u64,
    /// How many slots of that kind the job has.
    pub(crate) running: u32,
}

pub(crate) trait Policy: Send {
    /// Indexes into `jobs`, in the order in which to ask them.
    fn rank(&self, jobs: &[Contender<'_>]) -> Vec<usize>;
}

pub(crate) fn named(name: PolicyName) -> Box<dyn Policy> {
    match name {
        PolicyName::Fifo => Box::new(Fifo),
        PolicyName::Fair => Box::new(Fair),
    }
}

/// The highest priority first, and then the oldest.
struct Fifo;

impl Policy for Fifo {
    fn rank(&self, jobs: &[Contender<'_>]) -> Vec<usize> {
        let mut order: Vec<_> = (0..jobs.len()).collect();
        order.sort_by_key(|at| (Reverse(jobs[*at].priority), jobs[*at].submitted_ms));
        order
    }
}

/// The queue that has the fewest slots for its weight first, and within it as [`Fifo`].
struct Fair;

impl Policy for Fair {
    fn rank(&self, jobs: &[Contender<'_>]) -> Vec<usize> {
        let mut running = HashMap::<&str, u32>::new();
        jobs.iter().for_each(|job| *running.entry(job.queue).or_default() += job.running);
        let share = |job: &Contender<'_>| f64::from(running[job.queue]) / f64::from(job.weight);
        let mut order = Fifo.rank(jobs);
        order.sort_by(|a, b| share(&jobs[*a]).total_cmp(&share(&jobs[*b])));
        order
    }
}
