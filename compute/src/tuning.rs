//! The engine's settings for one job, read from its properties and checked.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use keelfs_client::{CreateOptions, Result};
use keelfs_proto::fail;
use keelfs_proto::limits::{REPLICATION_MAX, check_block_size};
use keelfs_proto::settings::HadoopSize;

use crate::Properties;
use crate::format::Codec;
use crate::properties::key;

pub(crate) const MAPS_MAX: u32 = 200_000;
pub(crate) const REDUCES_MAX: u32 = 10_000;
/// The sort buffer's offsets have 32 bits.
const SORT_MIB_MAX: u64 = 4095;

#[derive(Clone, Debug)]
pub(crate) struct Tuning {
    pub(crate) reduces: Option<u32>,
    /// A wish for at least this many maps.
    pub(crate) maps: u32,
    /// In bytes, for a map and for a reduce.
    pub(crate) memory: [u64; 2],
    pub(crate) attempts: [u32; 2],
    pub(crate) timeout: Option<Duration>,
    pub(crate) slow_start: f64,
    pub(crate) locality_wait: Duration,
    pub(crate) sort_bytes: usize,
    pub(crate) shuffle_bytes: u64,
    pub(crate) merge_factor: usize,
    pub(crate) fetchers: usize,
    pub(crate) compress_shuffle: bool,
    pub(crate) split_bytes: RangeInclusive<u64>,
    pub(crate) recursive: bool,
    pub(crate) combine_files: bool,
    pub(crate) codec: Option<Codec>,
    pub(crate) lazy_output: bool,
    pub(crate) part_options: CreateOptions,
}

impl Tuning {
    pub(crate) fn of(properties: &Properties) -> Result<Tuning> {
        let p = properties;
        refuse_others(p)?;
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
        let codec = p.parse(key::CODEC)?.unwrap_or(Codec::Deflate);
        Ok(Tuning {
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
            codec: p.flag(key::COMPRESS, false)?.then_some(codec),
            lazy_output: p.flag(key::LAZY_OUTPUT, false)?,
            part_options,
        })
    }

    /// A record is copied a few times on its way through a task.
    pub(crate) fn record_bytes_max(&self, reduce: bool) -> usize {
        (self.memory[usize::from(reduce)] / 4).min(1 << 30) as usize
    }
}

/// Keys of which only one value is supported.
fn refuse_others(properties: &Properties) -> Result<()> {
    for (key, only) in [
        (key::QUEUE, "default"),
        (key::SPECULATE_MAPS, "false"),
        (key::SPECULATE_REDUCES, "false"),
        (key::SHUFFLE_CODEC, "org.apache.hadoop.io.compress.Lz4Codec"),
    ] {
        if properties.get(key).is_some_and(|value| !value.trim().eq_ignore_ascii_case(only)) {
            fail!(Unsupported, "{key}: only {only} is supported");
        }
    }
    Ok(())
}

pub(crate) fn within<T: FromStr<Err: Display> + PartialOrd + Display>(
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

    fn tune(assignment: &str) -> Result<Tuning> {
        let (mut properties, (key, value)) =
            (Properties::default(), assignment.split_once('=').unwrap());
        properties.set(key, value);
        properties.check_supported(false).and_then(|()| Tuning::of(&properties))
    }

    #[test]
    fn older_names_and_hadoops_spellings_work() {
        assert_eq!(tune("mapred.reduce.tasks= 3 ").unwrap().reduces, Some(3));
        assert_eq!(tune("mapred.max.split.size=64m").unwrap().split_bytes, 1..=64 << 20);
        assert_eq!(tune("mapred.output.compress=TRUE").unwrap().codec, Some(Codec::Deflate));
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
            "mapreduce.map.speculative=true",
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
