//! The submitting side of a job.
//!
//! The [`driver`] checks a job, cuts its input into splits and ships its files. It then submits the
//! job to the scheduler and follows it, or runs its tasks on this machine. A [`workflow`] runs jobs
//! that depend on each other. `keelfs-compute` re-exports both.
//!
//! [`replay`] and [`queries`] are for the `keelfs` executable alone.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

pub mod driver;
pub mod interruption;
pub mod progress;
pub mod queries;
pub mod replay;
mod ship;
pub mod workflow;
