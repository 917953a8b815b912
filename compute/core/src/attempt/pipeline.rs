//! Putting a job's logic together as a map or as a reduce.
//!
//! A map is: split, mappers, and then the sorter or, without reducers, a part file. A reduce is:
//! fetched runs, merge, reducer, further mappers, and a part file.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use keelfs_formats::input::Records;
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::wire::MapOutput;

use super::selection::with_selection;
use super::split_records::SplitRecords;
use crate::logic::{Logic, Reduce};
use crate::order::{ByteOrder, Order};
use crate::part_file::PartFile;
use crate::shuffle::{Merge, SortedRun, Sorter, SpillPaths, Spiller, gather};
use crate::stages::{Combiner, Output, PassOn, RecordLoop, RecordSink, reduce_groups, run_chain};
use crate::task::Task;
use crate::total_order::TotalOrder;

/// Runs a map. Returns its output for the reduces, if the job has any.
pub(super) fn map(task: &Task, mut logic: Logic) -> Result<Option<MapOutput>> {
    if task.index() == 0 {
        check(task, &logic)?;
    }
    let input = logic.take_input();
    let mut records = SplitRecords::new(task, &*input);
    let head = |out: &mut Output<'_>| {
        with_selection(task, &mut records, None, |records| logic.map_loop.run(records, out))
    };
    if task.reduces() == 0 {
        let mut part = PartFile::new(task, logic.output, &logic.shape)?;
        run_chain(task, head, &mut logic.mappers, &mut part)?;
        return part.finish().map(|()| None);
    }

    let ranges = TotalOrder::new(&task.spec().split_points, logic.order.as_deref());
    let partitioner = if task.spec().total_order { &ranges } else { &*logic.partitioner };
    let order = logic.order.as_deref().unwrap_or(&ByteOrder);
    let (spiller, bytes) = (spiller(task, order, logic.combiner), task.tuning.sort_bytes);
    let sorter = match &mut logic.combine_loop {
        None => Sorter::new(bytes, partitioner, spiller)?,
        Some(combiner) => Sorter::new(bytes / 4, partitioner, spiller)?.with_combiner(
            bytes / 4 * 3,
            task,
            &mut **combiner,
        )?,
    };
    let mut sink = Counted(sorter, task.own_counter("map output records"));
    run_chain(task, head, &mut logic.mappers, &mut sink)?;
    Ok(Some(sink.0.finish()?.keep()))
}

/// Lets every stage of the job look for what it needs, so that a missing reducer command fails the
/// job before all the maps have run.
fn check(task: &Task, logic: &Logic) -> Result<()> {
    if task.reduces() > 0 {
        logic.combine_loop.as_ref().map(|combiner| combiner.check(task)).transpose()?;
        if let Some(Reduce::Loop(reducer)) = &logic.reduce {
            reducer.check(task)?;
        }
    }
    logic.map_loop.check(task)
}

pub(super) fn reduce(task: &Task, mut logic: Logic) -> Result<Option<MapOutput>> {
    let order = logic.order.as_deref().unwrap_or(&ByteOrder);
    let mut spiller = spiller(task, order, logic.combiner);
    let runs = match &task.local_outputs {
        None => {
            let (runs, fingerprint) = gather(task, &mut spiller)?;
            task.metrics.fingerprint.store(fingerprint, Relaxed);
            runs
        }
        Some(outputs) => {
            let borrow = |output| SortedRun::borrow(output, task.index() as usize);
            let mut runs = outputs.iter().map(borrow).collect();
            spiller.merge_down(&mut runs, task.tuning.merge_factor)?;
            runs
        }
    };
    let mut records = ReduceInput {
        task,
        records: Merge::new(&runs, 0, order)?,
        count: task.own_counter("reduce input records"),
        read: 0,
        bytes: runs.iter().map(SortedRun::bytes).sum(),
    };
    let grouping = logic.grouping.as_deref().unwrap_or(order);
    let head = |out: &mut Output<'_>| {
        with_selection(task, &mut records, Some(grouping), |records| match &mut logic.reduce {
            None => PassOn.run(records, out),
            Some(Reduce::Loop(reducer)) => reducer.run(records, out),
            Some(Reduce::Groups(reducer)) => reduce_groups(&mut **reducer, grouping, records, out),
        })
    };
    let mut part = PartFile::new(task, logic.output, &logic.shape)?;
    run_chain(task, head, &mut logic.reduced_mappers, &mut part)?;
    if logic.maps_write_parts { Ok(None) } else { part.finish().map(|()| None) }
}

fn spiller<'a>(
    task: &Task,
    order: &'a dyn Order,
    combiner: Option<Box<dyn Combiner>>,
) -> Spiller<'a> {
    let first_volume = (task.index() + task.attempt.number) as usize;
    Spiller {
        scratch: Arc::new(SpillPaths::new(task.scratch.clone(), first_volume)),
        order,
        combiner,
        partitions: if task.is_map() { task.reduces() as usize } else { 1 },
        factor: task.tuning.merge_factor,
        merge_bytes: task.memory_limit() / 8,
        compress: task.tuning.compress_shuffle,
        files: task.own_counter("spills"),
        bytes: task.own_counter("spilled bytes"),
    }
}

/// Counts the records that go to a sink.
struct Counted<S>(S, Counter);

impl<S: RecordSink> RecordSink for Counted<S> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.1.add_unshared(1);
        self.0.put(key, value)
    }
}

/// A reduce's merged input. Reading it is the second half of the task's progress, and fetching it
/// was the first.
struct ReduceInput<'a> {
    task: &'a Task,
    records: Merge<'a>,
    count: Counter,
    read: usize,
    /// The size of the runs as they are stored. If they are compressed, progress runs ahead.
    bytes: u64,
}

impl Records for ReduceInput<'_> {
    fn advance(&mut self) -> Result<bool> {
        let found = self.records.advance()?;
        if found {
            self.read += self.key().len() + self.value().len() + 2;
            if self.count.get() % 256 == 0 {
                self.task.set_progress(0.5 + self.read as f32 / self.bytes as f32 / 2.0);
            }
            self.count.add_unshared(1);
        }
        Ok(found)
    }

    fn key(&self) -> &[u8] {
        self.records.key()
    }

    fn value(&self) -> &[u8] {
        self.records.value()
    }
}
