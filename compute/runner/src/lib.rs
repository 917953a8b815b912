//! The task runner beside a DataNode.
//!
//! A [`Runner`] asks the scheduler for work in its heartbeats, and has `keelfs-executor` run each
//! attempt. It keeps the maps' output and serves it on the DataNode's data port. It also protects
//! the node: `sandbox` and `network` decide what a task may reach, `scratch` stops tasks that fill
//! a volume, and `health` takes an unfit machine out of service.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

mod config;
mod health;
mod heartbeat;
mod map_outputs;
mod network;
mod runner;
mod running_logs;
mod sandbox;
mod scratch;

pub use config::RunnerConfig;
pub use network::Destination;
pub use runner::Runner;
pub use sandbox::{Sandbox, TASK_USER};
