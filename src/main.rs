//! The `keelfs` executable: the command line, and the wiring of each command to the crates.
//!
//! One executable is every daemon, every client command and every built-in task. Each subcommand
//! has a module, which parses arguments, calls into a library crate and prints the result. Rules
//! about files, blocks and jobs belong in those crates, where every protocol shares them. `node` is
//! the place to start for the daemons, and `config` for their files.

#![warn(clippy::print_stdout, reason = "`println!` panics at a closed pipe; use `say!`")]

// Declared first, so that its `eprintln!` replaces the standard one in every other module.
#[macro_use]
mod stderr;

mod admin;
mod audit;
mod compactor;
mod config;
mod console;
mod demo;
mod distcp;
mod fs;
mod init;
mod job;
mod local;
mod logging;
mod manual;
mod mount;
mod node;
mod output;
mod process;
mod signals;
mod snapshot;
mod web;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use clap::{CommandFactory, Parser, Subcommand};
use keelfs_client::Config;
use keelfs_compute::Program;
use keelfs_distcp::{LOGIC, logic};
use keelfs_proto::settings::chosen_client_file;

/// An HDFS-like distributed file system in one executable
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// A node's file, or a client.toml [clients' default: $KEELFS_CONFIG, else the local cluster]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Try KeelFS on a throw-away cluster, then clean up
    Demo(demo::Args),
    /// Run a whole cluster on this machine
    #[command(subcommand)]
    Local(local::Command),
    /// Work with files, as `hdfs dfs` does
    Fs(fs::Args),
    /// Take snapshots of directories, compare them, and restore from them
    Snapshot(snapshot::Args),
    /// Mount the cluster as a directory of this machine
    Mount(mount::Args),
    /// Unmount, and wait until all that was written is stored
    Umount(mount::umount::Args),
    /// Run batch jobs on the nodes that hold the data
    #[command(subcommand)]
    Job(job::Command),
    /// Copy trees between clusters, HDFS, S3 and local files, as a job
    Distcp(Box<distcp::Args>),
    /// Inspect a cluster, change its nodes, back it up, and manage tokens and quotas
    Admin(admin::Args),
    /// Write the configuration, keys and systemd units of a cluster of several machines
    Init(init::Args),
    /// Run a NameNode in the foreground, from --config FILE
    Namenode,
    /// Run a DataNode in the foreground, from --config FILE
    Datanode,
    /// Print the script that completes commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages
    Manual {
        /// The folder for them, such as /usr/local/share/man/man1
        dir: PathBuf,
    },
}

fn main() -> ExitCode {
    // A runner starts this same executable for built-in jobs. In such a process this call runs the
    // task and never returns.
    Program::new().define(LOGIC, logic).run_task_if_asked();
    let arguments = mount::fstab::arguments().and_then(distcp::respell);
    arguments.and_then(|arguments| run(parse(&arguments))).unwrap_or_else(|error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if kind == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::from(output::EXIT_BROKEN_PIPE);
        }
        eprintln!("keelfs: {error:#}");
        ExitCode::FAILURE
    })
}

/// Parses the command line, or exits as clap does. A user who left out `fs` is told so.
fn parse(arguments: &[OsString]) -> Cli {
    Cli::try_parse_from(arguments).unwrap_or_else(|error| {
        let mut at = 1;
        while let Some(rest) =
            arguments.get(at).and_then(|word| word.to_str()?.strip_prefix("--config"))
        {
            at += if rest.is_empty() { 2 } else { 1 };
        }
        let name = arguments.get(at).and_then(|word| fs::command_named(word));
        let Some(name) = name.filter(|_| error.use_stderr()) else { error.exit() };
        let _ = error.print();
        eprintln!("`{name}` is a command of the file shell: try `keelfs fs {name}`.");
        std::process::exit(error.exit_code())
    })
}

/// Loads a client's configuration, from the file of `--config` if there is one. The error for a
/// file that cannot be read says what the file is, since it looks like an error about an operand.
fn load_client_config(flag: Option<&Path>) -> Result<Config> {
    let (file, named_by) = match (flag, chosen_client_file()) {
        (Some(file), _) => (file.to_owned(), "--config"),
        (None, Some(file)) => (file, "KEELFS_CONFIG"),
        (None, None) => return Ok(Config::from_environment()?),
    };
    Config::load(&file).map_err(|error| {
        match file.is_file() && std::fs::File::open(&file).is_ok() {
            true => anyhow::Error::from(error),
            false => anyhow!(
                "{error}; this is the configuration file that {named_by} names, which must be a \
             client.toml that you can read"
            ),
        }
    })
}

fn run(cli: Cli) -> Result<ExitCode> {
    let filter = match cli.command {
        Command::Namenode | Command::Datanode => logging::NODE,
        Command::Mount(_) => logging::MOUNT,
        _ => logging::COMMAND,
    };
    let _audit = logging::init(filter, matches!(cli.command, Command::Datanode))?;
    let runtime = tokio::runtime::Runtime::new().context("start the runtime")?;
    let outcome = runtime.block_on(dispatch(cli));
    // Dropping the runtime would wait for any blocked thread, such as one that reads standard
    // input.
    runtime.shutdown_background();
    outcome
}

async fn dispatch(Cli { config, command }: Cli) -> Result<ExitCode> {
    let node_file = || config.as_deref().context("a node needs its file: add --config FILE");
    let client_config = || load_client_config(config.as_deref());
    let takes_none = matches!(command, Command::Demo(_) | Command::Local(_) | Command::Init(_));
    anyhow::ensure!(
        config.is_none() || !takes_none,
        "this command takes no --config; a local cluster is chosen by --dir"
    );
    match command {
        Command::Fs(args) => return Ok(fs::run(args, client_config).await),
        Command::Admin(args) => return admin::run(args, config.as_deref(), client_config).await,
        Command::Mount(args) => return mount::run(args, client_config).await,
        Command::Job(command) => {
            let config = config.clone();
            let client_config = move || load_client_config(config.as_deref());
            return tokio::task::spawn_blocking(|| job::run(command, client_config)).await?;
        }
        Command::Distcp(args) => {
            let config = client_config()?;
            return tokio::task::spawn_blocking(|| distcp::run(*args, config)).await?;
        }
        Command::Snapshot(args) => snapshot::run(args, client_config()?).await?,
        Command::Umount(args) => mount::umount::run(args).await?,
        Command::Demo(args) => demo::run(args).await?,
        Command::Local(command) => local::run(command).await?,
        Command::Init(args) => init::run(&args)?,
        Command::Completions { shell } => manual::completions(full_command_line(), shell)?,
        Command::Manual { dir } => manual::pages(full_command_line(), &dir)?,
        Command::Namenode => node::namenode(node_file()?).await?,
        Command::Datanode => node::datanode(node_file()?).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Describes the whole command line for completions and manual pages, with the commands of
/// `keelfs fs` filled in.
fn full_command_line() -> clap::Command {
    Cli::command().mut_subcommand("fs", fs::describe)
}
