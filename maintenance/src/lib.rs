//! The daemons that look after a cluster through its client: the compactor, which each DataNode's
//! process hosts, and the trash emptier, which runs beside the leading NameNode.
//!
//! Neither is part of the node that hosts it. Each makes ordinary calls, so the NameNode applies
//! every rule to them as it does to any client.
//!
//! This crate is internal to KeelFS, and its interface changes without notice.
#![cfg_attr(not(test), warn(clippy::disallowed_methods))]
#![warn(missing_docs)]

mod compactor;
mod trash;

pub use compactor::Compactor;
pub use trash::TrashEmptier;
