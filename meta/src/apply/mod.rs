//! The operations behind edits. Each may span several groups of tables, and changes them only
//! through their owners' methods. Each checks all that can refuse it before it changes anything.

mod attributes;
mod commit;
mod contents;
mod context;
mod describe;
pub(crate) mod directory_leases;
mod dispatch;
mod history;
mod inodes;
mod lease_recovery;
mod locks;
mod names;
mod quotas;
mod reap;
mod relocation;
mod sessions;
mod snapshots;
pub(crate) mod tree_removal;
