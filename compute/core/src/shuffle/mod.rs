//! From the maps to the reduces: sorting, spilling, merging and fetching.
//!
//! Nothing here is synced or outlives its job, so the format can change with any release: both ends
//! of a job are the same executable.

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
pub(crate) use run::Run;
pub(crate) use sorter::Sorter;
pub(crate) use spill::{Scratch, Spiller};

/// Memory that goes back to the kernel when it is dropped, which the allocator's might not. Huge
/// pages save most of the faults in filling it.
fn pages(bytes: usize) -> std::io::Result<memmap2::MmapMut> {
    let pages = memmap2::MmapMut::map_anon(bytes)?;
    // The kernel may lack them.
    let _ = pages.advise(memmap2::Advice::HugePage);
    Ok(pages)
}
