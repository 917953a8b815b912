//! The kernel mechanisms that restrict a task's process. The runner decides what a task may reach,
//! and this crate enforces that decision from inside the process.
//!
//! [`confine`] shuts a task in before any of the job's code runs, and starts the [`broker`] that
//! makes some system calls for it. [`isolate`] restricts the commands of a trial further.
//! [`processes`] measures and kills a task's tree of processes.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

pub mod broker;
pub mod confine;
pub mod isolate;
mod paths;
pub mod processes;
