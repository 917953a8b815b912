//! One NameNode with millions of files: its memory, its start, and its checkpoints.
//!
//! The NameNode is real and has the default settings. Its DataNodes are simulated, since no disk
//! here holds the bytes.

mod fill;
mod fleet;
pub(crate) mod snapshots;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fill::{BATCH, Sample, fill};
use fleet::Fleet;
use keelfs_client::{Admin, Client, Config, NodeState};
use keelfs_net::token::Secret;
use rustix::fs::{Advice, fadvise};
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::cluster::{load_into_cache, memory};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The millions of files at which to measure, rising
    #[arg(long, default_value = "1,10", value_delimiter = ',')]
    millions: Vec<u64>,
}

struct Bench {
    dir: PathBuf,
    address: String,
    process: Child,
    client: Client,
    admin: Admin,
    fleet: Fleet,
    files: u64,
    samples: Mutex<Vec<Sample>>,
}

#[tokio::main]
pub(crate) async fn run(args: &Args, scratch: &Path) -> Result<()> {
    let mut bench = Bench::start(scratch).await?;
    for millions in &args.millions {
        let (started, before) = (Instant::now(), bench.files);
        bench.fill_to(millions * 1_000_000).await?;
        let rate = (bench.files - before) as f64 / started.elapsed().as_secs_f64();
        println!("{} files, made at {rate:.0} a second", bench.files);
        let (took, longest) = bench
            .beside_calls(async { Ok(bench.admin.checkpoint(&bench.address).await.map(drop)?) })
            .await?;
        let image = bench.stored("images").last().context("there is no image")?.metadata()?.len();
        println!(
            "  checkpoint of {} MB: {took:.2?}; the longest call beside it: {longest:.1?}",
            image / 1_000_000
        );
        let log = bench.lengthen_log(image).await?;
        bench.print_memory("resident")?;
        bench.restart(log).await?;
        bench.print_memory("resident after that")?;
    }
    let inodes = bench.admin.report().await?.inodes;
    let delete = async {
        bench.client.remove_all("/0").await?;
        while bench.admin.report().await?.inodes > inodes - 1_000_000 {
            sleep(Duration::from_millis(200)).await;
        }
        anyhow::Ok(())
    };
    let checkpoint = async { Ok(bench.admin.checkpoint(&bench.address).await?) };
    let (took, longest) =
        bench.beside_calls(async { tokio::try_join!(checkpoint, delete).map(drop) }).await?;
    println!(
        "deleting a million files during a checkpoint: {took:.2?}; the longest call: {longest:.1?}"
    );
    Ok(())
}

#[derive(clap::Args)]
pub(crate) struct Counts {
    files: Vec<u64>,
}

/// Prints the NameNode's resident bytes at each count of files, for `bench/compare`.
#[tokio::main]
pub(crate) async fn resident(counts: &Counts, scratch: &Path) -> Result<()> {
    let mut bench = Bench::start(scratch).await?;
    for files in &counts.files {
        bench.fill_to(*files).await?;
        // Lets the last replicas be reported.
        sleep(Duration::from_secs(3)).await;
        ensure!(bench.client.summary("/").await?.files == *files, "files are missing");
        println!("{}", memory(bench.process.id().context("the NameNode has stopped")?, "VmRSS")?);
    }
    Ok(())
}

fn spawn(dir: &Path) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("keelfs"));
    let log = File::options().create(true).append(true).open(dir.join("stderr"))?;
    Ok(command
        .args(["namenode", "--config", "node.toml"])
        .current_dir(dir)
        .stderr(log)
        .kill_on_drop(true)
        .spawn()?)
}

impl Bench {
    async fn start(dir: &Path) -> Result<Bench> {
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let secret = Secret::generate();
        fs::write(dir.join("secret"), secret.to_text())?;
        fs::set_permissions(dir.join("secret"), fs::Permissions::from_mode(0o600))?;
        let file = format!(
            "id = 1\nlisten = '{address}'\ndir = 'data'\nsecret_file = 'secret'\nmembers.1 = '{address}'"
        );
        fs::write(dir.join("node.toml"), file)?;
        let (process, fleet) = (spawn(dir)?, Fleet::start(&address, &secret));
        let token = secret.user_token("bench", &[], true, Duration::from_secs(24 * 3600));
        let config = Config::new([&address], token).with_timeout(Duration::from_secs(120));
        let (client, admin) = (Client::connect(config.clone()).await?, Admin::new(config)?);
        let bench = Bench {
            dir: dir.into(),
            address,
            process,
            client,
            admin,
            fleet,
            files: 0,
            samples: Mutex::default(),
        };
        bench.await_reports().await?;
        Ok(bench)
    }

    async fn fill_to(&mut self, files: u64) -> Result<()> {
        fill(&self.client, &self.fleet, self.files..files, &self.samples).await?;
        self.files = self.files.max(files.next_multiple_of(BATCH));
        Ok(())
    }

    /// Adds files until the next checkpoint is nearly due, which is the worst time for a crash.
    /// Returns the bytes of edit log written since the last checkpoint.
    async fn lengthen_log(&mut self, image: u64) -> Result<u64> {
        let bytes = |bench: &Bench| -> Result<u64> {
            let number = |path: PathBuf| path.file_stem()?.to_str()?.parse::<u64>().ok();
            let last = bench.stored("log").into_iter().filter_map(number).max();
            Ok(last.context("there is no log")? * (4 << 20))
        };
        let (images, before) = (self.stored("images"), bytes(self)?);
        // Segments have 4 MiB, and one is partly filled at each end.
        while bytes(self)? - before + (8 << 20) <= (image / 48).max(16 << 20) {
            self.fill_to(self.files + 4 * BATCH).await?;
        }
        ensure!(self.stored("images") == images, "a checkpoint came sooner than expected");
        Ok(bytes(self)? - before)
    }

    /// Kills the NameNode, and starts it with nothing in the page cache while the DataNodes report.
    async fn restart(&mut self, log: u64) -> Result<()> {
        self.process.kill().await?;
        let image = self.stored("images").pop().context("there is no image")?;
        let started = Instant::now();
        load_into_cache(&image)?;
        let floor = started.elapsed();
        for path in self.stored("") {
            let file = File::open(path)?;
            file.sync_all()?;
            fadvise(&file, 0, None, Advice::DontNeed)?;
        }
        let (samples, started) =
            (self.samples.lock().expect("no holder panics").clone(), Instant::now());
        self.process = spawn(&self.dir)?;
        let mut first = None;
        for (path, nodes) in samples.iter().rev().step_by(samples.len() / 200) {
            let found = self.client.block_locations(path, 0..1).await?.remove(0).nodes;
            ensure!(
                BTreeSet::from_iter(found.into_iter().map(|node| node.name)) == *nodes,
                "{path} is on other nodes"
            );
            first.get_or_insert(started.elapsed());
        }
        let (first, last) = (first.unwrap_or_default(), started.elapsed());
        println!(
            "  start with {} MB of log to replay: the first read after {first:.2?}, and 200 after {last:.2?}",
            log / 1_000_000
        );
        println!(
            "  only reading the image takes {floor:.2?}, so the start takes {:.1} times that",
            first.as_secs_f64() / floor.as_secs_f64()
        );
        self.fill_to(self.files + BATCH).await?;
        println!("  {BATCH} new files have been written after {:.1?}", started.elapsed());
        let longest = self.beside_calls(self.await_reports()).await?.1;
        println!(
            "  every DataNode has reported after {:.1?}; the longest call meanwhile: {longest:.1?}",
            started.elapsed()
        );
        Ok(())
    }

    async fn await_reports(&self) -> Result<()> {
        while self
            .admin
            .report()
            .await?
            .datanodes
            .iter()
            .filter(|node| node.state == NodeState::Live)
            .count()
            < fleet::NODES
        {
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }

    /// How long `work` takes, and the longest of the reads and changes that go on beside it.
    async fn beside_calls(
        &self,
        work: impl Future<Output = Result<()>>,
    ) -> Result<(Duration, Duration)> {
        let (started, mut longest) = (Instant::now(), Duration::ZERO);
        let done = std::cell::OnceCell::new();
        let calls = async {
            for number in (0u64..).take_while(|_| done.get().is_none()) {
                let asked = Instant::now();
                match number % 2 {
                    0 => self.client.set_xattr("/", "user.count", number.to_string()).await?,
                    _ => drop(self.client.stat("/").await?),
                }
                longest = longest.max(asked.elapsed());
            }
            anyhow::Ok(())
        };
        let (took, ()) = tokio::try_join!(
            async { work.await.map(|()| *done.get_or_init(|| started.elapsed())) },
            calls
        )?;
        Ok((took, longest))
    }

    fn print_memory(&self, label: &str) -> Result<()> {
        let pid = self.process.id().context("the NameNode has stopped")?;
        let [now, peak] = [memory(pid, "VmRSS")?, memory(pid, "VmHWM")?];
        println!(
            "  {label}: {} MB for {} files, or {} bytes each; {} at the peak",
            now / 1_000_000,
            self.files,
            now / self.files,
            peak / self.files
        );
        Ok(())
    }

    /// The NameNode's files in a folder, in order.
    fn stored(&self, folder: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.dir.join("data").join(folder))
            .sort_by_file_name()
            .into_iter()
            .flatten();
        entries
            .map(walkdir::DirEntry::into_path)
            .filter(|path| path.is_file() && path.extension().is_none_or(|end| end != "tmp"))
            .collect()
    }
}
