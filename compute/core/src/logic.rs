//! The code of a job, stage by stage.

use keelfs_formats::input::{Consumer, Detect, InputFormat};
use keelfs_formats::output::{OutputFormat, Shape, Text};
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::properties::Properties;
use keelfs_job_protocol::read_options::ReadOptions;

use crate::order::{HashPartitioner, Order, Partitioner};
use crate::stages::{Combiner, Mapper, PassOn, RecordLoop, Reducer};

/// What a job does to its records. Each task builds its own copy.
///
/// Records go through the stages in this order, whatever the order of the calls:
///
/// | Stage | Default |
/// | --- | --- |
/// | [`read`](Logic::read) | by each file's name and first bytes |
/// | [`map_loop`](Logic::map_loop), then each [`map`](Logic::map) | none |
/// | [`partition`](Logic::partition), [`sort`](Logic::sort) | [`HashPartitioner`], [`ByteOrder`](crate::order::ByteOrder) |
/// | [`combine_loop`](Logic::combine_loop), [`combine`](Logic::combine) | none |
/// | [`group`](Logic::group) | the sort order |
/// | [`reduce`](Logic::reduce) or [`reduce_loop`](Logic::reduce_loop), then each [`map_reduced`](Logic::map_reduced) | none |
/// | [`write`](Logic::write) | [`Text`] |
///
/// A job with no reducers goes from its mappers straight to `write`.
pub struct Logic {
    /// `None` until [`Logic::settle_input`] puts the default in its place.
    input: Option<Box<dyn InputFormat>>,
    /// Whether the reader obeys the job's `keelfs.input.format` and the like.
    follows_options: bool,
    pub(crate) map_loop: Box<dyn RecordLoop>,
    pub(crate) mappers: Vec<Box<dyn Mapper>>,
    pub(crate) partitioner: Box<dyn Partitioner>,
    /// `None` is byte order, in which a total order can find partitions with a trie.
    pub(crate) order: Option<Box<dyn Order>>,
    pub(crate) combine_loop: Option<Box<dyn RecordLoop>>,
    pub(crate) combiner: Option<Box<dyn Combiner>>,
    pub(crate) grouping: Option<Box<dyn Order>>,
    #[doc(hidden)]
    pub reduce: Option<Reduce>,
    pub(crate) reduced_mappers: Vec<Box<dyn Mapper>>,
    #[doc(hidden)]
    pub output: Box<dyn OutputFormat>,
    #[doc(hidden)]
    pub shape: Shape,
    /// The maps write the part files themselves, and the reduces only add up what they report.
    #[doc(hidden)]
    pub maps_write_parts: bool,
}

/// The two forms that a reducer can take.
pub enum Reduce {
    Groups(Box<dyn Reducer>),
    Loop(Box<dyn RecordLoop>),
}

impl Default for Logic {
    fn default() -> Logic {
        Logic {
            input: None,
            follows_options: false,
            map_loop: Box::new(PassOn),
            mappers: Vec::new(),
            partitioner: Box::new(HashPartitioner),
            order: None,
            combine_loop: None,
            combiner: None,
            grouping: None,
            reduce: None,
            reduced_mappers: Vec::new(),
            output: Box::new(Text::new()),
            shape: Shape::default(),
            maps_write_parts: false,
        }
    }
}

impl Logic {
    /// Logic with every stage at its default, which copies the input's lines to the output.
    pub fn new() -> Logic {
        Logic::default()
    }

    /// Sets how files become records.
    #[must_use]
    pub fn read(self, format: impl InputFormat + 'static) -> Logic {
        Logic { input: Some(Box::new(format)), follows_options: false, ..self }
    }

    /// Sets a reader that was made from the job's [`ReadOptions`].
    #[doc(hidden)]
    pub fn read_as_told(self, format: impl InputFormat + 'static) -> Logic {
        Logic { follows_options: true, ..self.read(format) }
    }

    /// Sets the default reader.
    #[doc(hidden)]
    pub fn detect(self, properties: &Properties, consumer: Consumer) -> Result<Logic> {
        Ok(self.read_as_told(Detect::new(ReadOptions::of(properties)?, consumer)?))
    }

    /// Fills in the default reader, and refuses options that a reader of the logic's own would
    /// ignore.
    #[doc(hidden)]
    pub fn settle_input(self, properties: &Properties) -> Result<Logic> {
        let options = ReadOptions::of(properties)?;
        match self.input {
            None => self.detect(properties, Consumer::Program),
            Some(_)
                if !self.follows_options
                    && (options.format.is_some() || options.describes_table()) =>
            {
                Err("this job has a reader of its own, and takes no format, header or columns"
                    .into())
            }
            Some(_) => Ok(self),
        }
    }

    #[doc(hidden)]
    pub fn input(&self) -> &dyn InputFormat {
        self.input.as_deref().expect("a program settles the input of the logic that it returns")
    }

    pub(crate) fn take_input(&mut self) -> Box<dyn InputFormat> {
        self.input.take().expect("a program settles the input of the logic that it returns")
    }

    #[doc(hidden)]
    pub fn shaped(self, shape: Shape) -> Logic {
        Logic { shape, ..self }
    }

    /// Sets a first mapper that reads the input's records in a loop of its own, instead of being
    /// called for each record.
    #[must_use]
    pub fn map_loop(self, mapper: impl RecordLoop + 'static) -> Logic {
        Logic { map_loop: Box::new(mapper), ..self }
    }

    /// Adds a mapper, which gets the records that the previous mapper emits. All of a job's mappers
    /// run in the same task.
    #[must_use]
    pub fn map(mut self, mapper: impl Mapper + 'static) -> Logic {
        self.mappers.push(Box::new(mapper));
        self
    }

    /// Sets the partitioner, which chooses the reducer of each record.
    /// [`Job::total_order`](crate::job::Job::total_order) overrules the partitioner.
    #[must_use]
    pub fn partition(self, partitioner: impl Partitioner + 'static) -> Logic {
        Logic { partitioner: Box::new(partitioner), ..self }
    }

    /// Sets the order in which a reducer gets its keys.
    #[must_use]
    pub fn sort(self, order: impl Order + 'static) -> Logic {
        Logic { order: Some(Box::new(order)), ..self }
    }

    /// Sets a combiner, which runs whenever sorted records are written to a disk.
    #[must_use]
    pub fn combine(self, combiner: impl Combiner + 'static) -> Logic {
        Logic { combiner: Some(Box::new(combiner)), ..self }
    }

    /// Sets a combiner that is run on each full sort buffer, with equal keys together. What it
    /// emits is partitioned and sorted again.
    #[must_use]
    pub fn combine_loop(self, combiner: impl RecordLoop + 'static) -> Logic {
        Logic { combine_loop: Some(Box::new(combiner)), ..self }
    }

    /// Sets how sorted records are grouped for the reducer: neighbouring keys that `order` finds
    /// equal make one group.
    #[must_use]
    pub fn group(self, order: impl Order + 'static) -> Logic {
        Logic { grouping: Some(Box::new(order)), ..self }
    }

    /// Sets the reducer.
    #[must_use]
    pub fn reduce(self, reducer: impl Reducer + 'static) -> Logic {
        Logic { reduce: Some(Reduce::Groups(Box::new(reducer))), ..self }
    }

    /// Sets a reducer that reads the sorted records in a loop of its own, instead of being called
    /// for each group.
    #[must_use]
    pub fn reduce_loop(self, reducer: impl RecordLoop + 'static) -> Logic {
        Logic { reduce: Some(Reduce::Loop(Box::new(reducer))), ..self }
    }

    /// Adds a mapper after the reducer, in the same task.
    #[must_use]
    pub fn map_reduced(mut self, mapper: impl Mapper + 'static) -> Logic {
        self.reduced_mappers.push(Box::new(mapper));
        self
    }

    /// Sets how records become files.
    #[must_use]
    pub fn write(self, format: impl OutputFormat + 'static) -> Logic {
        Logic { output: Box::new(format), ..self }
    }
}
