//! The kernel mechanisms that restrict a task's process. The runner decides what a task may reach,
//! and this crate enforces that decision from inside the process.
//!
//! A task is a user's program, and it runs on a DataNode. Unconfined, it could read the cluster's
//! secret and every user's replicas from the local disks, and kill the node. A container runtime
//! would prevent that, but every node would need the runtime and an image. So the task's process
//! restricts itself before it runs any of the job's code, with what Linux offers to any process:
//!
//! | To protect | Mechanism | Module |
//! | --- | --- | --- |
//! | Files' contents | Landlock; empty mounts and another uid, if the node may | [`confine`] |
//! | Files' modes, owners and times | A seccomp filter, and a broker that checks the call | [`broker`] |
//! | The network | The broker, which asks the runner about each address | [`broker`] |
//! | Other processes | Landlock's scopes, and the broker | [`broker`] |
//! | Memory and threads | The runner measures the task's processes | [`processes`] |
//!
//! An administrator's task is *trusted*. It has no broker, and only the node's own files are hidden
//! from it. [`isolate`] restricts the commands of a trial further.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

pub mod broker;
pub mod confine;
pub mod isolate;
mod paths;
pub mod processes;
