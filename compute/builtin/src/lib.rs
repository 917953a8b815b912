//! The jobs that every node can run without a program being shipped: commands and Hadoop Streaming,
//! word count and grep, sort, join, and TeraSort.
//!
//! Each job has a constructor, which puts its arguments into a job's properties, and a function
//! that builds its logic from those properties in every task. [`registry`] finds that function by
//! the logic's name. `keelfs_compute::builtin` re-exports the constructors.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

mod command;
mod constructor;
mod count;
mod join;
mod keys;
pub mod registry;
mod sort;
mod tables;
mod tera;

pub use command::{Commands, streaming};
pub use count::{grep, wordcount};
pub use join::{Join, JoinStrategy};
pub use sort::{sort, sort_by, top};
pub use tera::{teragen, terasort, teravalidate};
