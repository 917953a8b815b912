//! The replicated state machine of the KeelFS NameNode: the namespace, the blocks, and who is
//! writing what.
//!
//! The leader turns each change into an [`Edit`](schema::Edit), and Raft hands the same edits in
//! the same order to every NameNode's [`State::apply`]. `apply` has no clock, randomness,
//! configuration or I/O, so all of them hold the same bytes. Whatever depends on such things, like
//! the time or a new block's pipeline, the leader has put into the edit. Which DataNodes are alive
//! and which replicas they hold is not replicated, and is left to `keelfs-namenode`, which `apply`
//! tells of what concerns it through [`Effect`]s.
//!
//! # Layers
//!
//! From the bottom up:
//!
//! | Module | Owns |
//! | --- | --- |
//! | [`schema`] | The messages of edits and rows |
//! | [`store`] | Copy-on-write trees, the encodings of keys and rows, the sections of an image |
//! | [`namespace`] | Inodes, directories, extents, attributes, ACLs, quotas and pending deletes |
//! | [`blocks`] | Block ids, block states and refcounts, and the backups that keep blocks |
//! | [`sessions`] | Sessions, leases of files and directories, open files and locks |
//! | [`snapshots`] | Snapshots, their schedules, and the old rows that they keep |
//! | [`retry_cache`], [`datanodes`], [`tokens`] | Replies, the DataNode registry, users' tokens |
//! | `state` | [`State`], which holds one of each group of tables |
//! | `query` | Resolving paths, and answering questions |
//! | `apply` | The operations behind edits |
//! | `verify` | Recounting every refcount, total and index from the rows |
//! | `shadow` | A client's copy of a directory that it has leased |
//!
//! Each table belongs to one struct and is private to that struct's file, whose methods keep its
//! indexes and counts right. An operation that spans groups calls those methods. A commit, for
//! example, has the extent map splice in an extent, and the extent map has `blocks` raise a
//! refcount.
//!
//! # Rules for an operation
//!
//! - It checks all that can refuse it before it changes anything. There is no rollback, so a
//!   refusal halfway would leave half a change behind.
//! - Its work is bounded. What may be large, such as freeing a deleted tree, is hidden from readers
//!   at once and finished by later `Reap` edits.
//! - An old log replays exactly as it did, so new behaviour is switched on by a feature level. That
//!   includes the text of refusals, because replies are stored in the retry cache.
//!
//! This crate is internal to KeelFS, and its interface changes without notice.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod apply;
pub mod blocks;
mod budget;
mod checks;
pub mod datanodes;
mod effect;
pub mod namespace;
mod optional;
mod query;
pub mod reach;
mod replies;
pub mod retry_cache;
mod safe_mode;
pub mod schema;
pub mod sessions;
mod shadow;
pub mod snapshots;
mod state;
pub mod store;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod tokens;
mod verify;

pub use effect::Effect;
pub use query::{ExtentOwner, ExtentPage, WalkEntry};
pub use replies::{DONE, asks_for_retry};
pub use safe_mode::is_allowed_in_safe_mode;
pub use shadow::{Grant, Made, Shadow};
pub use state::State;
