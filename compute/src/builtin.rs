//! Jobs that every node can run without a program being shipped.
//!
//! Each function returns a [`Job`](crate::Job) that lacks only its output, and can be tuned like
//! any other.

#[doc(inline)]
pub use keelfs_builtin::{
    Commands, Join, JoinStrategy, grep, sort, sort_by, streaming, teragen, terasort, teravalidate,
    top, wordcount,
};
