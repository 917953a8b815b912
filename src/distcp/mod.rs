//! `keelfs distcp`: the command line of a copy.

mod printer;
mod spelling;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use keelfs_client::Config;
use keelfs_compute::Program;
use keelfs_distcp::Request;
use printer::ReportPrinter;
pub(crate) use spelling::respell;

#[derive(clap::Args)]
#[command(
    override_usage = "keelfs distcp [OPTIONS] SRC... DST\n       keelfs distcp [OPTIONS] -f LIST DST\n       keelfs distcp [OPTIONS] -diff FROM TO SRC DST",
    after_help = "\
An address is a path in this cluster, or starts with keelfs://NAME/, hdfs://HOST:PORT/, s3://BUCKET/ or file:///.
A file:// path must show the same files on this machine and on every DataNode, unless --local is given.
Options can be written as in Hadoop, with one dash: -update -delete -pugp."
)]
pub(crate) struct Args {
    /// The sources, and then the target
    #[arg(required = true, value_name = "ADDRESS")]
    addresses: Vec<OsString>,
    /// Replace the files that differ; a directory's contents land in the target itself
    #[arg(long)]
    update: bool,
    /// Replace every file; a directory's contents land in the target itself
    #[arg(long)]
    overwrite: bool,
    /// With -update or -overwrite, delete what the target has and no source does
    #[arg(long)]
    delete: bool,
    /// Bring a mirror of the source's snapshot FROM up to its snapshot TO, by copying only the changes
    #[arg(long, num_args = 2, value_names = ["FROM", "TO"], action = clap::ArgAction::Set)]
    diff: Option<Vec<String>>,
    /// With -diff from HDFS, do not list the snapshots for the changes that HDFS's diff misses
    #[arg(long)]
    trust_diff: bool,
    /// With -update, copy only the end of a file whose copy has all the bytes before that
    #[arg(long)]
    append: bool,
    /// Let -delete go ahead also if a source is empty, or if the sources are only files
    #[arg(long)]
    force_delete: bool,
    /// Let -delete remove things from KeelFS for good, and not to the trash
    #[arg(long)]
    skiptrash: bool,
    /// Exit with 1 also if there is a warning, or a source is open for writing
    #[arg(long)]
    strict: bool,
    /// Keep replication, block size, user, group, permissions, times, ACLs and extended attributes, or those of -pLETTERS (`rbugptax`)
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    preserve: Option<String>,
    /// With -update or -overwrite, let -p apply to the target directory too
    #[arg(long)]
    updateroot: bool,
    /// Give each directory of the target the quotas of its source, once the files are copied
    #[arg(long)]
    quotas: bool,
    /// Make the target appear whole or not at all
    #[arg(long)]
    atomic: bool,
    /// Where an atomic copy is built [default: beside the target]
    #[arg(long, value_name = "DIR")]
    tmp: Option<OsString>,
    /// Go on however many files fail
    #[arg(short = 'i')]
    ignore_failures: bool,
    /// How many tasks may run at once [default: 20]
    #[arg(short = 'm', value_name = "COUNT")]
    maps: Option<u32>,
    /// The most that each task reads, in MiB a second
    #[arg(long, value_name = "RATE")]
    bandwidth: Option<f64>,
    /// The address of a file with one source on each line
    #[arg(short = 'f', value_name = "LIST")]
    list: Option<OsString>,
    /// A local file of regular expressions; a path that one matches in full is left out
    #[arg(long, value_name = "FILE")]
    filters: Option<PathBuf>,
    /// Take no digests: -update goes by length and time, and a copy is checked by its length
    #[arg(long)]
    skipcrccheck: bool,
    /// How many blocks make one task's part of a large file; 0 copies files whole
    #[arg(long, value_name = "COUNT")]
    blocksperchunk: Option<u64>,
    /// Say what would be copied and deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The client.toml of the cluster that keelfs://NAME/ means
    #[arg(long, value_name = "NAME=FILE", value_parser = assignment)]
    cluster: Vec<(String, String)>,
    /// A property of the job, of HDFS or of S3
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    property: Vec<String>,
    /// Run the tasks on this machine alone
    #[arg(long)]
    local: bool,
    /// Print a report of every file, as JSON
    #[arg(long)]
    json: bool,
    /// Print a line for every file
    #[arg(short, long)]
    verbose: bool,
    /// Print only failures and warnings
    #[arg(long)]
    quiet: bool,
    // These options tune how Hadoop lists and shares out the work. They are accepted and ignored.
    #[arg(long, hide = true, aliases = ["numliststatusthreads", "copybuffersize"])]
    strategy: Vec<String>,
    #[arg(long, hide = true)]
    useiterator: bool,
}

/// Splits `KEY=VALUE`. The error does not show the word, which may be a secret.
fn assignment(word: &str) -> Result<(String, String)> {
    let (key, value) =
        word.split_once('=').context("it needs a name, an equals sign and a value")?;
    Ok((key.trim().into(), value.into()))
}

/// Runs the command. This blocks, and so must not be called on a runtime's thread.
pub(crate) fn run(mut args: Args, config: Config) -> Result<ExitCode> {
    let cluster = |(name, file): (String, String)| Ok((name, Config::load(file)?));
    let request = Request {
        target: args.addresses.pop().context("name a target")?,
        sources: args.addresses,
        source_list: args.list,
        update: args.update,
        overwrite: args.overwrite,
        delete: args.delete,
        diff: args.diff.map(|names| names.try_into().expect("the parser takes two")),
        trust_diff: args.trust_diff,
        append: args.append,
        force_delete: args.force_delete,
        skip_trash: args.skiptrash,
        strict: args.strict,
        atomic: args.atomic,
        tmp: args.tmp,
        keep_going: args.ignore_failures,
        skip_digests: args.skipcrccheck,
        dry_run: args.dry_run,
        preserve: args.preserve,
        update_root: args.updateroot,
        quotas: args.quotas,
        tasks: args.maps,
        bandwidth: args.bandwidth,
        filters: args.filters,
        blocks_per_part: args.blocksperchunk,
        clusters: args.cluster.into_iter().map(cluster).collect::<Result<_>>()?,
        properties: args
            .property
            .iter()
            .map(|word| assignment(word).context("-D"))
            .collect::<Result<_>>()?,
        quiet: args.quiet || args.json,
    };
    let driver = Program::new().driver(config).local(args.local);
    let mut printer = ReportPrinter::new(args.json, args.verbose, args.quiet, args.dry_run);
    let summary = keelfs_distcp::run(&driver, &request, &mut |event| printer.event(event))?;
    printer.finish(&summary)?;
    let is_whole = summary.error.is_none() && summary.totals.failures() == 0;
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
