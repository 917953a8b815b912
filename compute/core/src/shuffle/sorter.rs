//! The map side: records in any order go in, and one run comes out, within a bounded memory.

use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;

use super::buffer::SortBuffer;
use super::run::Run;
use super::spill::Spiller;
use crate::order::{Order, Partitioner};
use crate::stages::{RecordLoop, Sink, run_chain};
use crate::task::Task;

pub(crate) struct Sorter<'a> {
    buffer: SortBuffer,
    order: &'a dyn Order,
    partitioner: &'a dyn Partitioner,
    partitions: u32,
    outlet: Outlet<'a>,
}

/// Where a full buffer goes.
enum Outlet<'a> {
    Disk(Spiller<'a>, Vec<Run>),
    /// A combiner that owns its loop may emit any keys in any order, so they are sorted again.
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
            outlet: Outlet::Disk(spiller, Vec::new()),
        })
    }

    /// Puts another buffer and a combiner in front.
    pub(crate) fn behind(
        self,
        bytes: usize,
        task: &'a Task,
        combiner: &'a mut dyn RecordLoop,
    ) -> Result<Sorter<'a>> {
        let Sorter { order, partitioner, partitions, .. } = self;
        let outlet = Outlet::Loop(task, combiner, Box::new(self));
        Ok(Sorter { buffer: SortBuffer::new(bytes)?, order, partitioner, partitions, outlet })
    }

    pub(crate) fn finish(mut self) -> Result<Run> {
        self.spill()?;
        drop(self.buffer);
        match self.outlet {
            Outlet::Loop(_, _, next) => next.finish(),
            Outlet::Disk(mut spiller, mut runs) => {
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
        match &mut self.outlet {
            Outlet::Disk(spiller, runs) => {
                runs.push(spiller.write(|at| Ok(buffer.records(at as u32..at as u32 + 1)))?);
            }
            Outlet::Loop(task, combiner, next) => {
                let mut records = buffer.records(0..self.partitions);
                run_chain(task, |out| combiner.run(&mut records, out), &mut [], &mut **next)?;
            }
        }
        self.buffer.clear();
        Ok(())
    }
}

impl Sink for Sorter<'_> {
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
        match &mut self.outlet {
            Outlet::Loop(_, _, next) => next.put(key, value),
            Outlet::Disk(spiller, runs) => {
                spiller.write_one(partition as usize, key, value).map(|run| runs.push(run))
            }
        }
    }
}
