//! A job's properties: Hadoop's names for the engine's settings, and any others for its own code.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use keelfs_client::Result;
use keelfs_proto::fail;

/// A key that starts with one of these is the engine's, and an unknown one is an error.
const RESERVED: [&str; 9] =
    ["mapreduce.", "mapred.", "stream.", "yarn.", "dfs.", "fs.", "io.", "hadoop.", "keelfs."];

/// Declares keys in a module, and a table of them with the older names that mean the same.
macro_rules! keys {
    ($module:ident, $table:ident: $($name:ident = $key:literal $(| $old:literal)*,)*) => {
        pub mod $module {
            $(pub const $name: &str = $key;)*
        }
        const $table: &[(&str, &[&str])] = &[$(($module::$name, &[$($old),*])),*];
    };
}

keys! {
    key, KEYS:
    NAME = "mapreduce.job.name" | "mapred.job.name",
    REDUCES = "mapreduce.job.reduces" | "mapred.reduce.tasks",
    MAPS = "mapreduce.job.maps" | "mapred.map.tasks",
    QUEUE = "mapreduce.job.queuename" | "mapred.job.queue.name" | "mapred.fairscheduler.pool",
    PRIORITY = "mapreduce.job.priority" | "mapred.job.priority",
    VIEWERS = "mapreduce.job.acl-view-job",
    MODIFIERS = "mapreduce.job.acl-modify-job",
    RUNNING_MAPS = "mapreduce.job.running.map.limit",
    RUNNING_REDUCES = "mapreduce.job.running.reduce.limit",
    NODE_FAILURES = "mapreduce.job.maxtaskfailures.per.tracker" | "mapred.max.tracker.failures",
    START_TIMEOUT = "keelfs.task.start.timeout",
    SKIP_RECORDS = "mapreduce.map.skip.maxrecords" | "mapred.skip.map.max.skip.records",
    SKIP_GROUPS = "mapreduce.reduce.skip.maxgroups" | "mapred.skip.reduce.max.skip.groups",
    SKIP_AFTER = "mapreduce.task.skip.start.attempts" | "mapred.skip.attempts.to.start.skipping",
    SKIP_LIMIT = "keelfs.skip.limit",
    SEARCH_TIMEOUT = "keelfs.task.search.timeout",
    SPECULATE_MAPS = "mapreduce.map.speculative" | "mapred.map.tasks.speculative.execution",
    SPECULATE_REDUCES = "mapreduce.reduce.speculative" | "mapred.reduce.tasks.speculative.execution",
    MAP_MEMORY = "mapreduce.map.memory.mb" | "mapred.job.map.memory.mb",
    REDUCE_MEMORY = "mapreduce.reduce.memory.mb" | "mapred.job.reduce.memory.mb",
    MAP_ATTEMPTS = "mapreduce.map.maxattempts" | "mapred.map.max.attempts",
    REDUCE_ATTEMPTS = "mapreduce.reduce.maxattempts" | "mapred.reduce.max.attempts",
    TIMEOUT = "mapreduce.task.timeout" | "mapred.task.timeout",
    SLOW_START = "mapreduce.job.reduce.slowstart.completedmaps" | "mapred.reduce.slowstart.completed.maps",
    LOCALITY_WAIT = "keelfs.locality.wait",
    SORT_BUFFER = "mapreduce.task.io.sort.mb" | "io.sort.mb",
    MERGE_FACTOR = "mapreduce.task.io.sort.factor" | "io.sort.factor",
    FETCHERS = "mapreduce.reduce.shuffle.parallelcopies" | "mapred.reduce.parallel.copies",
    SHUFFLE_BUFFER = "mapreduce.reduce.shuffle.input.buffer.percent" | "mapred.job.shuffle.input.buffer.percent",
    COMPRESS_SHUFFLE = "mapreduce.map.output.compress" | "mapred.compress.map.output",
    SHUFFLE_CODEC = "mapreduce.map.output.compress.codec" | "mapred.map.output.compression.codec",
    SPLIT_MIN = "mapreduce.input.fileinputformat.split.minsize" | "mapred.min.split.size",
    SPLIT_MAX = "mapreduce.input.fileinputformat.split.maxsize" | "mapred.max.split.size",
    RECURSIVE = "mapreduce.input.fileinputformat.input.dir.recursive" | "mapred.input.dir.recursive",
    COMBINE_FILES = "keelfs.input.combine",
    FORMAT = "keelfs.input.format",
    HEADER = "keelfs.input.header",
    SEPARATOR = "keelfs.input.separator",
    QUOTES = "keelfs.input.quotes",
    COLUMNS = "keelfs.input.columns",
    RECORD_DELIMITER = "textinputformat.record.delimiter",
    OUTPUT_FORMAT = "keelfs.output.format",
    OUTPUT_COLUMNS = "keelfs.output.columns",
    COMPRESS = "mapreduce.output.fileoutputformat.compress" | "mapred.output.compress",
    CODEC = "mapreduce.output.fileoutputformat.compress.codec" | "mapred.output.compression.codec",
    OVERWRITE = "keelfs.output.overwrite",
    LAZY_OUTPUT = "keelfs.output.lazy",
    REPLICATION = "dfs.replication",
    BLOCK_SIZE = "dfs.blocksize" | "dfs.block.size",
}

// Only jobs of commands read these.
keys! {
    command_key, COMMAND_KEYS:
    MAP_INPUT_SEPARATOR = "stream.map.input.field.separator",
    IGNORE_KEY = "stream.map.input.ignoreKey",
    MAP_OUTPUT_SEPARATOR = "stream.map.output.field.separator",
    MAP_KEY_FIELDS = "stream.num.map.output.key.fields",
    REDUCE_INPUT_SEPARATOR = "stream.reduce.input.field.separator",
    REDUCE_OUTPUT_SEPARATOR = "stream.reduce.output.field.separator",
    REDUCE_KEY_FIELDS = "stream.num.reduce.output.key.fields",
    EXIT_IS_FAILURE = "stream.non.zero.exit.is.failure",
    REPORTER_PREFIX = "stream.stderr.reporter.prefix",
    // Accepted, but without effect on text output, as in Hadoop.
    COMPRESSION_TYPE = "mapreduce.output.fileoutputformat.compress.type" | "mapred.output.compression.type",
    LINES_PER_MAP = "mapreduce.input.lineinputformat.linespermap" | "mapred.line.input.format.linespermap",
    VARIABLE_LIMIT = "stream.jobconf.truncate.limit",
    RECORD_LENGTH = "fixedlengthinputformat.record.length",
    KEY_VALUE_SEPARATOR = "mapreduce.input.keyvaluelinerecordreader.key.value.separator" | "key.value.separator.in.input.line",
    OUTPUT_SEPARATOR = "mapreduce.output.textoutputformat.separator" | "mapred.textoutputformat.separator",
    KEY_FIELD_SEPARATOR = "mapreduce.map.output.key.field.separator" | "map.output.key.field.separator",
    PARTITIONER_OPTIONS = "mapreduce.partition.keypartitioner.options" | "mapred.text.key.partitioner.options",
    PARTITION_FIELDS = "num.key.fields.for.partition",
    COMPARATOR = "mapreduce.job.output.key.comparator.class" | "mapred.output.key.comparator.class",
    COMPARATOR_OPTIONS = "mapreduce.partition.keycomparator.options" | "mapred.text.key.comparator.options",
}

/// Named strings that every task of a job can read. `-D KEY=VALUE` sets one.
#[derive(Clone, Debug, Default)]
pub struct Properties(#[doc(hidden)] pub BTreeMap<String, String>);

impl Properties {
    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(current_name(key)).map(String::as_str)
    }

    /// The value of `key`, parsed. An error names the key.
    pub fn parse<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        let Some(text) = self.get(key) else { return Ok(None) };
        match text.trim().parse() {
            Ok(value) => Ok(Some(value)),
            Err(error) => fail!(InvalidInput, "{key}: cannot use {text:?}: {error}"),
        }
    }

    #[doc(hidden)]
    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        match self.get(key).map(|text| text.trim().to_ascii_lowercase()).as_deref() {
            None => Ok(default),
            Some(text @ ("true" | "false")) => Ok(text == "true"),
            Some(text) => fail!(InvalidInput, "{key}: {text:?} is neither true nor false"),
        }
    }

    #[doc(hidden)]
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.0.insert(current_name(key).into(), value.to_string());
    }

    /// Copies each property of `defaults` that is not set here.
    #[doc(hidden)]
    pub fn inherit(&mut self, defaults: &Properties) {
        for (key, value) in &defaults.0 {
            self.0.entry(key.clone()).or_insert_with(|| value.clone());
        }
    }

    /// Fails if a property looks like a setting of the engine, but would have no effect on this
    /// job.
    #[doc(hidden)]
    pub fn check_supported(&self, runs_commands: bool) -> Result<()> {
        let lists = |keys: &[(&str, _)], key: &str| keys.iter().any(|(known, _)| *known == key);
        for key in self.0.keys().filter(|key| !lists(KEYS, key)) {
            if lists(COMMAND_KEYS, key) {
                if !runs_commands {
                    fail!(Unsupported, "the property {key} applies only to Streaming jobs");
                }
            } else if RESERVED.iter().any(|prefix| key.starts_with(prefix)) {
                fail!(Unsupported, "the property {key} is not supported");
            }
        }
        Ok(())
    }
}

fn current_name(key: &str) -> &str {
    let renamed = KEYS.iter().chain(COMMAND_KEYS).find(|(_, old)| old.contains(&key));
    renamed.map_or(key, |(current, _)| current)
}

/// The deprecated Hadoop names that mean the same as `key`.
pub fn older_names(key: &str) -> &'static [&'static str] {
    KEYS.iter().chain(COMMAND_KEYS).find(|(current, _)| *current == key).map_or(&[], |(_, old)| old)
}
