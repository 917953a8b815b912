//! Snapshots: which there are, and the old rows that they still show.
//!
//! # The problem
//!
//! Taking a snapshot must cost the same for ten million files as for ten, and a file that no
//! snapshot covers must take no more memory than it would without snapshots. A clone of the state's
//! trees would do that, but only until the next restart, when each clone is loaded by itself. So
//! history is stored as rows, and only for what changes.
//!
//! # Epochs and versions
//!
//! Each snapshot gets the next *epoch*, a number that is never used twice. It *covers* the inodes
//! that are beneath its root at that moment. Nothing else happens when it is taken.
//!
//! Before a covered inode first changes, its row is copied into a *version*, which is numbered with
//! the epoch of the newest snapshot that covers the inode. The inode's other rows are not copied.
//! Instead each entry, extended attribute or range of bytes is *kept* in the inode's latest version
//! when it first changes. A kept row may also say that there was nothing: no such name, or a hole.
//!
//! A reader of the snapshot with epoch `e` looks at the inode's versions from `e` upwards, and
//! takes the first answer that it finds. If none has one, the live row has not changed since.
//!
//! ```text
//! snapshot 1, then overwrite b with B        version 1:  .b.
//! snapshot 2, then overwrite aB with XY      version 2:  aB.
//!                                            live:       XYc
//! snapshot 1 reads abc, and snapshot 2 reads aBc
//! ```
//!
//! A kept extent counts in its block's refcount like any other. So clones and packs need no rule of
//! their own, and repair knows nothing of snapshots.
//!
//! # Holders
//!
//! A version's *holder* is the newest snapshot that shows it. The holder's root is charged for what
//! the version keeps, and an index by holder lists what has changed between two snapshots.
//!
//! A deleted snapshot is *dying* until `Reap` edits have dealt with each version that it holds. The
//! version passes to an older snapshot that shows it too. If there is none, the inode's previous
//! version takes over the rows that it lacks, and the rest are freed.
//!
//! # Arrivals
//!
//! Whether a snapshot covers an inode is found by climbing to the root, as `query/coverage.rs`
//! does. That would go wrong for an inode that was moved into the tree after the snapshot. So an
//! inode that gets a name in a covered directory has the last epoch noted as its *arrival*, and no
//! snapshot up to that epoch covers it through its present names.

mod kept_extents;
mod kept_rows;
mod range_set;
mod registry;
mod schedules;
mod versions;

pub(crate) use kept_extents::{ExtentKeeper, KeptExtents};
pub(crate) use kept_rows::{KeptRows, RowKind};
pub(crate) use range_set::RangeSet;
pub(crate) use registry::{LISTING_SLOT, Snapshots, View, slot_of};
pub use schedules::Schedules;
pub(crate) use versions::{VersionId, Versions};

/// The epoch at which a reader sees the live rows.
pub(crate) const LIVE: u64 = u64::MAX;
