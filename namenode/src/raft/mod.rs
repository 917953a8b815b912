//! The edit log, which is the Raft log, and everything that `openraft` needs around it.
//!
//! One NameNode is a group of one, and commits by the same code as three. This module applies edits
//! to a [`keelfs_meta::State`] and writes its images. Of the rest of the NameNode it knows only the
//! [`StateObserver`] trait.

mod checkpoints;
mod codec;
mod directory;
mod dump;
mod errors;
mod full_disk;
#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod group;
mod image;
mod join_state;
mod joining;
mod log;
mod log_monitor;
mod machine;
mod membership;
mod network;
mod proposals;
mod proposer;
mod read_guard;
mod read_index;
mod rescue;
mod restore;
mod service;
mod start;
#[cfg(test)]
mod tests;
mod types;

pub use dump::dump;
pub(crate) use full_disk::{Urgency, watch_disk};
pub(crate) use group::Group;
pub(crate) use machine::StateObserver;
pub(crate) use proposals::{EncodedEdit, not_leader};
pub use restore::restore;
pub(crate) use service::PeerService;
pub(crate) use start::start;
