//! Writing sorted records to the local disks, combining them on the way, and merging what is there.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use keelfs_formats::input::Records;
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::error::Result;

use super::merge::Merge;
use super::run::{SortedRun, SortedRunWriter};
use crate::order::Order;
use crate::stages::Combiner;

/// Hands out paths for a task's spill files, on each volume in turn.
pub(crate) struct SpillPaths {
    dirs: Vec<PathBuf>,
    /// The volume of the first file. It varies, so that tasks that write one file each do not all
    /// use the same volume.
    first: usize,
    made: AtomicUsize,
}

impl SpillPaths {
    pub(crate) fn new(dirs: Vec<PathBuf>, first: usize) -> SpillPaths {
        SpillPaths { dirs, first, made: AtomicUsize::new(0) }
    }

    pub(super) fn next_path(&self) -> PathBuf {
        let number = self.made.fetch_add(1, Ordering::Relaxed);
        self.dirs[(self.first + number) % self.dirs.len()].join(format!("spill-{number}"))
    }
}

/// Writes and merges the runs of one task.
pub(crate) struct Spiller<'a> {
    pub(crate) scratch: Arc<SpillPaths>,
    pub(crate) order: &'a dyn Order,
    pub(crate) combiner: Option<Box<dyn Combiner>>,
    pub(crate) partitions: usize,
    /// How many files one merge reads.
    pub(crate) factor: usize,
    /// The memory for the current blocks of those files. With huge records, a merge reads fewer
    /// files.
    pub(crate) merge_bytes: u64,
    pub(crate) compress: bool,
    pub(crate) files: Counter,
    pub(crate) bytes: Counter,
}

impl Spiller<'_> {
    /// Writes a run of the records that `open` gives for each partition.
    pub(super) fn write<R: Records>(
        &mut self,
        mut open: impl FnMut(usize) -> Result<R>,
    ) -> Result<SortedRun> {
        let mut run = self.create()?;
        for partition in 0..self.partitions {
            let mut records = open(partition)?;
            match &mut self.combiner {
                Some(combiner) => combine(&mut records, &mut **combiner, &mut run)?,
                None => {
                    while records.advance()? {
                        run.push(records.key(), records.value())?;
                    }
                }
            }
            run.end_partition()?;
        }
        run.finish()
    }

    /// Writes a run of one record.
    pub(super) fn write_one(
        &mut self,
        partition: usize,
        key: &[u8],
        value: &[u8],
    ) -> Result<SortedRun> {
        let mut run = self.create()?;
        for current in 0..self.partitions {
            if current == partition {
                run.push(key, value)?;
            }
            run.end_partition()?;
        }
        run.finish()
    }

    pub(super) fn merge(&mut self, runs: &[SortedRun]) -> Result<SortedRun> {
        let order = self.order;
        self.write(|partition| Merge::new(runs, partition, order))
    }

    /// Merges the smallest runs until at most `most` are left.
    ///
    /// Only the first pass merges fewer runs than it could, so that the fewest bytes are written
    /// twice. To get 12 runs down to 1 with a factor of 10, it merges the smallest 3, and then the
    /// 10 that are left.
    pub(crate) fn merge_down(&mut self, runs: &mut Vec<SortedRun>, most: usize) -> Result<()> {
        let largest = runs.iter().map(|run| run.largest_block).max().unwrap_or(0).max(1);
        let factor = ((self.merge_bytes / largest) as usize).clamp(2, self.factor);
        let most = most.min(factor);
        while runs.len() > most {
            runs.sort_by_key(|run| std::cmp::Reverse(run.bytes()));
            let count = (runs.len() - most - 1) % (factor - 1) + 2;
            let merged = self.merge(&runs.split_off(runs.len() - count))?;
            runs.push(merged);
        }
        Ok(())
    }

    fn create(&self) -> Result<SortedRunWriter> {
        self.files.add(1);
        SortedRunWriter::create(self.scratch.next_path(), self.compress, self.bytes.clone())
    }
}

/// Writes one record for each series of equal keys, with their values folded by `combiner`.
fn combine(
    records: &mut impl Records,
    combiner: &mut dyn Combiner,
    run: &mut SortedRunWriter,
) -> Result<()> {
    let (mut key, mut total, mut more) = (Vec::new(), Vec::new(), records.advance()?);
    while more {
        records.key().clone_into(&mut key);
        records.value().clone_into(&mut total);
        more = records.advance()?;
        while more && records.key() == key {
            combiner.combine(&key, &mut total, records.value())?;
            more = records.advance()?;
        }
        run.push(&key, &total)?;
    }
    Ok(())
}
