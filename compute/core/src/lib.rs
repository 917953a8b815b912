//! The job API, and all that runs inside a task's process.
//!
//! A [`job`] names its [`logic`], which is a chain of [`stages`]. At submission, the driver lists
//! the job's files ([`input_listing`]) and cuts them into [`splits`]. In a task's process,
//! [`attempt`] reads one split, or fetches one partition, and passes the records through the stages
//! to the `shuffle` or to a [`part_file`]. The job's code sees that process as a [`task`].
//!
//! The path of a record from one stage through the sort buffer to the next lies within this crate,
//! so that the compiler can inline it. `keelfs-compute` re-exports the types that users see. Their
//! `doc(hidden)` members are for the built-in jobs and the driver.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

pub mod attempt;
pub mod generic_options;
pub mod input_glob;
pub mod input_listing;
pub mod job;
pub mod job_inputs;
pub mod logic;
mod metrics;
pub mod order;
pub mod part_file;
pub mod sampler;
mod shuffle;
pub mod splits;
pub mod stages;
pub mod task;
mod total_order;
