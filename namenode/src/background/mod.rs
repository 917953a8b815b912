//! Background tasks: what a NameNode does unasked, on every member and on the leader alone.

mod compaction;
mod leader;
mod log_monitor;
mod tasks;

pub(crate) use tasks::spawn;
