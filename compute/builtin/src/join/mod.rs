//! Joining two sets of lines, or two tables, in three ways that give the same records.

mod property_keys;
mod sides;
mod strategies;

use std::path::Path;

use keelfs_compute_core::job::Job;
use keelfs_compute_core::job_inputs::JobInputs;
use keelfs_compute_core::logic::Logic;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::properties::{Properties, key};
use keelfs_job_protocol::read_options::as_list;
use property_keys::{KEEP_LEFT, ON, RIGHT_SEPARATOR, SEPARATOR, STRATEGY};
use sides::Sides;

use crate::constructor::{job, required};

/// How a join brings together the left and right records that have the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinStrategy {
    /// Both sides are shuffled, and are joined in the reducers. This strategy works on any input.
    Reduce,
    /// No shuffle: the first left file is merged with the first right file, the second with the
    /// second, and so on. Both sides must be the output of jobs with hash partitioning and the same
    /// number of reducers. The join checks this.
    Merge,
    /// No shuffle of records: every map holds the whole right side in memory.
    Hash,
}

/// A join on each record's first field, or on named columns. A record of output is the key, the
/// rest of a left record and the rest of a right one. Blank lines are skipped, and one key's right
/// records must fit in memory. The counters of the group `Join` say how many of each side found no
/// partner.
///
/// In CSV, TSV and Parquet, keys are compared as text without their quotes, or by value if Parquet
/// says that they are numbers or times, and an empty key matches nothing, as in SQL.
#[derive(Clone, Debug)]
#[must_use]
pub struct Join {
    strategy: JoinStrategy,
    separator: Option<String>,
    right_separator: Option<String>,
    on: String,
    keep_left: bool,
}

impl Join {
    /// An inner join of lines with tabs, or of tables if the files' names say so.
    pub fn new(strategy: JoinStrategy) -> Join {
        Join {
            strategy,
            separator: None,
            right_separator: None,
            on: String::new(),
            keep_left: false,
        }
    }

    /// Sets what ends a field, in the input and the output. With `,`, `;` or `|` the input is CSV.
    pub fn separator(self, separator: &str) -> Join {
        Join { separator: Some(separator.into()), ..self }
    }

    /// Sets a separate field separator for the right side. The right side is then read as a table,
    /// and not as plain lines.
    pub fn right_separator(self, separator: &str) -> Join {
        Join { right_separator: Some(separator.into()), ..self }
    }

    /// Joins on these columns. Each is a name, a number from 1, or `LEFT=RIGHT` if the sides
    /// differ.
    pub fn on(self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Join {
        Join { on: as_list(columns), ..self }
    }

    /// Keeps the left records that have no partner, with an empty right side.
    pub fn keep_left(self, keep_left: bool) -> Join {
        Join { keep_left, ..self }
    }

    /// The job that joins the files of `left` with those of `right`.
    pub fn of(self, left: impl AsRef<Path>, right: impl AsRef<Path>) -> Job {
        let job = job("join").input(&left).set(ON, self.on).set(KEEP_LEFT, self.keep_left);
        let job = self.separator.into_iter().fold(job, |job, text| job.set(SEPARATOR, text));
        let job =
            self.right_separator.into_iter().fold(job, |job, text| job.set(RIGHT_SEPARATOR, text));
        let job = job.set(STRATEGY, format!("{:?}", self.strategy));
        match self.strategy {
            JoinStrategy::Reduce => job.input(right),
            JoinStrategy::Hash => job.side_input(right),
            JoinStrategy::Merge => job.side_input(right).set(key::COMBINE_FILES, false),
        }
    }
}

pub(crate) fn prepare(properties: &mut Properties, inputs: &mut JobInputs<'_>) -> Result<()> {
    sides::prepare(properties, inputs)?;
    if properties.get(STRATEGY) == Some("Hash") {
        // A hash join becomes a reduce join in two cases. Output that is to be partitioned must be
        // shuffled anyway, and without a left file there is no map to look at the right side.
        let wants_reducers = properties.parse::<u32>(key::REDUCES)?.is_some_and(|count| count > 0);
        if wants_reducers || inputs.inputs[0].is_empty() {
            inputs.inputs.append(&mut inputs.side_inputs);
            properties.set(STRATEGY, "Reduce");
        }
        if !wants_reducers {
            properties.set(key::REDUCES, 1);
        }
    }
    Ok(())
}

pub(crate) fn logic(properties: &Properties) -> Result<Logic> {
    let (sides, keep_left) = (Sides::of(properties)?, required(properties, KEEP_LEFT)?);
    Ok(match properties.get(STRATEGY) {
        Some("Hash") => strategies::hash(sides, keep_left),
        Some("Merge") => strategies::merge(sides, keep_left),
        _ => strategies::reduce(sides, keep_left),
    })
}
