//! The traits that a job's code implements, and how records pass from one stage to the next.

use keelfs_formats::input::Records;
use keelfs_job_protocol::error::Result;

use crate::order::Order;
use crate::task::Task;

/// Turns each record into any number of records.
pub trait Mapper {
    /// Runs once in each task, before the first record.
    fn set_up(&mut self, _task: &Task) -> Result<()> {
        Ok(())
    }
    /// Handles one record.
    fn map(&mut self, key: &[u8], value: &[u8], out: &mut Output<'_>) -> Result<()>;
    /// Runs after the last record, unless the task has failed.
    fn clean_up(&mut self, _out: &mut Output<'_>) -> Result<()> {
        Ok(())
    }
}

/// Turns each group of records into any number of records. Groups come in order of key.
pub trait Reducer {
    /// Runs once in each task, before the first group.
    fn set_up(&mut self, _task: &Task) -> Result<()> {
        Ok(())
    }
    /// Handles one group, whose first key is `key`. Values that it leaves unread are skipped.
    fn reduce(&mut self, key: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result<()>;
    /// Runs after the last group, unless the task has failed.
    fn clean_up(&mut self, _out: &mut Output<'_>) -> Result<()> {
        Ok(())
    }
}

/// Folds the values of equal keys into one before the reducer sees them.
///
/// A combiner may run any number of times, on any subset of a key's values and on its own results.
pub trait Combiner {
    /// Adds `value` to `total`. For each key, `total` starts as one of that key's values.
    fn combine(&mut self, key: &[u8], total: &mut Vec<u8>, value: &[u8]) -> Result<()>;
}

/// A mapper, combiner or reducer that reads its records in a loop of its own, instead of being
/// called for each record or group.
pub trait RecordLoop {
    /// Checks that the stage has what it needs, such as a command that it runs. This is called at
    /// the start of each attempt of the job's first map, so that even a reducer's fault fails the
    /// job early.
    fn check(&self, _task: &Task) -> Result<()> {
        Ok(())
    }
    /// Reads `records`, and emits the results to `out`.
    fn run(&mut self, records: &mut dyn Records, out: &mut Output<'_>) -> Result<()>;
}

/// The end of a chain of stages: the sorter, or a part file.
#[doc(hidden)]
pub trait RecordSink {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()>;
}

/// Takes a stage's records to the next stage.
pub struct Output<'a> {
    task: &'a Task,
    chain: &'a mut [Box<dyn Mapper>],
    sink: &'a mut dyn RecordSink,
}

impl<'a> Output<'a> {
    /// Passes a record on to the next stage.
    #[inline]
    pub fn emit(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        match self.chain.split_first_mut() {
            None => self.sink.put(key, value),
            Some((next, chain)) => {
                next.map(key, value, &mut Output { task: self.task, chain, sink: self.sink })
            }
        }
    }

    /// The task that is running.
    #[inline]
    pub fn task(&self) -> &'a Task {
        self.task
    }
}

impl RecordSink for Output<'_> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.emit(key, value)
    }
}

/// Runs a chain of stages. What `head` emits goes through each mapper of `chain` in turn, and then
/// to `sink`. The mappers are cleaned up in order, so that what one emits at its end still passes
/// through the later ones.
pub(crate) fn run_chain(
    task: &Task,
    head: impl FnOnce(&mut Output<'_>) -> Result<()>,
    mut chain: &mut [Box<dyn Mapper>],
    sink: &mut dyn RecordSink,
) -> Result<()> {
    chain.iter_mut().try_for_each(|mapper| mapper.set_up(task))?;
    head(&mut Output { task, chain, sink })?;
    while let Some((first, rest)) = chain.split_first_mut() {
        first.clean_up(&mut Output { task, chain: rest, sink })?;
        chain = rest;
    }
    Ok(())
}

/// The loop that passes every record on.
pub struct PassOn;

impl RecordLoop for PassOn {
    fn run(&mut self, records: &mut dyn Records, out: &mut Output<'_>) -> Result<()> {
        while records.advance()? {
            out.emit(records.key(), records.value())?;
        }
        Ok(())
    }
}

/// The values of one group. They are streamed, so a group can be of any size.
pub struct Values<'a> {
    records: &'a mut dyn Records,
    grouping: &'a dyn Order,
    first_key: &'a [u8],
    at: Position,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    BeforeFirst,
    Within,
    AtNextGroup,
    AtEnd,
}

impl Values<'_> {
    /// The next value, or `None` at the end of the group.
    #[inline]
    pub fn next_value(&mut self) -> Result<Option<&[u8]>> {
        Ok(self.next_record()?.map(|(_, value)| value))
    }

    /// The next record of the group as a key and a value, or `None` at the group's end. If the
    /// logic sets a grouping order, the key can differ from the group's first key.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.at = match self.at {
            Position::BeforeFirst => Position::Within,
            Position::Within if !self.records.advance()? => Position::AtEnd,
            Position::Within
                if self.grouping.compare(self.first_key, self.records.key()).is_ne() =>
            {
                Position::AtNextGroup
            }
            unchanged => unchanged,
        };
        Ok((self.at == Position::Within).then(|| (self.records.key(), self.records.value())))
    }
}

/// Calls `reducer` for each group of sorted records.
pub(crate) fn reduce_groups(
    reducer: &mut dyn Reducer,
    grouping: &dyn Order,
    records: &mut dyn Records,
    out: &mut Output<'_>,
) -> Result<()> {
    let groups = out.task.own_counter("reduce input groups");
    reducer.set_up(out.task)?;
    let (mut key, mut more) = (Vec::new(), records.advance()?);
    while more {
        key.clear();
        key.extend_from_slice(records.key());
        let mut values = Values { records, grouping, first_key: &key, at: Position::BeforeFirst };
        reducer.reduce(&key, &mut values, out)?;
        while values.next_value()?.is_some() {}
        more = values.at == Position::AtNextGroup;
        groups.add_unshared(1);
    }
    reducer.clean_up(out)
}
