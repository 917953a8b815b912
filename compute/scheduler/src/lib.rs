//! The job scheduler, which runs beside the leading NameNode.
//!
//! # Layout
//!
//! | Layer | Modules |
//! | --- | --- |
//! | The state machine, with no clock and no I/O | `state`, `job`, `runners`, `policy` |
//! | Taking each job from submission to history | `lifecycle`, `history` |
//! | Files in the cluster | `journal`, `record_format`, `logs` |
//! | Calls from users, tasks and runners | `service` |
//! | All that one leader has in memory | `term`, which `scheduler` starts and ends |
//!
//! The state machine is given heartbeats and the time, and returns orders. So `tests` can skip an
//! hour without waiting, and `simulation` can drive 2,000 runners on one thread.
//!
//! # Heartbeats are held open
//!
//! The scheduler sends orders only as replies to heartbeats. If it answered every heartbeat at
//! once, a new job would wait for the runners' next heartbeats, and every slot would stand idle
//! between a task's end and the next heartbeat. Instead, a heartbeat for which there are no orders
//! is held until there are some, or until its time is up. A runner whose attempt ends abandons the
//! held call and sends a new heartbeat, whose reply fills the free slot. In a large cluster
//! heartbeats are held for longer, which bounds the rate of those that bring no news.
//!
//! A reply can therefore be lost at any moment. That is harmless, because a heartbeat lists
//! everything that the runner has, and the scheduler compares the list with what it expects:
//!
//! | The heartbeat shows | The scheduler |
//! | --- | --- |
//! | No trace of an attempt that was launched | Queues the task again, counting no failure |
//! | An attempt that the job no longer wants | Orders the runner to kill it |
//! | A success whose journal entry is stored | Orders a commit: the runner may forget the result |
//! | A success whose entry is not yet stored | Says nothing, so the runner reports it again |
//! | A new boot id | Drops the attempts and map outputs of the old boot |
//! | A runner that this leader has timed out | Orders the runner to drop all and start afresh |
//!
//! # Failover
//!
//! Nothing in memory outlives a term of leadership. Each running job has a record and a journal in
//! the cluster, from which the next leader rebuilds it. A journal page is stored about once a
//! second, and not for each attempt, so the journal may lag. The runners cover that gap. Suppose
//! that a job has four maps when its leader dies:
//!
//! | Map | Under the old leader | Under the new leader |
//! | --- | --- | --- |
//! | 0 | Succeeded, and is on a stored page | Replayed from the journal |
//! | 1 | Succeeded, but is on no page | Reported again, since no commit was ordered |
//! | 2 | Running | Adopted from its runner's heartbeat |
//! | 3 | Waiting | Started as attempt 1000 |
//!
//! No finished work is repeated. The new leader starts nothing for a moment, so that the runners
//! can report maps 1 and 2 first. It numbers its attempts from the next multiple of 1000, so they
//! cannot share a name with an attempt that it has not heard of.
//!
//! The old leader may still be running. The new leader fences it by storing the next page of the
//! journal, which only one writer can create. A leader publishes a job's output only after it has
//! stored the page with the verdict, and from that page on all leaders agree on the winners.
//!
//! Jobs are not kept in the NameNodes' edit log. Their progress would then compete with namespace
//! changes, and every change to the scheduler would be a change to the replicated state machine.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

mod config;
mod context;
mod history;
mod job;
mod journal;
mod lifecycle;
mod logs;
mod policy;
mod record_format;
mod runners;
mod scheduler;
mod service;
#[cfg(test)]
mod simulation;
mod state;
mod step_count;
mod term;
#[cfg(test)]
mod tests;

pub use config::{PolicyName, Queue, SchedulerConfig};
pub use scheduler::Scheduler;
