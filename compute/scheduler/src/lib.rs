//! The job scheduler beside the leading NameNode.
//!
//! `state` and what it uses (`job`, `runners`, `policy`) decide, with no clock and no I/O.
//! `lifecycle` takes each job from the claim on its output to its place in the `history`, `journal`
//! stores its records in the cluster, and `service` answers calls. All that is in memory belongs to
//! one `term`, and the next leader rebuilds it from the records.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

mod config;
mod context;
mod envelope;
mod history;
mod job;
mod journal;
mod lifecycle;
mod logs;
mod policy;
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
