//! Benchmarks. Each checks its results, and compares KeelFS with a peer or a limit in the same run.

mod cluster;
mod data_path;
mod distcp;
mod failover;
mod floor;
mod jobs;
mod mount;
mod namespace;
mod payload;
mod round_trip;
mod samples;
mod straggler;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

/// Benchmarks of KeelFS. Build the whole workspace with --release first
#[derive(Parser)]
struct Cli {
    /// Where clusters and files go while they exist [default: the temporary folder]
    #[arg(long, global = true, value_name = "DIR")]
    scratch: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Durable writes and cached reads, beside bare programs that do the least possible
    DataPath(data_path::Args),
    /// A real tree and a large file through the shell and back, with each process's peak memory
    RoundTrip(round_trip::Args),
    /// A mount beside the local disk, and compaction. It needs the right to mount
    #[command(subcommand)]
    Mount(mount::Args),
    /// How long writes stand still when the leader is killed
    Failover(failover::Args),
    /// A NameNode with millions of files: memory, start and checkpoints
    Namespace(namespace::Args),
    /// A real tree and a large file from one cluster to another
    Distcp(distcp::Args),
    /// Batch jobs
    #[command(subcommand)]
    Jobs(jobs::Args),
    #[command(subcommand, hide = true)]
    Floor(floor::Server),
}

fn main() -> Result<()> {
    let Cli { scratch, command } = Cli::parse();
    ensure!(!cfg!(debug_assertions), "a debug build measures nothing; add --release");
    let scratch = || tempfile::tempdir_in(scratch.unwrap_or_else(std::env::temp_dir));
    match command {
        Command::DataPath(args) => data_path::run(&args, scratch()?.path()),
        Command::RoundTrip(args) => round_trip::run(&args, scratch()?.path()),
        Command::Distcp(args) => distcp::run(&args, scratch()?.path()),
        Command::Jobs(args) => jobs::run(&args, scratch()?.path()),
        Command::Mount(args) => mount::run(&args, scratch()?.path()),
        Command::Failover(args) => failover::run(&args, scratch()?.path()),
        Command::Namespace(args) => namespace::run(&args, scratch()?.path()),
        Command::Floor(server) => server.run(),
    }
}
