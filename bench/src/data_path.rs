//! One large file, written durably at replication 3 and read from the page cache.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use keelfs_client::{Client, CreateOptions};
use tokio::runtime::Runtime;

use crate::cluster::{Cluster, load_into_cache};
use crate::floor;
use crate::payload::Payload;
use crate::samples::Samples;

/// The floor runs with each, and its best counts.
const FLOOR_PACKETS: [usize; 2] = [256 << 10, 1 << 20];
/// Lets the disk finish with the last contestant's deleted files.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The length of the file, in whole MiB
    #[arg(long, default_value = "2GiB")]
    size: ByteSize,
    /// How often each contestant runs
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

pub(crate) fn run(args: &Args, scratch: &Path) -> Result<()> {
    let length = args.size.as_u64();
    ensure!(length > 0 && length.is_multiple_of(1 << 20), "--size must be a whole number of MiB");
    let (payload, cluster) = (Payload::new(length), Cluster::start(scratch, &[])?);
    let runtime = Runtime::new()?;
    let client = runtime.block_on(Client::connect(cluster.config()?))?;

    compare(
        "Durable write, replication 3",
        args,
        &|packet| floor::write::measure(&payload, packet, scratch),
        &|| {
            let time = runtime.block_on(write(&client, &payload))?;
            runtime.block_on(remove(&client)).map(|()| time)
        },
    )?;

    runtime.block_on(write(&client, &payload))?;
    let source = floor::read::Source::create(&payload, scratch)?;
    cluster.cache_replicas()?;
    load_into_cache(&source.path)?;
    let mut hasher = blake3::Hasher::new();
    runtime.block_on(read(&client, length, |bytes| _ = hasher.update(bytes)))?;
    ensure!(hasher.finalize() == payload.digest(), "KeelFS returned other bytes");
    compare("Cached read", args, &|packet| source.measure(packet), &|| {
        runtime.block_on(read(&client, length, |_| ()))
    })
}

/// Runs the contestants in an order that turns with each round.
fn compare(
    title: &str,
    args: &Args,
    floor: &dyn Fn(usize) -> Result<Duration>,
    keelfs: &dyn Fn() -> Result<Duration>,
) -> Result<()> {
    let mut samples: [Samples; FLOOR_PACKETS.len() + 1] = Default::default();
    let count = samples.len();
    for turn in (0..args.rounds as usize).flat_map(|round| round..round + count) {
        std::thread::sleep(PAUSE);
        let time = FLOOR_PACKETS.get(turn % count).map_or_else(keelfs, |packet| floor(*packet))?;
        samples[turn % count].add(args.size.as_u64(), time);
    }
    let [floors @ .., ours] = &samples;
    println!("{title}: {}, median of {}", args.size, args.rounds);
    for (packet, floor) in FLOOR_PACKETS.iter().zip(floors) {
        println!("  floor, {:4} KiB packets  {floor}", packet >> 10);
    }
    let best = floors.iter().map(Samples::median).fold(0.0, f64::max);
    println!("  KeelFS                   {ours}");
    println!("  KeelFS / best floor      {:5.0}%", 100.0 * ours.median() / best);
    Ok(())
}

async fn write(client: &Client, payload: &Payload) -> Result<Duration> {
    let started = Instant::now();
    let mut writer = client.create("/file", &CreateOptions::new().replication(3)).await?;
    for piece in payload.pieces(1 << 20) {
        writer.write_bytes(piece).await?;
    }
    writer.close().await?;
    let time = started.elapsed();
    let parts = client.block_locations("/file", 0..payload.length).await?;
    let stored: u64 = parts.iter().map(|part| part.length * part.nodes.len() as u64).sum();
    ensure!(stored == 3 * payload.length, "the file does not have three whole copies");
    Ok(time)
}

async fn remove(client: &Client) -> Result<()> {
    client.remove_file("/file").await?;
    let deadline = Instant::now() + Duration::from_secs(120);
    while client.space().await?.used > 0 {
        ensure!(Instant::now() < deadline, "the replicas of a deleted file are still there");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

async fn read(client: &Client, length: u64, mut take: impl FnMut(&[u8])) -> Result<Duration> {
    let started = Instant::now();
    let (mut reader, mut received) = (client.open("/file").await?, 0);
    while let Some(bytes) = reader.next_bytes().await? {
        received += bytes.len() as u64;
        take(&bytes);
    }
    ensure!(received == length, "KeelFS returned {received} bytes of {length}");
    Ok(started.elapsed())
}
