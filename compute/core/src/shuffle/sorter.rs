//! The map side of the shuffle: records go in unsorted, and one sorted run comes out. Memory stays
//! bounded, since each full buffer is spilled.

use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;

use super::buffer::SortBuffer;
use super::run::SortedRun;
use super::spill::Spiller;
use crate::order::{Order, Partitioner};
use crate::stages::{RecordLoop, RecordSink, run_chain};
use crate::task::Task;

pub(crate) struct Sorter<'a> {
    buffer: SortBuffer,
    order: &'a dyn Order,
    partitioner: &'a dyn Partitioner,
    partitions: u32,
    target: SpillTarget<'a>,
}

/// Where a full buffer goes.
enum SpillTarget<'a> {
    /// To a local disk, beside the runs that were spilled before.
    Disk(Spiller<'a>, Vec<SortedRun>),
    /// Through a combiner that owns its loop, into a second sorter. Such a combiner may emit any
    /// keys in any order, so they have to be sorted again.
    Loop(&'a Task, &'a mut dyn RecordLoop, Box<Sorter<'a>>),
}

impl<'a> Sorter<'a> {
    pub(crate) fn new(
        bytes: usize,
        partitioner: &'a dyn Partitioner,
        spiller: Spiller<'a>,
    ) -> Result<Sorter<'a>> {
        let (buffer, order, partitions) =
            (SortBuffer::new(bytes)?, spiller.order, spiller.partitions as u32);
        Ok(Sorter {
            buffer,
            order,
            partitioner,
            partitions,
            target: SpillTarget::Disk(spiller, Vec::new()),
        })
    }

    /// Returns a sorter that gathers records in a buffer of `bytes`, runs `combiner` on each full
    /// buffer, and passes the result to this sorter.
    pub(crate) fn with_combiner(
        self,
        bytes: usize,
        task: &'a Task,
        combiner: &'a mut dyn RecordLoop,
    ) -> Result<Sorter<'a>> {
        let Sorter { order, partitioner, partitions, .. } = self;
        let target = SpillTarget::Loop(task, combiner, Box::new(self));
        Ok(Sorter { buffer: SortBuffer::new(bytes)?, order, partitioner, partitions, target })
    }

    /// Spills what is left, and merges all spills into one run.
    pub(crate) fn finish(mut self) -> Result<SortedRun> {
        self.spill()?;
        drop(self.buffer);
        match self.target {
            SpillTarget::Loop(_, _, next) => next.finish(),
            SpillTarget::Disk(mut spiller, mut runs) => {
                spiller.merge_down(&mut runs, 1)?;
                runs.pop().map_or_else(|| spiller.merge(&[]), Ok)
            }
        }
    }

    fn spill(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        self.buffer.sort(self.order);
        let buffer = &self.buffer;
        match &mut self.target {
            SpillTarget::Disk(spiller, runs) => {
                runs.push(spiller.write(|at| Ok(buffer.records(at as u32..at as u32 + 1)))?);
            }
            SpillTarget::Loop(task, combiner, next) => {
                let mut records = buffer.records(0..self.partitions);
                run_chain(task, |out| combiner.run(&mut records, out), &mut [], &mut **next)?;
            }
        }
        self.buffer.clear();
        Ok(())
    }
}

impl RecordSink for Sorter<'_> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let (partitions, prefix) = (self.partitions, self.order.prefix(key));
        let partition = self.partitioner.partition(key, value, partitions);
        if partition >= partitions {
            fatal!("the partitioner chose partition {partition} of {partitions}");
        }
        if self.buffer.push(partition, prefix, key, value) {
            return Ok(());
        }
        self.spill()?;
        if self.buffer.push(partition, prefix, key, value) {
            return Ok(());
        }
        // The record is larger than the whole buffer.
        match &mut self.target {
            SpillTarget::Loop(_, _, next) => next.put(key, value),
            SpillTarget::Disk(spiller, runs) => {
                spiller.write_one(partition as usize, key, value).map(|run| runs.push(run))
            }
        }
    }
}
