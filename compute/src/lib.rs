//! MapReduce on the nodes of a KeelFS cluster.
//!
//! A [`Program`] defines the [`Logic`] of its jobs by name, and describes each [`Job`] to a
//! [`Driver`]. It ships itself to the cluster, where the same executable runs the tasks.
//!
//! ```no_run
//! use keelfs_compute::{Job, Logic, Mapper, Output, Program, Reducer, Result, Values};
//!
//! struct ByLength;
//! impl Mapper for ByLength {
//!     fn map(&mut self, _: &[u8], line: &[u8], out: &mut Output<'_>) -> Result<()> {
//!         out.emit(format!("{:06}", line.len()).as_bytes(), b"")
//!     }
//! }
//!
//! struct Count;
//! impl Reducer for Count {
//!     fn reduce(&mut self, key: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result<()> {
//!         let mut count = 0u64;
//!         while values.next_value()?.is_some() {
//!             count += 1;
//!         }
//!         out.emit(key, count.to_string().as_bytes())
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Program::new()
//!         .define("lengths", |_| Ok(Logic::new().map(ByLength).reduce(Count)))
//!         .main(|driver, args| {
//!             let [input, output] = args else { return Err("usage: IN OUT".into()) };
//!             driver.run(&Job::new("lengths").input(input).output(output))?;
//!             Ok(())
//!         })
//! }
//! ```
//!
//! Keys and values are bytes, lent for the length of a call.

#![warn(missing_docs)]

mod acl;
pub mod builtin;
#[cfg(feature = "distcp")]
#[allow(missing_docs, reason = "only the executable uses it")]
mod distcp;
mod driver;
mod error;
pub mod format;
mod ids;
mod job;
mod link;
mod logic;
mod logic_name;
mod logs;
mod options;
mod order;
mod past;
mod processes;
mod properties;
mod runner;
mod scheduler;
mod shuffle;
mod stages;
mod staging;
mod status;
mod task;
mod total_order;
mod tuning;
mod watch;

/// The messages and the service of `schema/`.
#[allow(
    unreachable_pub,
    unused_qualifications,
    missing_docs,
    clippy::large_enum_variant,
    reason = "generated"
)]
mod wire {
    tonic::include_proto!("keelfs.compute.v1");
}

pub use driver::{Driver, Program, Sampler, StepState, Workflow};
pub use error::{BoxError, Fatal, Result};
pub use job::Job;
/// The client library, whose types appear in this one.
pub use keelfs_client as client;
pub use logic::Logic;
pub use order::{ByteOrder, HashPartitioner, Order, Partitioner};
pub use properties::Properties;
pub use stages::{Combiner, Mapper, Output, RecordLoop, Records, Reducer, Values};
pub use status::{Attempt, JobState, JobStatus, Phase, Priority};
pub use task::{Counter, InputFile, Task};

/// What the `keelfs` executable needs in order to host jobs. It is not for other programs, and
/// changes without notice.
#[doc(hidden)]
pub mod host {
    #[cfg(feature = "distcp")]
    pub use crate::distcp::face as distcp;
    pub use crate::driver::replay::{Replay, Replayed, replay};
    pub use crate::format::options::list;
    pub use crate::format::render::render_text;
    pub use crate::format::signature::is_plain_text;
    pub use crate::logs::AttemptLog;
    pub use crate::options::assignment;
    pub use crate::past::PastAttempt;
    pub use crate::runner::{
        Destination, LAST_LINES, Runner, RunnerConfig, Sandbox, ScratchLimit, TASK_USER,
    };
    pub use crate::scheduler::{PolicyName, Queue, Scheduler, SchedulerConfig};
    pub use crate::watch::{Jobs, attempt_logs, overview, past_attempts};
    pub use crate::wire::{Overview, QueueView, RunnerView};
}
