//! Mappers, combiners and reducers that are commands, which read lines and write lines.
//!
//! `keelfs job run` ([`Commands`]) gives its commands to a shell. Hadoop Streaming ([`streaming`])
//! follows Hadoop's rules instead. Both run each command as a `stage`.

mod batches;
mod environment;
mod flags;
mod hadoop;
mod key_fields;
mod lines;
mod lookup;
mod pipe;
mod pipefail;
mod program;
mod shell_syntax;
mod stage;

pub use flags::streaming;
pub use hadoop::lines_per_map;
pub(crate) use hadoop::{INPUT_FORMAT, logic as streaming_logic};
use keelfs_codec::file_format::Format;
use keelfs_compute_core::job::Job;
use keelfs_compute_core::logic::Logic;
use keelfs_formats::input::Consumer;
use keelfs_formats::output::Text;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::properties::Properties;
use keelfs_job_protocol::read_options::ReadOptions;
use lines::{InputLineFormat, OutputSplitter};
use program::CommandLine;
use stage::CommandStage;

use crate::constructor::job;

const MAPPER: &str = "command.mapper";
const COMBINER: &str = "command.combiner";
const REDUCER: &str = "command.reducer";
const FILE_NAMES: &str = "command.file.names";

/// A job of shell commands, each of which reads lines and writes lines.
///
/// A line's key is what comes before its first tab. A reducer gets the mappers' lines unchanged,
/// and sorted by key.
#[derive(Clone, Debug)]
#[must_use]
pub struct Commands(Job);

impl Commands {
    /// Starts a job whose mapper is `command`, and which has no reducer.
    pub fn mapper(command: &str) -> Commands {
        Commands(job("run").set(MAPPER, command))
    }

    /// Sets the combiner: a command that reads a map's sorted lines, and writes fewer lines of the
    /// same form.
    pub fn combiner(self, command: &str) -> Commands {
        Commands(self.0.set(COMBINER, command))
    }

    /// Sets the reducer's command.
    pub fn reducer(self, command: &str) -> Commands {
        Commands(self.0.set(REDUCER, command))
    }

    /// Starts each line that the mapper gets with the path of its file and a tab.
    pub fn with_file_names(self, wanted: bool) -> Commands {
        Commands(self.0.set(FILE_NAMES, wanted))
    }

    /// The job, which still needs its input and output.
    pub fn job(self) -> Job {
        self.0
    }
}

pub(crate) fn shell_logic(properties: &Properties) -> Result<Logic> {
    if [MAPPER, COMBINER, REDUCER]
        .iter()
        .any(|key| properties.get(key).is_some_and(|line| line.trim().is_empty()))
    {
        return Err("a command is empty".into());
    }
    let stage = |key, feed| {
        let program = CommandLine::Shell(properties.get(key)?.into());
        Some(CommandStage {
            program: Some(program),
            feed,
            fields: OutputSplitter::whole_lines(),
            needs_records: false,
            is_mapper: key == MAPPER,
        })
    };
    let mapper_feed = if properties.flag(FILE_NAMES, false)? {
        InputLineFormat::FileAndValue
    } else {
        InputLineFormat::Value
    };
    let is_whole = ReadOptions::of(properties)?.format == Some(Format::WholeFile);
    if is_whole && matches!(mapper_feed, InputLineFormat::FileAndValue) {
        return Err(
            "a whole file is passed unchanged; its name is in $mapreduce_map_input_file".into()
        );
    }
    let mut logic =
        Logic::new().detect(properties, Consumer::Command)?.write(Text::separated_by(""));
    logic = logic.map_loop(stage(MAPPER, mapper_feed).ok_or("the job has no mapper")?);
    logic = stage(COMBINER, InputLineFormat::Pair(Vec::new()))
        .into_iter()
        .fold(logic, Logic::combine_loop);
    Ok(stage(REDUCER, InputLineFormat::Pair(Vec::new()))
        .into_iter()
        .fold(logic, Logic::reduce_loop))
}
