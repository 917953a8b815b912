//! Globs: patterns over names of any bytes, and their expansion to the paths that they match.
//!
//! The shell, a job's inputs and distcp's sources all expand globs here. Each supplies a
//! [`GlobTree`], which says how its file system is read and what becomes of a failure.

mod expansion;
mod pattern;

pub use expansion::{Glob, GlobTree};
pub use pattern::{Pattern, alternatives, has_magic};
