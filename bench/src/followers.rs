//! How three NameNodes share the work of clients that only read names.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use keelfs_client::{Admin, Client};
use rustix::process::Pid;

use crate::cluster::Cluster;

const CALLS: u64 = 100_000;

#[tokio::main]
pub(crate) async fn run(scratch: &Path) -> Result<()> {
    let cluster = Cluster::start(scratch, &["--namenodes", "3"])?;
    Client::connect(cluster.config()?).await?.create_dir_all("/a/b/c", 0o755).await?;
    let members = Admin::new(cluster.config()?)?.report().await?.namenodes;
    let leader = format!("nn{}", members.iter().find(|it| it.leader).context("no leader")?.id);
    let mut namenodes = cluster.processes()?;
    namenodes.retain(|(name, _)| name.starts_with("nn"));
    namenodes.sort_by_key(|(name, _)| *name != leader);
    let ticks = || namenodes.iter().map(|(_, pid)| cpu_ticks(*pid)).collect::<Result<Vec<_>>>();

    for (clients, callers) in [(1, 1), (1, 32), (8, 4)] {
        let connect = async |_| anyhow::Ok(Client::connect(cluster.config()?).await?);
        let connected = try_join_all((0..clients).map(connect)).await?;
        // A lone caller is slow, and so makes fewer calls.
        let each = CALLS / (clients * callers).max(10);
        let call = |client: &Client| {
            let client = client.clone();
            tokio::spawn(async move {
                for _ in 0..each {
                    client.stat("/a/b/c").await?;
                }
                anyhow::Ok(())
            })
        };
        let (before, started) = (ticks()?, Instant::now());
        let tasks = (0..callers).flat_map(|_| &connected).map(call);
        try_join_all(tasks).await?.into_iter().collect::<Result<()>>()?;
        let rate = (each * clients * callers) as f64 / started.elapsed().as_secs_f64();
        let used = Vec::from_iter(ticks()?.into_iter().zip(before).map(|(now, then)| now - then));
        let share = 100 * used[0] / used.iter().sum::<u64>();
        println!(
            "{clients} client(s) of {callers} caller(s): {rate:.0} stats a second; \
             the leader has {share}% of the NameNodes' CPU time"
        );
    }
    Ok(())
}

/// The processor time that a process has used, in the kernel's ticks.
fn cpu_ticks(pid: Pid) -> Result<u64> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero()))?;
    let fields = stat.rsplit_once(") ").context("it has no name")?.1.split(' ');
    Ok(fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?)
}
