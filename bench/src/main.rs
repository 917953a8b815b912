//! Benchmarks of KeelFS alone, and its side of `bench/compare`. Each checks its results.

mod buffer;
mod cluster;
mod compaction;
mod driver;
mod failover;
mod floor;
mod followers;
mod jobs;
mod mount;
mod namespace;
mod payload;
mod round_trip;
mod samples;
mod snapshots;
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
    /// A real tree and a large file through the shell and back, with each process's peak memory
    RoundTrip(round_trip::Args),
    /// Space and read speed after overwrites through a mount, and space after deleting small files
    Compaction(compaction::Args),
    /// How long writes stand still when the leader is killed
    Failover(failover::Args),
    /// How three NameNodes share the work of reading names
    Followers,
    /// A NameNode with millions of files: memory, start and checkpoints
    Namespace(namespace::Args),
    /// What snapshots cost, and what a copy of only their changes saves
    #[command(subcommand)]
    Snapshots(snapshots::Command),
    /// Batch jobs
    #[command(subcommand)]
    Jobs(jobs::Args),
    #[command(subcommand, hide = true)]
    Floor(floor::Server),
    #[command(hide = true)]
    Driver(driver::Args),
    #[command(hide = true)]
    Resident(namespace::Counts),
}

fn main() -> Result<()> {
    let Cli { scratch, command } = Cli::parse();
    ensure!(!cfg!(debug_assertions), "a debug build measures nothing; add --release");
    let scratch = || tempfile::tempdir_in(scratch.unwrap_or_else(std::env::temp_dir));
    match command {
        Command::RoundTrip(args) => round_trip::run(&args, scratch()?.path()),
        Command::Jobs(args) => jobs::run(&args, scratch()?.path()),
        Command::Compaction(args) => compaction::run(&args, scratch()?.path()),
        Command::Failover(args) => failover::run(&args, scratch()?.path()),
        Command::Followers => followers::run(scratch()?.path()),
        Command::Namespace(args) => namespace::run(&args, scratch()?.path()),
        Command::Snapshots(command) => snapshots::run(&command, scratch()?.path()),
        Command::Floor(server) => server.run(),
        Command::Driver(args) => driver::run(&args),
        Command::Resident(counts) => namespace::resident(&counts, scratch()?.path()),
    }
}
