//! Jobs: how soon a small one ends, TeraSort beside GNU `sort`, and where input is read.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cluster::Cluster;
use crate::samples::Samples;

const SMALL_RUNS: usize = 21;
const PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// The whole time of `keelfs job wordcount` over one small file
    Latency,
    /// TeraSort beside GNU sort on the same records
    Terasort {
        /// Each is 100 bytes. The run needs six times their size on disk
        #[arg(long, default_value_t = 10_000_000)]
        rows: u64,
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
        rounds: u32,
        /// The memory of each task
        #[arg(long, default_value = "1GiB")]
        memory: String,
    },
    /// The share of input read on the task's node, with 6 DataNodes in 3 racks and replication 2
    Locality,
    /// A job beside a DataNode that is frozen most of the time, with and without backups
    Straggler,
}

pub(crate) fn run(args: &Args, scratch: &Path) -> Result<()> {
    match args {
        Args::Latency => latency(&Cluster::start(scratch, &[])?),
        Args::Terasort { rows, rounds, memory } => terasort(scratch, *rows, *rounds, memory),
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

fn terasort(scratch: &Path, rows: u64, rounds: u32, memory: &str) -> Result<()> {
    let cluster = Cluster::start(scratch, &[])?;
    let made = job(&cluster, &format!("teragen {rows} /in"))?.0;
    let (unsorted, sorted) = (scratch.join("unsorted"), scratch.join("sorted"));
    ensure!(cluster.command().args(["fs", "getmerge", "/in"]).arg(&unsorted).status()?.success());
    let threads = std::thread::available_parallelism()?;
    let gnu = || {
        let (started, mut sort) = (Instant::now(), Command::new("sort"));
        sort.env("LC_ALL", "C")
            .arg(format!("--parallel={threads}"))
            .args(["-S", "2G", "-T"])
            .arg(scratch);
        ensure!(sort.arg(&unsorted).arg("-o").arg(&sorted).status()?.success(), "GNU sort failed");
        let time = started.elapsed();
        ensure!(sorted.metadata()?.len() == rows * 100, "GNU sort's output has another length");
        // Otherwise its output would be written back in KeelFS's time.
        std::fs::remove_file(&sorted)?;
        Ok(time)
    };
    let keelfs = || {
        let (status, time) = job(&cluster, &format!("terasort /in /out --memory {memory}"))?;
        let failures = ["maps", "reduces"].map(|phase| status[phase]["failed_attempts"].as_u64());
        ensure!(failures == [Some(0); 2], "attempts failed: {status}");
        let checked = job(&cluster, &format!("teravalidate /out /report --memory {memory}"))?.0;
        let [before, after] = [&made, &checked].map(|status| &status["counters"]["TeraSort"]);
        ensure!(
            after["checksum"] == before["checksum"] && after["records"] == rows,
            "records were lost"
        );
        cluster.keelfs("fs rm -r /out /report").map(|_| time)
    };

    File::open(&unsorted)?.sync_all()?;
    cluster.cache_replicas()?;
    let mut samples: [Samples; 2] = Default::default();
    for turn in (0..rounds as usize).flat_map(|round| [round % 2, 1 - round % 2]) {
        std::thread::sleep(PAUSE);
        samples[turn].add(rows * 100, if turn == 0 { gnu()? } else { keelfs()? });
    }
    println!(
        "Sorting {rows} records of 100 bytes, with {memory} for each task, median of {rounds}"
    );
    for (name, samples) in ["GNU sort", "TeraSort"].iter().zip(&samples) {
        println!("  {name}  {samples}  {:.1} s", rows as f64 / 1e4 / samples.median());
    }
    println!(
        "  TeraSort, validated, is {:.2} times as fast",
        samples[1].median() / samples[0].median()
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
