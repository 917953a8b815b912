//! The space that compaction reclaims from a file that was overwritten at random, and from packs
//! whose files were mostly deleted.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use crate::cluster::Cluster;
use crate::mount::{Mount, check_digest, read_afresh, write_and_sync};
use crate::payload::Payload;
use crate::samples::Samples;

const REPLICATION: u64 = 3;
const SMALL_FILES: u64 = 10_000;
const SMALL_FILE_BYTES: usize = 16 * 1024;
/// A short grace period for superseded blocks. The default of five minutes would only lengthen the
/// run.
const GRACE: &str = "superseded_grace=10s";
/// Compaction counts as finished once the stored bytes have not changed for this long, which covers
/// two of the planner's scans and the grace period.
const STILLNESS: Duration = Duration::from_secs(75);
const PATIENCE: Duration = Duration::from_secs(1800);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The length of the file, in whole MiB. Three times as much is written over it
    #[arg(long, default_value = "1GiB")]
    size: ByteSize,
}

pub(crate) fn run(args: &Args, scratch: &Path) -> Result<()> {
    let length = args.size.as_u64();
    ensure!(length > 0 && length.is_multiple_of(1 << 20), "--size must be a whole number of MiB");
    let cluster = Cluster::start(scratch, &["--set", GRACE])?;
    let mount = Mount::start(&cluster, scratch.join("mnt"))?;
    let (worn, fresh, payload) =
        (mount.dir.join("worn"), mount.dir.join("fresh"), Payload::new(length));
    write_and_sync(&worn, &payload)?;

    let mut model: Vec<u8> = payload.pieces(1 << 20).flatten().collect();
    let (file, started) = (File::options().write(true).open(&worn)?, Instant::now());
    let mut random = blake3::Hasher::new().finalize_xof();
    for _ in 0..3 * length / 4096 {
        let mut page = [0; 8];
        random.fill(&mut page);
        let offset = u64::from_le_bytes(page) % (length / 4096) * 4096;
        let data = &mut model[offset as usize..][..4096];
        random.fill(data);
        file.write_all_at(data, offset)?;
    }
    file.sync_all()?;
    println!("Overwrote {} in {:.0?}", ByteSize(3 * length), started.elapsed());
    settle(&cluster, length)?;
    check_digest(&worn, blake3::hash(&model))?;
    drop((file, model));

    write_and_sync(&fresh, &payload)?;
    cluster.cache_replicas()?;
    let mut samples: [Samples; 2] = Default::default();
    for turn in (0..7).flat_map(|round| [round % 2, (round + 1) % 2]) {
        samples[turn].add(length, read_afresh([&fresh, &worn][turn], |_| ())?);
    }
    println!("  read a fresh file  {}\n  read this one      {}", samples[0], samples[1]);
    println!("  it takes {:.2} times as long", samples[0].median() / samples[1].median());
    [fresh, worn].iter().try_for_each(fs::remove_file)?;

    let small =
        |number: u64| (mount.dir.join(number.to_string()), [number as u8; SMALL_FILE_BYTES]);
    (0..SMALL_FILES).map(small).try_for_each(|(path, data)| fs::write(path, data))?;
    (0..SMALL_FILES)
        .filter(|number| number % 10 != 0)
        .try_for_each(|n| fs::remove_file(small(n).0))?;
    println!("Deleted nine in ten of {SMALL_FILES} files of {}", ByteSize(SMALL_FILE_BYTES as u64));
    settle(&cluster, SMALL_FILES / 10 * SMALL_FILE_BYTES as u64)?;
    for (path, data) in (0..SMALL_FILES).step_by(10).map(small) {
        ensure!(fs::read(&path)? == data, "{} has other bytes", path.display());
    }
    Ok(())
}

/// Waits until the stored bytes stay the same, and reports them against the live ones.
fn settle(cluster: &Cluster, live: u64) -> Result<()> {
    let (started, first) = (Instant::now(), cluster.stored_bytes());
    let (mut stored, mut since) = (first, started);
    while since.elapsed() < STILLNESS {
        ensure!(started.elapsed() < PATIENCE, "the stored bytes do not settle");
        std::thread::sleep(Duration::from_secs(1));
        if std::mem::replace(&mut stored, cluster.stored_bytes()) != stored {
            since = Instant::now();
        }
    }
    let [first, last] = [first, stored].map(|bytes| bytes as f64 / (live * REPLICATION) as f64);
    println!(
        "  stored / (live x replication): {first:.2} at first, {last:.2} after {:.0?}",
        since - started
    );
    Ok(())
}
