//! What the four sides of a job agree on: the driver that submits it, the scheduler, the runners
//! and the tasks.
//!
//! | Subject | Modules |
//! | --- | --- |
//! | Messages, stored records, and calls to the scheduler | [`wire`], [`link`], [`jobs`] |
//! | Names of jobs, attempts, directories and built-in logic | [`ids`], [`logic_name`] |
//! | A job's properties, and the settings parsed from them | [`properties`], [`tuning`] |
//! | What a job has done | [`status`], [`counter`], [`attempt_history`], [`logs`] |
//! | Claiming an output directory, and publishing it atomically | [`staging`] |
//!
//! A user's program is its own driver and its own task, and may be older than the cluster. So the
//! messages in `schema/` only ever gain fields.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

pub mod acl;
pub mod attempt_history;
pub mod columns;
pub mod counter;
pub mod error;
pub mod excerpt;
pub mod ids;
pub mod jobs;
pub mod link;
pub mod logic_name;
pub mod logs;
mod messages;
pub mod properties;
pub mod read_options;
pub mod staging;
pub mod status;
pub mod summary;
pub mod tuning;
pub mod wire;
pub mod write_options;
