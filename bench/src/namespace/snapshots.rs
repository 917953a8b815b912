//! Taking, comparing and deleting snapshots of millions of files.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::ChangeKind;
use tokio::time::sleep;

use super::Bench;
use super::fill::{DIRECTORY_FILES, path};
use super::fleet::BLOCK_BYTES_MIN;

/// The size of the small namespace, with whose diff the large one's is compared.
const FEW_FILES: u64 = 100_000;
const CHANGES: u64 = 1000;
const DIFF_ROUNDS: usize = 21;
/// Over how many directories the changes are spread. The small namespace has only 100, so the
/// second diff of the large one has ten times as many directories to report on.
const SPREADS: [u64; 2] = [100, 1000];

#[tokio::main]
pub(crate) async fn run(millions: u64, scratch: &Path) -> Result<()> {
    let mut bench = Bench::start(scratch).await?;
    let mut diffs = Vec::new();
    for files in [FEW_FILES, millions * 1_000_000] {
        bench.fill_to(files).await?;
        // Lets the last replicas be reported.
        sleep(Duration::from_secs(3)).await;
        println!("{files} files");
        bench.print_memory("resident without snapshots")?;
        bench.take_a_hundred().await?;
        for spread in SPREADS.into_iter().filter(|spread| *spread <= files / DIRECTORY_FILES) {
            diffs.push(bench.diff(spread).await?);
        }
    }
    for (spread, time) in SPREADS.iter().zip(&diffs[1..]) {
        let ratio = time.div_duration_f64(diffs[0]);
        println!("in {spread} directories: {ratio:.2} times as long as among {FEW_FILES} files");
    }
    bench.delete_a_large_one().await
}

impl Bench {
    async fn take_a_hundred(&self) -> Result<()> {
        let (mut times, mut floor, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..100 {
            let started = Instant::now();
            self.client.set_xattr("/", "user.count", "0").await?;
            floor.push(started.elapsed());
            let started = Instant::now();
            names.push(self.client.create_snapshot("/", None).await?.name);
            times.push(started.elapsed());
        }
        for name in names {
            self.client.delete_snapshot("/", &name).await?;
        }
        println!(
            "  a snapshot: {}; setting one attribute: {}",
            spread(&mut times),
            spread(&mut floor)
        );
        Ok(())
    }

    /// Changes files in so many directories, all over the namespace, and returns the median time of
    /// their diff.
    async fn diff(&self, directories: u64) -> Result<Duration> {
        self.client.create_snapshot("/", Some("from")).await?;
        let truncate = |n: u64| {
            let first = n % directories * (self.files / directories);
            let within = n / directories * 100 + n % 97;
            // Some files are in an earlier diff too, and must get shorter again.
            self.client
                .truncate(path(first + within), BLOCK_BYTES_MIN - self.files / 100 - directories)
        };
        stream::iter(0..CHANGES).map(truncate).buffer_unordered(64).try_collect::<()>().await?;
        self.client.create_snapshot("/", Some("to")).await?;
        let mut times = Vec::new();
        for _ in 0..DIFF_ROUNDS {
            let started = Instant::now();
            let changes = self.client.diff_snapshots("/", "from", Some("to")).await?;
            times.push(started.elapsed());
            let modified = changes.iter().filter(|one| matches!(one.kind, ChangeKind::Modified(_)));
            ensure!(
                [modified.count(), changes.len()] == [CHANGES as usize; 2],
                "the diff is wrong"
            );
        }
        println!(
            "  a diff of {CHANGES} changes in {directories} directories: {}",
            spread(&mut times)
        );
        for name in ["from", "to"] {
            self.client.delete_snapshot("/", name).await?;
        }
        Ok(times[DIFF_ROUNDS / 2])
    }

    /// Deletes a snapshot that alone holds a million files.
    async fn delete_a_large_one(&self) -> Result<()> {
        let before = self.admin.report().await?;
        self.client.create_snapshot("/", Some("large")).await?;
        let remove = async {
            self.client.remove_all("/0").await?;
            while self.admin.report().await?.inodes > before.inodes - 1_000_000 {
                sleep(Duration::from_millis(200)).await;
            }
            Ok(())
        };
        let (took, longest) = self.beside_calls(remove).await?;
        println!(
            "deleting a million files that a snapshot keeps: {took:.2?}; the longest call: {longest:.1?}"
        );
        ensure!(
            self.admin.report().await?.blocks >= before.blocks - 1,
            "the snapshot has lost blocks"
        );
        self.print_memory("resident with them in the snapshot")?;
        let delete = async {
            self.client.delete_snapshot("/", "large").await?;
            while self.admin.report().await?.blocks > before.blocks - 1_000_000 {
                sleep(Duration::from_millis(200)).await;
            }
            Ok(())
        };
        let (took, longest) = self.beside_calls(delete).await?;
        println!("deleting that snapshot: {took:.2?}; the longest call: {longest:.1?}");
        Ok(())
    }
}

/// Sorts `times`, and describes them.
fn spread(times: &mut [Duration]) -> String {
    times.sort();
    format!("median {:.2?}, longest {:.2?}", times[times.len() / 2], times[times.len() - 1])
}
