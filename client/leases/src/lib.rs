//! A client's side of directory leases. [`keelfs_meta::sessions::DirectoryLeases`] has the design.
//!
//! [`Leases`] sits between a client's typed calls and the network. It asks for a lease with each
//! `mkdir`, and answers the calls that stay within a leased tree from that tree's
//! [`Shadow`](keelfs_meta::Shadow). For any other call that starts in the tree, it first gives the
//! lease back. So its user makes the same calls as without it, and need only [sync](Leases::sync)
//! and hear of [losses](Loss).
//!
//! | Module | Job |
//! | --- | --- |
//! | `leases` | Choosing between a lease and the network, and asking for leases |
//! | `lease` | One lease's calls, and the task that sends its queue and waits for its recall |
//! | `queue` | What a lease has queued, and what it is to do next. It does no I/O. |
//!
//! This crate is apart from `keelfs-client-core` so that users' programs do not compile the state
//! machine. It is internal to KeelFS, and its interface changes without notice.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod lease;
mod leases;
mod queue;

pub use lease::Replies;
pub use leases::Leases;
pub use queue::Loss;
