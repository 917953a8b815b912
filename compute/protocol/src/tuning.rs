//! The engine's settings for one job, read from its properties and checked.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use keelfs_client::{CreateOptions, Result};
use keelfs_proto::fail;
use keelfs_proto::limits::{REPLICATION_MAX, check_block_size};
use keelfs_proto::settings::HadoopSize;

use crate::acl::Acl;
use crate::properties::{Properties, key};
use crate::read_options::ReadOptions;
use crate::status::Priority;
use crate::wire::Spec;
use crate::write_options::WriteOptions;

pub const DEFAULT_QUEUE: &str = "default";
pub const MAPS_MAX: u32 = 200_000;
pub const REDUCES_MAX: u32 = 10_000;
/// The largest sort buffer, in MiB. Offsets into the buffer have 32 bits.
const SORT_MIB_MAX: u64 = 4095;

/// A job's settings. Arrays of two hold the value for maps, and then the value for reduces.
#[derive(Clone, Debug)]
pub struct JobSettings {
    pub reduces: Option<u32>,
    /// The number of maps that the user has asked for, as a hint for splitting the input.
    pub maps: u32,
    /// The memory limit of a task, in bytes.
    pub memory: [u64; 2],
    /// How many times a task may fail before its job fails.
    pub attempts: [u32; 2],
    /// How long an attempt may go without activity.
    pub timeout: Option<Duration>,
    pub start_timeout: Duration,
    pub queue: String,
    pub priority: Priority,
    pub viewers: Acl,
    pub modifiers: Acl,
    /// How many of the job's attempts may run at once.
    pub running_max: [u32; 2],
    pub speculate: [bool; 2],
    /// The failures on one node after which the job avoids it.
    pub node_failures: u32,
    /// How many records or groups may be skipped together with a bad one. Zero turns skip mode off.
    pub skip_width: [u64; 2],
    /// The failures of a task after which it runs in skip mode.
    pub(crate) skip_after: u32,
    /// How many separate ranges one task may skip.
    pub skip_limit: usize,
    /// The share of the maps that must be done before reduces start.
    pub slow_start: f64,
    pub locality_wait: Duration,
    pub sort_bytes: usize,
    pub shuffle_bytes: u64,
    pub merge_factor: usize,
    pub fetchers: usize,
    pub compress_shuffle: bool,
    pub split_bytes: RangeInclusive<u64>,
    pub recursive: bool,
    pub combine_files: bool,
    pub input: ReadOptions,
    pub output: WriteOptions,
    pub overwrite: bool,
    pub lazy_output: bool,
    pub part_options: CreateOptions,
}

impl JobSettings {
    /// Parses and checks the settings. An error names the property.
    pub fn of(properties: &Properties) -> Result<JobSettings> {
        let p = properties;
        check_shuffle_codec(p)?;
        within(p, key::SEARCH_TIMEOUT, 0..=u32::MAX)?;
        let memory = |key| within(p, key, 64..=1u64 << 20).map(|mib| mib.unwrap_or(1024));
        let memory_mib = [memory(key::MAP_MEMORY)?, memory(key::REDUCE_MEMORY)?];
        let attempts = |key| within(p, key, 1..=100).map(|count| count.unwrap_or(4));
        let sort_mib = within(p, key::SORT_BUFFER, 1..=SORT_MIB_MAX.min(memory_mib[0] * 3 / 4))?;
        let shuffle_share = within(p, key::SHUFFLE_BUFFER, 0.0..=0.75)?.unwrap_or(0.4);
        let size = |key| Result::<_>::Ok(p.parse::<HadoopSize>(key)?.map(|size| size.0));
        let split_min = size(key::SPLIT_MIN)?.unwrap_or(1).max(1);
        let timeout = within(p, key::TIMEOUT, 0..=u64::from(u32::MAX))?.unwrap_or(600_000);
        let locality_wait = within(p, key::LOCALITY_WAIT, 0..=3_600_000)?.unwrap_or(2000);

        let mut part_options = CreateOptions::new();
        if let Some(copies) = within(p, key::REPLICATION, 1..=REPLICATION_MAX)? {
            part_options = part_options.replication(copies);
        }
        if let Some(bytes) = size(key::BLOCK_SIZE)? {
            check_block_size(bytes).map_err(|error| error.context(key::BLOCK_SIZE))?;
            part_options = part_options.block_size(bytes);
        }
        let start_timeout = within(p, key::START_TIMEOUT, 1..=u64::from(u32::MAX))?;
        // In Hadoop, 0 and less mean no limit.
        let limit = |key| {
            let limit = p.parse::<i32>(key)?.and_then(|limit| u32::try_from(limit).ok());
            Result::<_>::Ok(limit.filter(|limit| *limit > 0).unwrap_or(u32::MAX))
        };
        let width = |key| p.parse(key).map(Option::unwrap_or_default);
        let tuning = JobSettings {
            start_timeout: Duration::from_millis(start_timeout.unwrap_or(600_000)),
            queue: p.get(key::QUEUE).map_or(DEFAULT_QUEUE, str::trim).into(),
            priority: p.parse(key::PRIORITY)?.unwrap_or_default(),
            viewers: Acl::new(p.get(key::VIEWERS).unwrap_or_default()),
            modifiers: Acl::new(p.get(key::MODIFIERS).unwrap_or_default()),
            running_max: [limit(key::RUNNING_MAPS)?, limit(key::RUNNING_REDUCES)?],
            speculate: [p.flag(key::SPECULATE_MAPS, true)?, p.flag(key::SPECULATE_REDUCES, true)?],
            node_failures: within(p, key::NODE_FAILURES, 1..=1_000_000)?.unwrap_or(3),
            skip_width: [width(key::SKIP_RECORDS)?, width(key::SKIP_GROUPS)?],
            skip_after: within(p, key::SKIP_AFTER, 0..=99)?.unwrap_or(2),
            skip_limit: within(p, key::SKIP_LIMIT, 1..=100_000)?.unwrap_or(100),
            reduces: within(p, key::REDUCES, 0..=REDUCES_MAX)?,
            maps: within(p, key::MAPS, 0..=MAPS_MAX)?.unwrap_or(1).max(1),
            memory: memory_mib.map(|mib| mib << 20),
            attempts: [attempts(key::MAP_ATTEMPTS)?, attempts(key::REDUCE_ATTEMPTS)?],
            timeout: (timeout > 0).then(|| Duration::from_millis(timeout)),
            slow_start: within(p, key::SLOW_START, 0.0..=1.0)?.unwrap_or(0.05),
            locality_wait: Duration::from_millis(locality_wait),
            sort_bytes: (sort_mib.unwrap_or(SORT_MIB_MAX.min(memory_mib[0] * 2 / 5)) as usize)
                << 20,
            shuffle_bytes: ((memory_mib[1] << 20) as f64 * shuffle_share) as u64,
            merge_factor: within(p, key::MERGE_FACTOR, 2..=500)?.unwrap_or(64),
            fetchers: within(p, key::FETCHERS, 1..=100)?.unwrap_or(5),
            compress_shuffle: p.flag(key::COMPRESS_SHUFFLE, false)?,
            split_bytes: split_min..=size(key::SPLIT_MAX)?.unwrap_or(u64::MAX).max(split_min),
            recursive: p.flag(key::RECURSIVE, true)?,
            combine_files: p.flag(key::COMBINE_FILES, true)?,
            input: ReadOptions::of(p)?,
            output: WriteOptions::of(p)?,
            overwrite: p.flag(key::OVERWRITE, false)?,
            lazy_output: p.flag(key::LAZY_OUTPUT, false)?,
            part_options,
        };
        if (0..2)
            .any(|kind| tuning.skip_width[kind] > 0 && tuning.skip_after >= tuning.attempts[kind])
        {
            let (key, after) = (key::SKIP_AFTER, tuning.skip_after);
            fail!(InvalidInput, "{key}: no attempt is left for skipping after {after} failures");
        }
        Ok(tuning)
    }

    pub fn of_spec(spec: &Spec) -> Result<JobSettings> {
        JobSettings::of(&Properties(spec.properties.clone()))
    }

    /// Whether a task that has failed so many times runs in skip mode.
    pub fn skips(&self, reduce: bool, failures: u32) -> bool {
        self.skip_width[usize::from(reduce)] > 0 && failures >= self.skip_after
    }

    /// The size of the largest record. It is a quarter of the task's memory, because a record is
    /// copied a few times on its way through a task.
    pub fn record_bytes_max(&self, reduce: bool) -> usize {
        (self.memory[usize::from(reduce)] / 4).min(1 << 30) as usize
    }
}

fn check_shuffle_codec(properties: &Properties) -> Result<()> {
    let (key, only) = (key::SHUFFLE_CODEC, "org.apache.hadoop.io.compress.Lz4Codec");
    if properties.get(key).is_some_and(|value| !value.trim().eq_ignore_ascii_case(only)) {
        fail!(Unsupported, "{key}: only {only} is supported");
    }
    Ok(())
}

/// Parses the property `key`, and fails if its value is outside `range`.
pub fn within<T: FromStr<Err: Display> + PartialOrd + Display>(
    properties: &Properties,
    key: &str,
    range: RangeInclusive<T>,
) -> Result<Option<T>> {
    match properties.parse(key)? {
        Some(value) if !range.contains(&value) => {
            let (least, most) = range.into_inner();
            fail!(InvalidInput, "{key}: {value} is outside the range from {least} to {most}")
        }
        value => Ok(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tune(assignment: &str) -> Result<JobSettings> {
        let (mut properties, (key, value)) =
            (Properties::default(), assignment.split_once('=').unwrap());
        properties.set(key, value);
        properties.check_supported(false).and_then(|()| JobSettings::of(&properties))
    }

    #[test]
    fn older_names_and_hadoops_spellings_work() {
        assert_eq!(tune("mapred.reduce.tasks= 3 ").unwrap().reduces, Some(3));
        assert_eq!(tune("mapred.max.split.size=64m").unwrap().split_bytes, 1..=64 << 20);
        assert_eq!(
            tune("mapred.output.compress=TRUE").unwrap().output.codec,
            Some(keelfs_codec::compression::Codec::Deflate)
        );
        assert_eq!(tune("mapreduce.task.timeout=0").unwrap().timeout, None);
        assert!(tune("my.own.key=anything").is_ok());
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for assignment in [
            "mapreduce.map.java.opts=-Xmx1g",
            "mapreduce.job.reduces=many",
            "mapreduce.job.reduces=10001",
            "mapreduce.job.reduce.slowstart.completedmaps=NaN",
            "mapreduce.map.speculative=maybe",
            "mapreduce.job.priority=urgent",
            "mapreduce.task.io.sort.mb=1000",
            "mapreduce.output.fileoutputformat.compress.codec=lzo",
            "stream.num.map.output.key.fields=2",
            "dfs.blocksize=1000",
        ] {
            let message = tune(assignment).unwrap_err().to_string();
            assert!(message.contains(assignment.split('=').next().unwrap()), "{message}");
        }
    }
}
