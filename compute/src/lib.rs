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
//! Keys and values are bytes. A stage borrows them for one call, and must copy what it keeps.
//!
//! # Features
//!
//! Both features are on by default. A program that needs neither builds much faster with
//! `default-features = false`. A job that then needs one fails with an error that names it.
//!
//! | Feature | Needed to | Brings in |
//! | --- | --- | --- |
//! | `archives` | Ship a directory with [`Job::file`], or run a job with a [`Job::archive`] [locally](Driver::local) | `tar`, `zip` |
//! | `parquet` | Read or write Parquet | `parquet`, Arrow |
//!
//! The cluster's nodes unpack archives themselves, so a job that is submitted to them may ship an
//! archive without the feature.

#![warn(missing_docs)]

pub mod builtin;
pub mod format;

/// The client library, whose types appear in this one.
pub use keelfs_client as client;
#[doc(inline)]
pub use keelfs_compute_core::job::Job;
#[doc(inline)]
pub use keelfs_compute_core::logic::Logic;
#[doc(inline)]
pub use keelfs_compute_core::order::{ByteOrder, HashPartitioner, Order, Partitioner};
#[doc(inline)]
pub use keelfs_compute_core::sampler::Sampler;
#[doc(inline)]
pub use keelfs_compute_core::stages::{Combiner, Mapper, Output, RecordLoop, Reducer, Values};
#[doc(inline)]
pub use keelfs_compute_core::task::{InputFile, Task};
#[doc(inline)]
pub use keelfs_driver::driver::{Driver, Program};
#[doc(inline)]
pub use keelfs_driver::workflow::{StepState, Workflow};
#[doc(inline)]
pub use keelfs_formats::input::Records;
#[doc(inline)]
pub use keelfs_job_protocol::counter::Counter;
#[doc(inline)]
pub use keelfs_job_protocol::error::{BoxError, Fatal, Result};
#[doc(inline)]
pub use keelfs_job_protocol::properties::Properties;
#[doc(inline)]
pub use keelfs_job_protocol::status::{Attempt, JobState, JobStatus, Phase, Priority};
