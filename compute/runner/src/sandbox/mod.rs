//! What a task may reach on its machine. [`keelfs_sandbox::confine`] enforces it.
//!
//! No task sees the node's secrets, its volumes or another task's files. An administrator's task
//! can reach everything else that the node can. An ordinary user's task can only read the system's
//! programs, write in its own directories and connect to the cluster. If the node can change uids,
//! such a task runs as a user that is set aside for tasks.

mod confiner;
mod explain;
mod policy;

pub(crate) use policy::{NodeSandbox, task_user_ids};
pub use policy::{Sandbox, TASK_USER};
