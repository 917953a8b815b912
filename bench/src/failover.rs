//! How long writes stand still when the leading NameNode is killed.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use keelfs_client::{Admin, Client, CreateOptions};
use rustix::process::{Signal, kill_process};

use crate::cluster::Cluster;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long, default_value = "21", value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The run fails if writes stand still for longer in any round
    #[arg(long, default_value = "2000", value_name = "MILLISECONDS")]
    limit: u64,
}

#[tokio::main]
pub(crate) async fn run(args: &Args, scratch: &Path) -> Result<()> {
    let cluster = Cluster::start(scratch, &["--namenodes", "3"])?;
    let (client, admin) =
        (Client::connect(cluster.config()?).await?, Admin::new(cluster.config()?)?);
    let (mut written, mut usual, mut stalls) = (0, Vec::new(), Vec::new());
    let mut write = async || {
        let started = Instant::now();
        written += 1;
        client
            .write(format!("/{written}"), written.to_string(), &CreateOptions::new())
            .await
            .map(|()| started.elapsed())
    };
    for _ in 0..args.rounds {
        for _ in 0..200 {
            usual.push(write().await?);
        }
        let leader = admin
            .report()
            .await?
            .namenodes
            .into_iter()
            .find(|member| member.leader)
            .context("no leader")?;
        let process =
            cluster.processes()?.into_iter().find(|(name, _)| *name == format!("nn{}", leader.id));
        write().await?;
        kill_process(process.context("the leader is not running")?.1, Signal::KILL)?;
        stalls.push(write().await?);
        cluster.start_nodes()?;
    }
    for number in 1..=written {
        ensure!(
            client.read(format!("/{number}")).await? == number.to_string(),
            "file {number} is wrong"
        );
    }
    let [usual, stalls] = [usual, stalls].map(|mut times| {
        times.sort();
        [0, times.len() / 2, times.len() - 1].map(|at| times[at])
    });
    println!("a small file's write, usually:       {:.1?}", usual[1]);
    println!(
        "the same, after the leader's SIGKILL: {:.2?} ({:.2?} to {:.2?})",
        stalls[1], stalls[0], stalls[2]
    );
    ensure!(stalls[2] <= Duration::from_millis(args.limit), "a round passed the limit");
    Ok(())
}
