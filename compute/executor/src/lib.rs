//! Running one attempt of a task as a process of this machine. The runner, local mode and replay
//! all do so through [`execute::execute`], so a task behaves alike in all three.
//!
//! An attempt gets its directories, and its shipped files from the `cache`. Its process is
//! supervised until it reports its end, dies or passes a limit. After a failure, trials on parts of
//! the input look for the record to blame (`diagnosis`, `search`) or to leave out (`skip_mode`).
//!
//! Only a node needs the sandbox's policy, so the runner passes that in as a
//! [`confiner::Confiner`], and a user's program does not link it. The feature `archives` brings in
//! the `tar` and `zip` crates. The runner always enables it.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

#[cfg_attr(not(feature = "archives"), path = "no_archives.rs")]
pub mod archives;
mod attempt;
mod cache;
pub mod confiner;
mod diagnosis;
pub mod execute;
pub mod executor;
mod install;
pub mod live_attempt;
mod log;
mod log_file;
#[cfg(all(test, feature = "archives"))]
mod no_archives;
mod remove_tree;
pub mod scratch_limit;
mod search;
mod skip_mode;
mod supervise;
mod symptom;
