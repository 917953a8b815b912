//! The sort and shuffle: how records get from the maps to the reduces, in order of key.
//!
//! # The problem
//!
//! A word count has 100 maps and 4 reduces. Any map may emit `apple`, and one reduce must see all
//! of those records together. A map may emit far more than its memory holds, so may the share of
//! one reduce, and a map's node may die before every reduce has read from it.
//!
//! # Words
//!
//! A *partition* is the records that are meant for one reduce. A *sorted run* holds a *segment* of
//! sorted records for each partition. To *spill* is to write a run to a local disk.
//!
//! # The map side
//!
//! 1. The [`Sorter`] gives each record its partition, and copies it into the sort buffer.
//! 2. When the buffer is full, it is sorted by partition and key, and spilled as a run. The job's
//!    combiner folds the values of equal keys on the way.
//! 3. After the last record, the runs are merged into one. That file is the map's output, and the
//!    runner serves it after the task's process has ended.
//!
//! With two reduces, a combiner that adds, and a buffer that fills once:
//!
//! ```text
//!               partition 0          partition 1
//! first spill   apple 2, pear 1      fig 1
//! second spill  apple 1              fig 3, plum 1
//! output        apple 3, pear 1      fig 4, plum 1
//! ```
//!
//! # The reduce side
//!
//! 1. [`gather()`] asks the scheduler where the finished maps' outputs are, and several threads
//!    fetch this reduce's segment from each. Fetching starts while other maps still run.
//! 2. A segment that needs at most a quarter of the shuffle's memory is kept there, and a larger
//!    one goes to a disk. When two thirds of the memory are held, those segments are merged into
//!    one file. Files are merged too, when there are too many for one merge to read.
//! 3. The last [`Merge`] is never written. It streams its records straight to the reducer.
//!
//! # Invariants
//!
//! - Memory is bounded by the job's settings and its largest record, whatever the input's size. A
//!   record that is larger than the whole sort buffer is spilled as a run of its own.
//! - A reduce takes exactly one output of each map, even if the map was run twice.
//! - Damage is never read as records. Every block of a run has a checksum, which is checked when
//!   the block is fetched and again when it is read. An output that cannot be fetched is reported
//!   to the scheduler, which has the map run again.
//! - A map that is run again may emit other records, as one that samples at random does. So every
//!   output has a fingerprint, and a reduce reports the combined fingerprint of those that it has
//!   read. The scheduler can then tell whether all reduces have read the same outputs.
//! - The values of one key come in no particular order, and the combiner may run any number of
//!   times, or not at all.
//!
//! # Why the outputs are local files
//!
//! Storing map outputs in the cluster would spare the reruns when a node dies, but every job would
//! pay for replicating and syncing bytes that are read once. So nothing here is synced or outlives
//! its job. Tasks write and read the format only among themselves, and it carries no version.

mod buffer;
mod fetch;
mod gather;
mod merge;
mod run;
mod sorter;
mod spill;
#[cfg(test)]
mod tests;

pub(crate) use gather::gather;
pub(crate) use merge::Merge;
pub(crate) use run::SortedRun;
pub(crate) use sorter::Sorter;
pub(crate) use spill::{SpillPaths, Spiller};

/// Allocates memory that goes back to the kernel on drop, whereas the allocator might keep freed
/// memory. Huge pages save most of the page faults in filling it.
fn pages(bytes: usize) -> std::io::Result<memmap2::MmapMut> {
    let pages = memmap2::MmapMut::map_anon(bytes)?;
    // This is only a hint, and the kernel may have no huge pages.
    let _ = pages.advise(memmap2::Advice::HugePage);
    Ok(pages)
}
