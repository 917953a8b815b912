//! Writers, readers, renamers and a mount, all at once, under random faults.
//!
//! The seed fixes the faults and what each worker draws, but not how they interleave. The history and
//! the nodes' logs are left in the folder that is printed at the start.

mod erasure;
mod files;
mod names;
mod nemesis;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::future::join_all;
use keelfs_client::Client;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::support::cluster::Cluster;
use crate::support::links::Links;
use crate::support::mount::{Mount, require_mounts};

/// The clients' timeout, which is over ten times as long as any fault.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);
/// A step that takes longer has hung.
const STEP_MAX: Duration = Duration::from_secs(120);

/// The volumes of the first two DataNodes. The other DataNodes have one volume each.
const TWO_VOLUMES: [&str; 2] = ["data/one", "data/two"];

/// What the workers and the nemesis share.
struct Run {
    seed: u64,
    started: Instant,
    is_over: AtomicBool,
    history: Mutex<File>,
    counts: Mutex<BTreeMap<String, u64>>,
    slowest: Mutex<Duration>,
}

impl Run {
    fn random(&self, worker: u64) -> StdRng {
        StdRng::seed_from_u64(self.seed ^ worker << 32)
    }

    fn goes_on(&self) -> bool {
        !self.is_over.load(Ordering::Relaxed)
    }

    /// Counts an event of some kind, and adds it to the history.
    fn note(&self, kind: &str, details: impl std::fmt::Display) {
        *self.counts.lock().unwrap().entry(kind.into()).or_default() += 1;
        let line = format!("{:9.3} {kind}: {details}\n", self.started.elapsed().as_secs_f64());
        self.history.lock().unwrap().write_all(line.as_bytes()).unwrap();
    }

    async fn step<T>(&self, what: &str, step: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let done = tokio::time::timeout(STEP_MAX, step).await;
        let mut slowest = self.slowest.lock().unwrap();
        *slowest = started.elapsed().max(*slowest);
        done.unwrap_or_else(|_| panic!("{what} has hung"))
    }

    fn count(&self, prefix: &str) -> u64 {
        self.counts
            .lock()
            .unwrap()
            .iter()
            .filter(|(kind, _)| kind.starts_with(prefix))
            .map(|(_, count)| count)
            .sum()
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it is slow; tests/soak/run runs it"]
async fn a_cluster_under_random_faults_loses_nothing_and_stays_linearizable() {
    require_mounts!();
    let (seed, seconds) = (setting("KEELFS_SEED", 1), setting("KEELFS_SOAK_SECONDS", 40));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("soak-{seed}"));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    println!("seed {seed}, {seconds} s; the history is in {}", folder.display());

    // With two copies at least, one damaged replica is never the only one.
    let cluster = Cluster::unstarted(3, 5)
        .with("replication_min", 2)
        .with("io_timeout", "2s")
        .with("session_timeout", "8s");
    let cluster = cluster
        .with("checkpoint_after", "256KiB")
        .with("scrub_interval", "10s")
        .with("compaction_interval", "5s")
        .with("hedge_after", "100ms");
    for node in &cluster.datanodes[..2] {
        cluster.configure(node, |file| file["volumes"] = TWO_VOLUMES.to_vec().into());
    }
    // Turn short-circuit reads on for every second DataNode, so that both read paths are tested.
    cluster.datanodes.iter().step_by(2).for_each(|node| cluster.set(node, "local_reads", true));
    for node in cluster.nodes() {
        std::os::unix::fs::symlink(
            folder.join(format!("{}.log", node.name)),
            node.home.join("log"),
        )
        .unwrap();
    }
    let links = Links::install(&cluster);
    cluster.start_all().await;
    let config = cluster.config().with_timeout(CLIENT_TIMEOUT);
    let clients =
        join_all((0..4).map(|_| async { Client::connect(config.clone()).await.unwrap() })).await;
    let mount = Mount::start(&config, &[]);
    let (is_over, counts, slowest) = Default::default();
    let history = File::create(folder.join("history")).unwrap().into();
    let run = &Run { seed, started: Instant::now(), is_over, history, counts, slowest };

    let (names, files) = (names::Names::default(), files::Files::default());
    let faults = async {
        nemesis::run(run, &cluster, &links, Duration::from_secs(seconds)).await;
        run.is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(
        faults,
        join_all((1..).zip(&clients).map(|(worker, client)| names.work(run, client, worker))),
        join_all((11..).zip(&clients[..3]).map(|(worker, client)| files.work(run, client, worker))),
        files.follow(run, &clients[3], 21),
        files.work_on_mount(run, &mount, 31),
    );

    // Once all is repaired, everything loses power once more.
    cluster.verify().await;
    cluster.nodes().for_each(|node| node.kill());
    cluster.nodes().for_each(|node| node.power_cut(seed));
    cluster.verify().await;
    let bytes = files.check_all(&clients[0]).await;
    let calls = names.check();
    println!("{:#?}", run.counts.lock().unwrap());
    println!(
        "seed {seed}: {} faults; {calls} calls on names are linearizable; {} reads and, at the end, {bytes} bytes \
         were right; the slowest step took {:.1?}",
        run.count("fault"),
        run.count("read"),
        run.slowest.lock().unwrap(),
    );
    assert!(run.count("fault") >= seconds / 6, "too few faults");
    assert!(run.count("fault erased") >= seconds.div_ceil(120), "too few disks were erased");
    for kind in ["name", "read", "wrote", "mount wrote"] {
        assert!(run.count(kind) >= seconds / 10, "too little work of the kind {kind:?} got done");
    }
}
