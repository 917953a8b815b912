//! The subcommands that describe a job, and their translation into a `Job`. The command line and
//! flow files both use them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand, ValueEnum};
use keelfs_compute::builtin::{self, Commands, Join, JoinStrategy};
use keelfs_compute::{Job, Priority};
use keelfs_compute_core::generic_options::assignment;
use keelfs_job_protocol::read_options::list;

use super::formats::{Formats, unescape};
use crate::config::Size;

#[derive(Subcommand)]
pub(crate) enum Description {
    /// Run shell commands as mapper and reducer
    #[command(
        after_help = "Example:\n  keelfs job run --input '/logs/*.gz' --output /hits \\\n      \
                            --mapper \"cut -d' ' -f1\" --reducer 'uniq -c'"
    )]
    Run(RunArgs),
    /// Run a Hadoop Streaming job, with Hadoop's own options
    Streaming {
        /// Such as -input IN -output OUT -mapper m.py -file m.py; also --local, --detach, --json, --quiet
        #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true)]
        options: Vec<OsString>,
    },
    /// Count each word
    Wordcount(InputOutputArgs),
    /// Count what a regular expression matches, the most frequent first
    Grep {
        #[command(flatten)]
        files: InputOutputArgs,
        regex: String,
        /// Count this group of the expression rather than the whole match
        #[arg(default_value_t = 0)]
        group: usize,
    },
    /// Sort lines as bytes, or a table by columns, across all part files
    Sort {
        /// Columns by name or number, each perhaps with :desc, :number or :text, such as amount:desc,cust
        #[arg(long, value_name = "COLUMN,...")]
        by: Vec<String>,
        /// Keep only the first N records, in one part file
        #[arg(long, value_name = "N")]
        limit: Option<u64>,
        #[command(flatten)]
        files: InputOutputArgs,
    },
    /// Join two sets of lines on their first field, or two tables on columns
    Join {
        left: PathBuf,
        right: PathBuf,
        output: PathBuf,
        #[arg(long, value_enum, default_value = "reduce")]
        strategy: Strategy,
        /// Columns by name or number, as LEFT=RIGHT if the sides differ [default: the first]
        #[arg(long, value_name = "COLUMN,...")]
        on: Vec<String>,
        /// The separator of the right side, if it has another
        #[arg(long, value_name = "CHAR", value_parser = unescape)]
        right_separator: Option<String>,
        /// Keep left lines that have no partner
        #[arg(long)]
        keep_left: bool,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Write TeraSort's input: 100 bytes for each row
    Teragen {
        /// A number, or as in Hadoop 10k, 10m, 10b or 1t, which are powers of 1,000
        #[arg(value_parser = rows)]
        rows: u64,
        output: PathBuf,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Sort 100-byte records by their first 10 bytes
    Terasort(InputOutputArgs),
    /// Check that such records are sorted, and write their checksum
    Teravalidate(InputOutputArgs),
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Strategy {
    /// Shuffle both sides
    Reduce,
    /// Merge the part files of two jobs that had the same number of reducers
    Merge,
    /// Hold the right side in each map's memory
    Hash,
}

#[derive(Args)]
pub(crate) struct RunArgs {
    /// A file, a directory or a glob; may be repeated
    #[arg(long, required = true, value_name = "GLOB")]
    input: Vec<PathBuf>,
    /// The directory to make
    #[arg(long, value_name = "DIR")]
    output: PathBuf,
    /// The command that reads input lines. Its output up to each line's first tab is the key
    #[arg(long, value_name = "CMD")]
    mapper: String,
    /// A command that combines a map's sorted lines before they are shuffled
    #[arg(long, value_name = "CMD")]
    combiner: Option<String>,
    /// The command that reads the mappers' lines, sorted by key. Without it, those lines are the
    /// output
    #[arg(long, value_name = "CMD")]
    reducer: Option<String>,
    /// A local file or directory for the tasks' working directory; may be repeated
    #[arg(long, value_name = "PATH[#NAME]")]
    file: Vec<PathBuf>,
    /// Like --file, for a zip or tar archive that is unpacked
    #[arg(long, value_name = "PATH[#NAME]")]
    archive: Vec<PathBuf>,
    /// Start each input line with its file's path and a tab
    #[arg(long)]
    with_filename: bool,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Args)]
pub(crate) struct InputOutputArgs {
    /// A file, a directory or a glob
    input: PathBuf,
    /// The directory to make
    output: PathBuf,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Args)]
pub(crate) struct CommonArgs {
    /// How many reduce tasks, and so part files [default: one for each 256 MiB of input]
    #[arg(long, value_name = "N")]
    reducers: Option<u32>,
    /// The memory of each task [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// The most input for one map [default: a block]
    #[arg(long, value_name = "SIZE")]
    split_size: Option<Size>,
    /// Compress the output
    #[arg(long, value_name = "CODEC", value_parser = ["gzip", "zstd", "bzip2", "deflate", "xz", "lz4", "snappy"])]
    compress: Option<String>,
    /// Replace the output if it exists, once the job has succeeded
    #[arg(long)]
    overwrite: bool,
    /// The job's name in listings
    #[arg(long)]
    name: Option<String>,
    /// The queue to run in [default: default]
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// very_low, low, normal, high or very_high
    #[arg(long, value_name = "LEVEL")]
    priority: Option<Priority>,
    /// A property of the job; may be repeated
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    define: Vec<String>,
    #[command(flatten)]
    mode: RunMode,
    #[command(flatten)]
    formats: Formats,
}

/// The flags that say how the command runs and reports its job. They are not part of the job.
#[derive(Args, Clone, Copy, Default, PartialEq)]
pub(super) struct RunMode {
    /// Run the tasks on this machine, without the scheduler
    #[arg(long)]
    pub(super) local: bool,
    /// Print the job's id, and do not wait
    #[arg(long, conflicts_with = "local")]
    pub(super) detach: bool,
    /// Print the job's status as JSON
    #[arg(long)]
    pub(super) json: bool,
    /// Print no progress and no summary
    #[arg(long)]
    pub(super) quiet: bool,
}

impl Description {
    /// The names in the current directory that the commands of `job run` mention, and that no
    /// `--file` or `--archive` ships. For `bin/map.py`, the name is `bin`. Such a word may also be
    /// a program that the nodes have, so the names serve only to explain a failure.
    pub(super) fn unshipped_files(&self) -> BTreeSet<String> {
        let Description::Run(run) = self else { return BTreeSet::new() };
        let is_shipped = |name: &str| {
            let paths = run.file.iter().chain(&run.archive);
            let mut last_names = paths.filter_map(|path| path.file_name()?.to_str());
            last_names.any(|last| last.rsplit('#').next() == Some(name))
        };
        let commands = [&run.mapper].into_iter().chain(&run.combiner).chain(&run.reducer);
        commands
            .flat_map(|command| command.split_whitespace())
            .map(|word| word.trim_matches(['\'', '"']).trim_start_matches("./"))
            .filter(|word| Path::new(word).is_file())
            .filter_map(|word| word.split('/').next())
            .filter(|name| !matches!(*name, "" | "..") && !is_shipped(name))
            .map(String::from)
            .collect()
    }

    pub(super) fn into_job(self) -> Result<(Job, RunMode)> {
        let from = |make: &dyn Fn(PathBuf) -> Job, InputOutputArgs { input, output, common }| {
            common.apply(make(input).output(output))
        };
        match self {
            Description::Run(run) => run.into_job(),
            Description::Streaming { options } => streaming(options),
            Description::Wordcount(files) => from(&builtin::wordcount, files),
            Description::Grep { files, regex, group } => {
                from(&|input| builtin::grep(input, &regex, group), files)
            }
            Description::Sort { by, limit, files } => {
                let by: Vec<_> = by.iter().flat_map(|text| list(text)).collect();
                match limit {
                    Some(count) => from(&|input| builtin::top(input, &by, count), files),
                    None => from(&|input| builtin::sort_by(input, &by), files),
                }
            }
            Description::Terasort(files) => from(&builtin::terasort, files),
            Description::Teravalidate(files) => from(&builtin::teravalidate, files),
            Description::Teragen { rows, output, common } => {
                common.apply(builtin::teragen(rows).output(output))
            }
            Description::Join {
                left,
                right,
                output,
                strategy,
                on,
                right_separator,
                keep_left,
                mut common,
            } => {
                let join = Join::new(match strategy {
                    Strategy::Reduce => JoinStrategy::Reduce,
                    Strategy::Merge => JoinStrategy::Merge,
                    Strategy::Hash => JoinStrategy::Hash,
                });
                // The join gets the separator instead of the input format, because a join of lines
                // accepts a separator of any length.
                let separator = common.formats.separator.take();
                let join = separator.as_deref().into_iter().fold(join, Join::separator);
                let join = right_separator.as_deref().into_iter().fold(join, Join::right_separator);
                let join = join.on(on.iter().flat_map(|text| list(text))).keep_left(keep_left);
                common.apply(join.of(left, right).output(output))
            }
        }
    }
}

impl RunArgs {
    fn into_job(self) -> Result<(Job, RunMode)> {
        let commands = Commands::mapper(&self.mapper).with_file_names(self.with_filename);
        let commands = self.combiner.as_deref().into_iter().fold(commands, Commands::combiner);
        let job = self.reducer.as_deref().into_iter().fold(commands, Commands::reducer).job();
        ensure!(
            self.combiner.is_none()
                || self.reducer.is_some()
                || self.common.reducers.is_some_and(|n| n > 0),
            "--combiner would never run, since the job has no reducer"
        );
        let job = self.input.iter().fold(job.output(self.output), Job::input);
        self.common
            .apply(self.archive.iter().fold(self.file.iter().fold(job, Job::file), Job::archive))
    }
}

impl CommonArgs {
    fn apply(self, mut job: Job) -> Result<(Job, RunMode)> {
        ensure!(
            self.memory.is_none_or(|size| size.0 >= 64 << 20),
            "--memory: a task needs at least 64MiB"
        );
        let mib = self.memory.map(|size| (size.0 >> 20).to_string());
        let flags = [
            ("mapreduce.job.reduces", self.reducers.map(|count| count.to_string())),
            ("mapreduce.map.memory.mb", mib.clone()),
            ("mapreduce.reduce.memory.mb", mib),
            (
                "mapreduce.input.fileinputformat.split.maxsize",
                self.split_size.map(|size| size.0.to_string()),
            ),
            (
                "mapreduce.output.fileoutputformat.compress",
                self.compress.as_ref().map(|_| "true".into()),
            ),
            ("mapreduce.output.fileoutputformat.compress.codec", self.compress),
            ("keelfs.output.overwrite", self.overwrite.then(|| "true".into())),
            ("mapreduce.job.name", self.name),
            ("mapreduce.job.queuename", self.queue),
            ("mapreduce.job.priority", self.priority.map(|priority| priority.to_string())),
        ];
        for (key, value) in flags {
            job = value.into_iter().fold(job, |job, value| job.set(key, value));
        }
        job = self.formats.apply(job);
        for pair in self.define {
            let (key, value) = assignment(pair.as_ref()).map_err(|error| anyhow!("-D: {error}"))?;
            job = job.set(key, value);
        }
        Ok((job, self.mode))
    }
}

/// Takes KeelFS's own flags out of `options`, and parses the rest as Hadoop Streaming does.
fn streaming(mut options: Vec<OsString>) -> Result<(Job, RunMode)> {
    let mut take = |flag: &str| options.extract_if(.., |word| word == flag).count() > 0;
    let mode = RunMode {
        local: take("--local"),
        detach: take("--detach"),
        json: take("--json"),
        quiet: take("--quiet"),
    };
    let overwrite = take("--overwrite");
    let job = builtin::streaming(options)?;
    Ok((if overwrite { job.overwrite(true) } else { job }, mode))
}

fn rows(text: &str) -> Result<u64> {
    let text = text.to_ascii_lowercase();
    let unit = |(letter, power)| Some((text.strip_suffix(letter)?, power));
    let (digits, power) =
        [('k', 1), ('m', 2), ('b', 3), ('t', 4)].into_iter().find_map(unit).unwrap_or((&text, 0));
    digits.parse::<u64>()?.checked_mul(1000u64.pow(power)).context("it is too large")
}
