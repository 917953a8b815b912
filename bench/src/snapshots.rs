//! What snapshots cost writers, and what they save a copy.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Bytes, Client, CreateOptions};

use crate::cluster::Cluster;
use crate::namespace;
use crate::samples::Samples;

const SNAPSHOTS: u64 = 100;
const CALLERS: usize = 32;
/// The files that are there before the snapshots, and that the writers then change.
const OLD_FILES: u64 = 5000;
const PAGE: usize = 4096;
const LARGE_BYTES: usize = 256 << 20;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Taking, comparing and deleting snapshots of millions of files
    Scale {
        /// How many millions
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
        millions: u64,
    },
    /// Writes with 100 snapshots held, against writes with none
    Writes {
        /// How often each is measured
        #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u64).range(1..))]
        rounds: u64,
    },
    /// distcp -diff against distcp -update, after 100 changes
    Mirror {
        /// How many files the tree has
        #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(100..))]
        files: u64,
    },
}

pub(crate) fn run(command: &Command, scratch: &Path) -> Result<()> {
    match *command {
        Command::Scale { millions } => namespace::snapshots::run(millions, scratch),
        Command::Writes { rounds } => writes(rounds, &Cluster::start(scratch, &[])?),
        Command::Mirror { files } => mirror(files, &Cluster::start(scratch, &[])?),
    }
}

#[derive(Clone, Copy, Debug)]
enum Work {
    NewSmallFiles,
    ReplacedSmallFiles,
    Overwrites,
    LargeFile,
}

fn file(top: &str, number: u64) -> String {
    format!("{top}/{}/{number}", number / 1000)
}

/// Runs `call` for each number below `count`, many at a time.
async fn for_each(
    count: u64,
    at_once: usize,
    call: impl AsyncFn(u64) -> keelfs_client::Result<()>,
) -> Result<()> {
    Ok(stream::iter(0..count)
        .map(|number| call(number))
        .buffer_unordered(at_once)
        .try_collect()
        .await?)
}

#[tokio::main]
async fn writes(rounds: u64, cluster: &Cluster) -> Result<()> {
    use Work::*;
    let client = Client::connect(cluster.config()?).await?;
    for work in [NewSmallFiles, ReplacedSmallFiles, Overwrites, LargeFile] {
        let mut rates = [Samples::default(), Samples::default()];
        for round in 0..2 * rounds {
            // The two take turns at going first.
            let has_snapshots = matches!(round % 4, 1 | 2);
            let (bytes, took) = write_round(&client, work, has_snapshots).await?;
            rates[usize::from(has_snapshots)].add(bytes, took);
        }
        let [without, with] = rates;
        let kept = 100.0 * with.median() / without.median();
        println!("{work:?}: {without} without snapshots, {with} with {SNAPSHOTS}: {kept:.0}%");
    }
    Ok(client.close().await?)
}

/// Makes a tree, and times writes to it. The last snapshot is new, so every old file and directory
/// that is written must first be kept. Returns the bytes that were written, and how long that took.
async fn write_round(client: &Client, work: Work, has_snapshots: bool) -> Result<(u64, Duration)> {
    let (page, options) =
        (Bytes::from(vec![7; PAGE]), CreateOptions::new().parents(true).overwrite(true));
    let write = async |number| client.write(file("/tree", number), page.clone(), &options).await;
    let overwrite = async |number| {
        let mut updater = client.open_for_update(file("/tree", number)).await?;
        updater.write_at(0, &page).await?;
        updater.close().await
    };
    for_each(OLD_FILES, 256, write).await?;
    // Each snapshot holds some versions, as it would in use. The other side makes the same writes.
    for number in 0..SNAPSHOTS {
        for_each(10, CALLERS, async |n| write(n * OLD_FILES / 10 + number).await).await?;
        if has_snapshots {
            client.create_snapshot("/tree", Some(&number.to_string())).await?;
        }
    }
    let large = Bytes::from(vec![7; if matches!(work, Work::LargeFile) { LARGE_BYTES } else { 0 }]);
    let started = Instant::now();
    match work {
        Work::NewSmallFiles => {
            let new =
                async |n| client.write(file("/tree", n) + "-new", page.clone(), &options).await;
            for_each(OLD_FILES, CALLERS, new).await?;
        }
        Work::ReplacedSmallFiles => for_each(OLD_FILES, CALLERS, write).await?,
        Work::Overwrites => for_each(OLD_FILES, CALLERS, overwrite).await?,
        Work::LargeFile => client.write("/tree/large", large.clone(), &options).await?,
    }
    let took = started.elapsed();
    for snapshot in client.snapshots("/tree").await?.snapshots {
        client.delete_snapshot("/tree", &snapshot.name).await?;
    }
    client.remove_all("/tree").await?;
    // Lets the cluster free all that, before the next round is timed.
    tokio::time::sleep(Duration::from_millis(500)).await;
    Ok((if large.is_empty() { OLD_FILES * PAGE as u64 } else { large.len() as u64 }, took))
}

#[tokio::main]
async fn mirror(files: u64, cluster: &Cluster) -> Result<()> {
    let client = Client::connect(cluster.config()?).await?;
    let options = CreateOptions::new().parents(true).overwrite(true);
    // Empty files favour -update, which has no checksums to compare for them.
    for top in ["/source", "/mirror"] {
        for_each(files, 1024, async |n| client.write(file(top, n), "", &options).await).await?;
    }
    let change = async |round: u64| {
        let number = |n| n * (files / 100);
        let text = round.to_string().repeat(round as usize);
        for_each(100, CALLERS, async |n| {
            client.write(file("/source", number(n)), text.clone(), &options).await
        })
        .await?;
        client.create_snapshot("/source", Some(&round.to_string())).await?;
        anyhow::Ok(text)
    };
    let copy = async |line: &str, text: String| {
        let started = Instant::now();
        cluster.keelfs(line)?;
        let took = started.elapsed();
        for n in 0..100 {
            ensure!(
                client.read(file("/mirror", n * (files / 100))).await? == text,
                "the mirror is wrong"
            );
        }
        println!("keelfs {line}: {took:.2?}");
        Ok(took)
    };
    let update =
        copy("distcp -update -delete /source/.snapshot/1 /mirror", change(1).await?).await?;
    let diff = copy("distcp -update -diff 1 2 /source /mirror", change(2).await?).await?;
    println!("-diff is {:.1} times as fast, among {files} files", update.div_duration_f64(diff));
    Ok(client.close().await?)
}
