//! `keelfs local`: a whole cluster on this machine, with each node in a process of its own.

mod cluster;
mod plan;
mod ports;
mod process;
mod ready;
mod regrow;
mod status;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
pub(crate) use cluster::Cluster;
use keelfs_client::Duty;
use keelfs_proto::settings::{chosen_client_file, default_local_dir};
pub(crate) use plan::Shape;
pub(crate) use process::Lifetime;

use crate::output::{count, printable, say, shell_word};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Start a cluster, or those of its nodes that are down, and wait until it takes writes
    Start {
        #[command(flatten)]
        folder: Folder,
        #[command(flatten)]
        shape: Shape,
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

#[derive(Args)]
pub(crate) struct Folder {
    /// The folder with the cluster's configuration, data and logs [default: ~/.keelfs/local]
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Folder {
    fn path(self) -> Result<PathBuf> {
        Ok(std::path::absolute(self.dir.map_or_else(default_local_dir, Ok)?)?)
    }
}

pub(crate) async fn run(command: Command) -> Result<()> {
    match command {
        Command::Start { folder, shape } => start(&folder.path()?, &shape).await,
        Command::Status { folder, json } => {
            let status = status::of(&Cluster::open(&folder.path()?)?).await?;
            if json {
                Ok(say!("{}", serde_json::to_string_pretty(&status)?)?)
            } else {
                Ok(say!("{status}")?)
            }
        }
        Command::Stop { folder } => {
            let stopped = Cluster::open(&folder.path()?)?.stop().await?;
            Ok(say!("Stopped {}.", count(stopped as u64, "node"))?)
        }
    }
}

async fn start(dir: &Path, shape: &Shape) -> Result<()> {
    let (cluster, report) = Cluster::start(dir, shape, Lifetime::Detached).await?;
    say!("{}\n", status::from_report(&cluster, Some(&report))?)?;
    if let Some(obstacle) = report.write_obstacle {
        let trouble = format!("the cluster is running, but writing data would fail: {obstacle}");
        // The next step is then `admin recommission`, which a script should get to.
        let is_by_order = report.datanodes.iter().any(|node| node.duty != Duty::InService);
        anyhow::ensure!(is_by_order, trouble);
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
