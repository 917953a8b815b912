//! One job's tasks and attempts. Nothing here reads a clock or does I/O.
//!
//! A task may run many times: after a failure, after its runner is lost, and beside a straggler.
//! Exactly one attempt, the *winner*, supplies its files and counters. An attempt wins if it is the
//! first to succeed while the job still lists it as running. So a runner that was timed out, and
//! comes back with a success, changes nothing.
//!
//! Each attempt's end is an entry in the job's journal, and the entries alone decide the winners.
//! A new leader replays the entries through [`Job::apply_entry`], as the old leader applied them.
//!
//! A map's output stays on its runner, and can be lost after the map has won. The win is then
//! *revoked*, and the map runs again. A map need not be deterministic, so its second output may
//! differ from the first, which some reduces have already read. Outputs therefore have
//! fingerprints. If the new fingerprint differs, every reduce starts again, and the success of a
//! reduce that read the old output is refused.

pub(crate) mod assignment;
mod attempts;
mod deadlines;
pub(crate) mod record;
mod runner_history;
mod speculation;
mod state;
mod stragglers;
mod task;
mod waiting_maps;
mod winners;

pub(crate) use state::{Job, Lifecycle, Verdict};
