//! Blocks: their ids, their states and refcounts, and the backups that keep them.
//!
//! Where a block's replicas are is not replicated, and so is not known here.

mod backups;
mod block;
mod ids;
mod refcounts;

pub use backups::Backups;
pub use block::BlockState;
pub(crate) use block::ReleaseCause;
pub use ids::BlockIds;
pub use refcounts::Blocks;
pub(crate) use refcounts::Refcounts;
