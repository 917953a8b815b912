//! Benchmarks of jobs: the latency of a small job, the locality of input, and a straggling node.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cluster::Cluster;

const SMALL_RUNS: usize = 21;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// The whole time of `keelfs job wordcount` over one small file
    Latency,
    /// The share of input read on the task's node, with 6 DataNodes in 3 racks and replication 2
    Locality,
    /// A job beside a DataNode that is frozen most of the time, with and without backups
    Straggler,
}

pub(crate) fn run(args: &Args, scratch: &Path) -> Result<()> {
    match args {
        Args::Latency => latency(&Cluster::start(scratch, &[])?),
        Args::Locality => locality(scratch),
        Args::Straggler => crate::straggler::run(scratch),
    }
}

/// Runs `keelfs job LINE`, and returns its status and how long the command took.
fn job(cluster: &Cluster, line: &str) -> Result<(Value, Duration)> {
    let started = Instant::now();
    let printed = cluster.keelfs(&format!("job {line} --json"))?;
    Ok((serde_json::from_slice(&printed)?, started.elapsed()))
}

fn latency(cluster: &Cluster) -> Result<()> {
    let client = keelfs_client::blocking::Client::connect(cluster.config()?)?;
    client.write("/small", "to be or not to be\n".repeat(200), &Default::default())?;
    let mut times = Vec::new();
    for run in 0..SMALL_RUNS {
        times.push(job(cluster, &format!("wordcount /small /{run}"))?.1);
        ensure!(
            client.read(format!("/{run}/part-00000"))? == "be\t400\nnot\t200\nor\t200\nto\t400\n"
        );
    }
    let first = times[0];
    times.sort();
    let (median, most) = (times[SMALL_RUNS / 2], times[SMALL_RUNS - 1]);
    println!(
        "Word count of one small file, {SMALL_RUNS} runs: first {first:.0?}, median {median:.0?}, slowest {most:.0?}"
    );
    Ok(())
}

fn locality(scratch: &Path) -> Result<()> {
    let shape = "--datanodes 6 --racks 3 --set replication=2 --set block_size=32MiB";
    let cluster = Cluster::start(scratch, &shape.split(' ').collect::<Vec<_>>())?;
    job(&cluster, "teragen 20m /in")?;
    for name in ["wordcount", "terasort"] {
        let status = job(&cluster, &format!("{name} /in /{name} --memory 256MiB"))?.0;
        let share = |of: &str| {
            status["locality"][of].as_f64().map(|share| share * 100.0).context("no locality")
        };
        let (maps, node, rack) = (&status["maps"]["total"], share("node")?, share("rack")?);
        println!(
            "{name} of 2 GB in {maps} maps: {node:.1}% read on the task's node, {rack:.1}% in its rack"
        );
        cluster.keelfs(&format!("fs rm -r /{name}"))?;
    }
    Ok(())
}
