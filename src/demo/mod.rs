//! `keelfs demo`: starts a throw-away cluster, stores a real tree, counts its words, kills a
//! DataNode, and reads everything back.

mod tree;
mod word_count;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::Client;
use tree::{File, Tree};

use crate::local::{Lifetime, LocalCluster, StartOptions};
use crate::output::{count, printable, say, size, table};
use crate::{fs, signals};

const REMOTE: &str = "/demo";
const DATANODES: u16 = 4;
/// Files up to this size are read back 32 at a time, and larger ones 2 at a time.
const SMALL_BYTES_MAX: u64 = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory to store [default: one that is found on this machine]
    tree: Option<PathBuf>,
    /// Where to put the cluster, which needs three times the tree's size [default: $TMPDIR]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let interrupted = signals::stop_requested()?;
    let scratch = std::path::absolute(args.scratch.unwrap_or_else(std::env::temp_dir))?;
    let folder = tempfile::Builder::new().prefix("keelfs-demo-").tempdir_in(&scratch);
    let folder = folder.with_context(|| format!("make a folder in {}", scratch.display()))?;
    let outcome = tokio::select! {
        outcome = show(args.tree, folder.path()) => outcome,
        _ = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    LocalCluster::kill_all(folder.path()).await?;
    folder.close().context("remove the cluster's folder")?;
    outcome?;
    Ok(say!("\nThe cluster is stopped and removed. For one that stays: keelfs local start")?)
}

async fn show(tree: Option<PathBuf>, folder: &Path) -> Result<()> {
    let own = folder.to_owned();
    let tree = tokio::task::spawn_blocking(move || Tree::choose(tree, &own)).await??;
    let (files, bytes) = (tree.files.len() as u64, tree.bytes());

    let started = Instant::now();
    let options =
        StartOptions { datanodes: Some(DATANODES), racks: Some(2), ..StartOptions::default() };
    let (cluster, _) = LocalCluster::start(folder, &options, Lifetime::BoundToParent).await?;
    say!(
        "1. Started a NameNode and {DATANODES} DataNodes on 2 racks, each a process, in {:.2?}.",
        started.elapsed()
    )?;

    say!("\n2. Storing {} with 3 synced replicas of each byte.", printable(&tree.root))?;
    let client = Client::connect(cluster.client_config()?).await?;
    let started = Instant::now();
    let stored = fs::upload_tree(&client, &tree.root, REMOTE.as_ref()).await?;
    client.close().await?;
    say!("   {}", rates(stored.files, stored.bytes, started.elapsed()))?;

    let victim = show_replicas(&client, &tree).await?;

    say!("\n4. Counting the words of its text files, in tasks on the nodes that hold them.")?;
    let text = tree.files.iter().filter(|file| file.is_text);
    let (config, text) =
        (cluster.client_config()?, text.map(|file| Path::new(REMOTE).join(&file.path)).collect());
    tokio::task::spawn_blocking(|| word_count::show(config, text)).await??;

    cluster.kill(&victim).await?;
    say!("\n5. Killed {victim} with SIGKILL.")?;

    say!("\n6. Reading everything back, and comparing BLAKE3 digests.")?;
    let started = Instant::now();
    let (small, large): (Vec<&File>, _) =
        tree.files.iter().partition(|file| file.length <= SMALL_BYTES_MAX);
    for (files, at_once) in [(small, 32), (large, 2)] {
        stream::iter(files)
            .map(Ok)
            .try_for_each_concurrent(at_once, |file| verify(&client, file))
            .await?;
    }
    say!("   {}", rates(files, bytes, started.elapsed()))?;
    Ok(say!("   Every digest is equal.")?)
}

/// Prints what each node holds, and returns the node that holds the most.
async fn show_replicas(client: &Client, tree: &Tree) -> Result<String> {
    let mut nodes = BTreeMap::<(String, String), (BTreeSet<u64>, u64)>::new();
    let mut racks_by_block = BTreeMap::new();
    let locate =
        |file: &File| client.block_locations(Path::new(REMOTE).join(&file.path), 0..u64::MAX);
    let mut located = stream::iter(&tree.files).map(locate).buffer_unordered(32);
    while let Some(ranges) = located.try_next().await? {
        for range in ranges {
            let racks: BTreeSet<_> = range.nodes.iter().map(|node| &node.location).collect();
            racks_by_block.insert(range.block, racks.len());
            for node in range.nodes {
                let (blocks, bytes) = nodes.entry((node.location, node.name)).or_default();
                blocks.insert(range.block);
                *bytes += range.length;
            }
        }
    }
    let row = |((rack, name), (blocks, bytes)): (&(String, String), &(BTreeSet<u64>, u64))| {
        [rack.clone(), name.clone(), blocks.len().to_string(), size(*bytes)]
    };
    say!("\n3. Where the replicas went. Small files share blocks.")?;
    for line in table(["RACK", "NODE", "REPLICAS", "DATA"], nodes.iter().map(row)).lines() {
        say!("   {line}")?;
    }
    let spread = racks_by_block.values().filter(|racks| **racks > 1).count();
    say!("   {spread} of {} on both racks.", count(racks_by_block.len() as u64, "block"))?;
    match nodes.into_iter().max_by_key(|(_, (_, bytes))| *bytes) {
        Some(((_, name), _)) => Ok(name),
        None => bail!("no DataNode holds anything"),
    }
}

async fn verify(client: &Client, file: &File) -> Result<()> {
    let mut reader = client.open(Path::new(REMOTE).join(&file.path)).await?;
    let mut hasher = blake3::Hasher::new();
    while let Some(bytes) = reader.next_bytes().await? {
        hasher.update(&bytes);
    }
    let path = printable(&file.path);
    ensure!(
        hasher.finalize() == file.digest,
        "{path} came back different; did it change during the demo?"
    );
    Ok(())
}

fn rates(files: u64, bytes: u64, took: Duration) -> String {
    let per_second = |amount: u64| (amount as f64 / took.as_secs_f64()) as u64;
    let (all, each_second) = (count(files, "file"), count(per_second(files), "file"));
    format!(
        "{all}, {} in {took:.2?}: {each_second} and {} a second",
        size(bytes),
        size(per_second(bytes))
    )
}
