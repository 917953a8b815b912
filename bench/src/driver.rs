//! Runs the client library and the floors as contestants of `bench/compare`.
//!
//! Each request on standard input is a line of tab-separated words, and each answer is a line of
//! numbers. A timed request is answered with its total seconds and the 99th percentile of its
//! calls' latencies. `Driver.java` speaks the same protocol for Hadoop's client.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use keelfs_client::{Client, Config, CreateOptions};
use tokio::task::JoinSet;

use crate::floor;
use crate::payload::Payload;

/// What counts as one call in sequential work.
const STEP_BYTES: usize = 2 << 20;
const PAGE_BYTES: u64 = 4096;
const FOLDERS: u64 = 32;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The 64 MiB that every file repeats
    payload: PathBuf,
}

#[tokio::main]
pub(crate) async fn run(args: &Args) -> Result<()> {
    let client = Client::connect(Config::from_environment()?).await?;
    let payload = Payload::load(&args.payload)?;
    for line in std::io::stdin().lines() {
        let line = line?;
        let [verb, path, numbers @ ..] = &Vec::from_iter(line.split('\t'))[..] else {
            bail!("no path in {line:?}")
        };
        let numbers = numbers.iter().map(|word| word.parse()).collect::<Result<Vec<_>, _>>()?;
        let answer = answer(&client, &payload, verb, Path::new(path), &numbers).await?;
        println!("{}", Vec::from_iter(answer.iter().map(f64::to_string)).join("\t"));
    }
    Ok(client.close().await?)
}

async fn answer(
    client: &Client,
    payload: &Payload,
    verb: &str,
    path: &Path,
    numbers: &[u64],
) -> Result<Vec<f64>> {
    Ok(match (verb, numbers) {
        ("write", &[length]) => write(client, path, payload.of_length(length)).await?,
        ("read", &[length]) => read(client, path, length, |_| ()).await?,
        ("verify", &[length]) => verify(client, path, payload.of_length(length)).await?,
        ("pread", &[callers, calls]) => pread(client, path, payload, callers, calls).await?,
        ("floor-write", &[length, packet]) => {
            let payload = payload.of_length(length);
            vec![floor::write::measure(&payload, packet as usize, path)?.as_secs_f64()]
        }
        ("floor-read", &[length, packet]) => {
            let payload = payload.of_length(length);
            vec![floor::read::measure(&payload, packet as usize, path)?.as_secs_f64()]
        }
        ("folders", []) => {
            for folder in 0..FOLDERS {
                client.create_dir_all(path.join(folder.to_string()), 0o755).await?;
            }
            vec![]
        }
        ("summary", []) => {
            let summary = client.summary(path).await?;
            vec![summary.files as f64, summary.space_consumed as f64]
        }
        ("remove", []) => client.remove_all(path).await.map(|()| vec![])?,
        (_, &[callers, files]) => {
            let shared = Arc::new((client.clone(), payload.clone(), verb.to_owned(), path.into()));
            together(callers, files, move |number| on_file(shared.clone(), number)).await?
        }
        _ => bail!("{verb} does not take {numbers:?}"),
    })
}

async fn on_file(shared: Arc<(Client, Payload, String, PathBuf)>, number: u64) -> Result<()> {
    let (client, payload, verb, top) = &*shared;
    let named = |prefix| top.join(format!("{}/{prefix}{number}", number % FOLDERS));
    let (path, page) = (named("file"), payload.page(number, PAGE_BYTES));
    match verb.as_str() {
        "create" => client.write(path, "", &CreateOptions::new()).await?,
        "stat" => ensure!(client.stat(path).await?.length == 0, "a file is not empty"),
        "rename" => client.rename(path, named("renamed")).await?,
        "delete" => client.remove_file(named("renamed")).await?,
        "put" => client.write(path, page, &CreateOptions::new()).await?,
        "get" => ensure!(client.read(path).await? == page, "a file has other bytes"),
        _ => bail!("{verb} is unknown"),
    }
    Ok(())
}

async fn write(client: &Client, path: &Path, payload: Payload) -> Result<Vec<f64>> {
    let mut laps = Laps::start();
    let mut writer = client.create(path, &CreateOptions::new()).await?;
    for piece in payload.pieces(STEP_BYTES) {
        writer.write_bytes(piece).await?;
        laps.lap();
    }
    writer.close().await?;
    Ok(laps.finish())
}

async fn read(
    client: &Client,
    path: &Path,
    length: u64,
    mut take: impl FnMut(&[u8]),
) -> Result<Vec<f64>> {
    let mut laps = Laps::start();
    let (mut reader, mut received) = (client.open(path).await?, 0);
    while let Some(bytes) = reader.next_bytes().await? {
        take(&bytes);
        received += bytes.len();
        if received / STEP_BYTES > laps.times.len() {
            laps.lap();
        }
    }
    ensure!(received as u64 == length, "{received} bytes of {length} came back");
    Ok(laps.finish())
}

async fn verify(client: &Client, path: &Path, payload: Payload) -> Result<Vec<f64>> {
    let mut hasher = blake3::Hasher::new();
    read(client, path, payload.length, |bytes| _ = hasher.update(bytes)).await?;
    ensure!(hasher.finalize() == payload.digest(), "the file has other bytes");
    let parts = client.block_locations(path, 0..payload.length).await?;
    ensure!(parts.iter().all(|part| part.nodes.len() == 3), "a block lacks its three copies");
    Ok(vec![])
}

/// Reads random pages from `callers` tasks that share one open file.
async fn pread(
    client: &Client,
    path: &Path,
    payload: &Payload,
    callers: u64,
    calls: u64,
) -> Result<Vec<f64>> {
    let (reader, payload) = (Arc::new(client.open(path).await?), payload.clone());
    let read_page = move |call: u64| {
        let page = call * 2_654_435_761 % (reader.length() / PAGE_BYTES);
        let (reader, expected) = (reader.clone(), payload.page(page, PAGE_BYTES));
        async move {
            let found = reader.read_at(page * PAGE_BYTES, PAGE_BYTES).await?;
            ensure!(found == expected, "page {page} has other bytes");
            Ok(())
        }
    };
    together(callers, calls, read_page).await
}

/// Makes `calls` numbered calls, spread over `callers` tasks that each make one call at a time.
async fn together<F: Future<Output = Result<()>> + Send + 'static>(
    callers: u64,
    calls: u64,
    call: impl Fn(u64) -> F + Clone + Send + 'static,
) -> Result<Vec<f64>> {
    let mut all = Laps::start();
    let caller = |first: u64| {
        let calls = (first..calls).step_by(callers as usize).map(call.clone());
        async move {
            let mut laps = Laps::start();
            for call in calls {
                call.await?;
                laps.lap();
            }
            anyhow::Ok(laps.times)
        }
    };
    for times in JoinSet::from_iter((0..callers).map(caller)).join_all().await {
        all.times.extend(times?);
    }
    Ok(all.finish())
}

/// A stopwatch that records the latency of each call in a series.
struct Laps {
    started: Instant,
    last: Instant,
    times: Vec<Duration>,
}

impl Laps {
    fn start() -> Laps {
        let started = Instant::now();
        Laps { started, last: started, times: Vec::new() }
    }

    fn lap(&mut self) {
        let now = Instant::now();
        self.times.push(now - std::mem::replace(&mut self.last, now));
    }

    fn finish(mut self) -> Vec<f64> {
        let whole = self.started.elapsed();
        self.times.sort();
        vec![whole.as_secs_f64(), self.times[self.times.len() * 99 / 100].as_secs_f64()]
    }
}
