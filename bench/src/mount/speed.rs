//! The same calls on a mount and on the local disk, in turns.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::{Mount, check_digest, read_afresh, write_and_sync};
use crate::cluster::Cluster;
use crate::payload::Payload;
use crate::round_trip::peak_of;
use crate::samples::Samples;

const LARGE_BYTES: u64 = 1 << 30;
const PAGE: [u8; 4096] = [7; 4096];
const SMALL_FILES: u64 = 2000;
const RANDOM_CALLS: u64 = 10_000;
/// Each with the work that makes its rate come out per second, or in MB/s.
const WORK: [(&str, u64); 6] = [
    ("Write 1 GiB and fsync, MB/s", LARGE_BYTES),
    ("Read it, MB/s", LARGE_BYTES),
    ("4 KiB random reads/s", RANDOM_CALLS * 1_000_000),
    ("4 KiB random writes/s, one fsync", RANDOM_CALLS * 1_000_000),
    ("4 KiB files/s, each synced", SMALL_FILES * 1_000_000),
    ("Deletes/s", SMALL_FILES * 1_000_000),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How often each contestant runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

pub(super) fn run(args: &Args, scratch: &Path) -> Result<()> {
    let (payload, cluster) = (Payload::new(LARGE_BYTES), Cluster::start(scratch, &[])?);
    let (mount, local) = (Mount::start(&cluster, scratch.join("mnt"), &[])?, scratch.join("local"));
    fs::create_dir(&local)?;
    let mut samples: [[Samples; WORK.len()]; 2] = Default::default();
    for turn in (0..args.rounds as usize).flat_map(|round| [round % 2, (round + 1) % 2]) {
        std::thread::sleep(Duration::from_secs(2));
        let times = measure([&local, &mount.dir][turn], &payload)?;
        for ((samples, time), (_, work)) in samples[turn].iter_mut().zip(times).zip(WORK) {
            samples.add(work, time);
        }
    }
    println!(
        "{:34} {:>8} {:>8} {:>6}",
        format!("Median of {}", args.rounds),
        "disk",
        "mount",
        "ratio"
    );
    for (index, (name, _)) in WORK.iter().enumerate() {
        let [disk, ours] = [0, 1].map(|contestant| samples[contestant][index].median());
        println!("{name:34} {disk:8.0} {ours:8.0} {:5.0}%", 100.0 * ours / disk);
    }
    println!("Peak memory of the mount: {}", ByteSize(peak_of(mount.pid().as_raw_pid())?));
    Ok(())
}

fn measure(dir: &Path, payload: &Payload) -> Result<[Duration; WORK.len()]> {
    let large = dir.join("large");
    let (written, read) = (write_and_sync(&large, payload)?, read_afresh(&large, |_| ())?);
    let file = File::options().read(true).write(true).open(&large)?;
    // An odd step visits every page once, far from the last.
    let offset = |call: u64| call * 2_654_435_761 % (LARGE_BYTES / 4096) * 4096;
    let random_reads = time(RANDOM_CALLS, |call| file.read_exact_at(&mut [0; 4096], offset(call)))?;
    check_digest(&large, payload.digest())?;
    let random_writes = time(RANDOM_CALLS, |call| {
        file.write_all_at(&PAGE, offset(call))?;
        if call + 1 == RANDOM_CALLS { file.sync_all() } else { Ok(()) }
    })?;
    let small = |number: u64| dir.join(number.to_string());
    let created = time(SMALL_FILES, |number| {
        let mut file = File::create(small(number))?;
        file.write_all(&PAGE).and_then(|()| file.sync_all())
    })?;
    ensure!(fs::read(small(SMALL_FILES - 1))? == PAGE, "a small file has other bytes");
    let deleted = time(SMALL_FILES, |number| fs::remove_file(small(number)))?;
    fs::remove_file(large)?;
    Ok([written, read, random_reads, random_writes, created, deleted])
}

fn time(calls: u64, call: impl FnMut(u64) -> std::io::Result<()>) -> Result<Duration> {
    let started = Instant::now();
    (0..calls).try_for_each(call)?;
    Ok(started.elapsed())
}
