//! `keelfs local`: a whole cluster on this machine, with each node in a process of its own.

mod cluster;
mod plan;
mod ports;
mod process;
mod raise_replication;
mod ready;
mod status;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
pub(crate) use cluster::LocalCluster;
use keelfs_client::Duty;
use keelfs_proto::settings::{LOCAL_PLAN_FILE, chosen_client_file, default_local_dir};
pub(crate) use plan::StartOptions;
pub(crate) use process::Lifetime;

use crate::config::CLIENT_FILE;
use crate::output::{count, printable, say, shell_word};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Start a cluster, or those of its nodes that are down, and wait until it takes writes
    Start {
        /// The folder with the cluster's configuration, data and logs [default: ~/.keelfs/local]
        #[arg(long)]
        dir: Option<PathBuf>,
        #[command(flatten)]
        options: StartOptions,
    },
    /// List the nodes and their processes
    Status {
        #[command(flatten)]
        folder: Folder,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop every node; the files stay
    Stop {
        #[command(flatten)]
        folder: Folder,
    },
}

/// The flag that selects an existing cluster.
#[derive(Args)]
pub(crate) struct Folder {
    /// The cluster's folder [default: that of the client.toml in $KEELFS_CONFIG, else
    /// ~/.keelfs/local]
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Folder {
    /// Without `--dir`, this is the cluster that `keelfs fs` would talk to. So if `KEELFS_CONFIG`
    /// names a cluster that is not local, the default folder is not used in its stead.
    fn path(&self) -> Result<PathBuf> {
        let (None, Some(file)) = (&self.dir, chosen_client_file()) else {
            return dir_or_default(self.dir.clone());
        };
        // `KEELFS_CONFIG` may name a symbolic link to the cluster's file.
        let spellings = [std::path::absolute(&file), file.canonicalize()].into_iter().flatten();
        let mut dirs = spellings
            .filter(|file| file.ends_with(CLIENT_FILE))
            .filter_map(|file| file.parent().map(Path::to_owned));
        dirs.find(|dir| dir.join(LOCAL_PLAN_FILE).exists()).with_context(|| {
            format!(
                "KEELFS_CONFIG names {}, which is not the {CLIENT_FILE} of a local cluster; add \
                 --dir, or unset KEELFS_CONFIG to mean the cluster in ~/.keelfs/local",
                printable(&file)
            )
        })
    }
}

fn dir_or_default(dir: Option<PathBuf>) -> Result<PathBuf> {
    Ok(std::path::absolute(dir.map_or_else(default_local_dir, Ok)?)?)
}

pub(crate) async fn run(command: Command) -> Result<()> {
    match command {
        Command::Start { dir, options } => {
            if dir.is_none() {
                note_other_cluster()?;
            }
            start(&dir_or_default(dir)?, &options).await
        }
        Command::Status { folder, json } => {
            let dir = folder.path()?;
            let status = status::of(&LocalCluster::open(&dir)?).await?;
            if json {
                return Ok(say!("{}", serde_json::to_string_pretty(&status)?)?);
            }
            say!("{status}")?;
            if status.is_stopped() {
                say!("Every node is down. To start them: {}", start_command(&dir))?;
            }
            Ok(())
        }
        Command::Stop { folder } => {
            let dir = folder.path()?;
            let stopped = LocalCluster::open(&dir)?.stop().await?;
            say!("Stopped {}.", count(stopped as u64, "node"))?;
            // A plain `local start` would start the default cluster, and not this one.
            if folder.dir.is_none() && default_local_dir().ok().as_ref() != Some(&dir) {
                say!("To start them again: {}", start_command(&dir))?;
            }
            Ok(())
        }
    }
}

/// The command line that starts the cluster in `dir`.
fn start_command(dir: &Path) -> String {
    match default_local_dir().is_ok_and(|default| default == dir) {
        true => "keelfs local start".into(),
        false => format!("keelfs local start --dir {}", shell_word(dir)),
    }
}

/// Without `--dir`, `start` means the default cluster, while the other commands follow
/// `KEELFS_CONFIG`. Says so if that variable names another local cluster.
fn note_other_cluster() -> Result<()> {
    let default = dir_or_default(None)?;
    let Ok(named) = (Folder { dir: None }).path() else { return Ok(()) };
    if named.canonicalize().ok() != default.canonicalize().ok() {
        say!(
            "Note: this starts the cluster in {}; for the one that KEELFS_CONFIG names, run: {}",
            printable(&default),
            start_command(&named)
        )?;
    }
    Ok(())
}

async fn start(dir: &Path, options: &StartOptions) -> Result<()> {
    let (cluster, report) = LocalCluster::start(dir, options, Lifetime::Detached).await?;
    say!("{}\n", status::from_report(&cluster, Some(&report))?)?;
    if let Some(obstacle) = report.write_obstacle {
        let trouble = format!("the cluster is running, but writing data would fail: {obstacle}");
        // If an administrator took DataNodes out of service, the next step is `admin recommission`.
        // The start then succeeds, so that a script gets as far as that step.
        let has_node_out_of_service =
            report.datanodes.iter().any(|node| node.duty != Duty::InService);
        anyhow::ensure!(has_node_out_of_service, trouble);
        return Ok(say!("Note: {}", printable(trouble))?);
    }
    if let Some(copies) =
        cluster.plan.settings.replication().filter(|copies| *copies < plan::REPLICATION)
        && report.datanodes.len() > copies as usize
    {
        say!(
            "New files have replication {copies}; `--set replication=N` changes that, and \
             `keelfs fs setrep N /` changes the old ones."
        )?;
    }
    say!("The cluster is ready. Try:")?;
    if chosen_client_file().is_some() || default_local_dir().ok().as_deref() != Some(dir) {
        say!("  export KEELFS_CONFIG={}", shell_word(&cluster.client_file()))?;
    }
    Ok(say!("  keelfs fs ls /")?)
}
