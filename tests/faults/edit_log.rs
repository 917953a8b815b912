//! Durability of the edit log and of checkpoints, when NameNodes lose power while writing them.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use keelfs_client::{Client, CreateOptions};
use keelfs_disk::faults::{Action, Op};
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use tokio::task::JoinSet;

use crate::support::cluster::{Cluster, assert_holds, tree};
use crate::support::{eventually, pattern};

/// What one client knows of its own directory. A file is its name and the seed of its contents.
#[derive(Default)]
struct Ledger {
    acknowledged: BTreeSet<(String, u64)>,
    /// The files as they will be if the call that is under way takes effect.
    attempted: BTreeSet<(String, u64)>,
    calls: u64,
}

async fn churn(client: Client, dir: String, ledger: Arc<Mutex<Ledger>>, seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    loop {
        let (victim, action) = {
            let mut ledger = ledger.lock().unwrap();
            ledger.attempted = ledger.acknowledged.clone();
            let victim = ledger.acknowledged.iter().choose(&mut random).cloned();
            (victim, random.random_range(0..4))
        };
        let fresh = random.random::<u64>();
        let new = format!("{dir}/{fresh}");
        let attempt = |old: Option<&(String, u64)>, new: Option<(String, u64)>| {
            let attempted = &mut ledger.lock().unwrap().attempted;
            attempted.retain(|file| Some(file) != old);
            attempted.extend(new);
        };
        let result = match (victim, action) {
            (Some(old), 0) => {
                attempt(Some(&old), None);
                client.remove_file(&old.0).await
            }
            (Some(old), 1) => {
                attempt(Some(&old), Some((new.clone(), old.1)));
                client.rename(&old.0, &new).await
            }
            _ => {
                attempt(None, Some((new.clone(), fresh)));
                client.write(&new, pattern(fresh, 100), &CreateOptions::new()).await
            }
        };
        result.unwrap();
        let mut ledger = ledger.lock().unwrap();
        (ledger.acknowledged, ledger.calls) = (ledger.attempted.clone(), ledger.calls + 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_power_cut_of_every_namenode_loses_no_acknowledged_edit() {
    let cluster = Cluster::unstarted(3, 5);
    cluster.namenodes.iter().for_each(|node| cluster.set(node, "checkpoint_after", "32KiB"));
    cluster.start_all().await;
    for seed in 0..4 {
        let (mut clients, mut ledgers) = (JoinSet::new(), Vec::new());
        for number in 0..16 {
            let (client, dir) = (cluster.client().await, format!("/{seed}/{number}"));
            client.create_dir_all(&dir, 0o755).await.unwrap();
            let ledger = Arc::<Mutex<Ledger>>::default();
            clients.spawn(churn(client, dir.clone(), ledger.clone(), seed * 16 + number));
            ledgers.push((dir, ledger));
        }
        let busy = |(_, ledger): &(_, Arc<Mutex<Ledger>>)| ledger.lock().unwrap().calls >= 15;
        eventually("calls from every client", async || ledgers.iter().all(busy).then_some(()))
            .await;
        cluster.namenodes.iter().for_each(|node| node.kill());
        clients.abort_all();
        while let Some(ended) = clients.join_next().await {
            assert!(ended.unwrap_err().is_cancelled(), "seed {seed}: a call failed");
        }
        cluster.namenodes.iter().for_each(|node| node.power_cut(seed));
        cluster.start_all().await;

        let client = cluster.client().await;
        for (dir, ledger) in ledgers {
            let Ledger { acknowledged, attempted, .. } =
                std::mem::take(&mut *ledger.lock().unwrap());
            let found: Vec<_> = tree(&client, &dir).await.into_keys().collect();
            let matches = |files: &&BTreeSet<(String, u64)>| {
                files.iter().map(|(path, _)| PathBuf::from(path)).eq(found.iter().cloned())
            };
            let Some(files) = [&acknowledged, &attempted].into_iter().find(matches) else {
                panic!("seed {seed}: {found:?} is neither {acknowledged:?} nor {attempted:?}");
            };
            for (path, contents) in files {
                assert_holds(&client, path, &pattern(*contents, 100)).await;
            }
        }
    }
    cluster.verify().await;
}

/// The NameNode is alone, so that no peer can make up for what it loses.
#[tokio::test(flavor = "multi_thread")]
async fn a_torn_last_record_is_dropped_and_nothing_else() {
    let cluster = Cluster::start(1, 0).await;
    let (node, client) = (&cluster.namenodes[0], cluster.client().await);
    client.create_dir("/kept", 0o755).await.unwrap();
    let segment = node.files(".log").pop().unwrap();
    let before = fs::read(&segment).unwrap();
    node.set_rule(Op::Sync, ".log", Action::CrashBefore);
    let call = tokio::spawn(async move { client.create_dir("/torn", 0o755).await });
    node.await_exit();
    call.abort();
    assert!(call.await.unwrap_err().is_cancelled());

    let after = fs::read(&segment).unwrap();
    let changed: Vec<_> = (0..1 << 16).filter(|at| before[*at] != after[*at]).collect();
    let record = changed[0] / 8 * 8..changed.last().unwrap() + 1;
    let replaced = |with: &[u8]| [&after[..record.start], with, &after[record.end..]].concat();
    let zeros = (replaced(&vec![0; record.len()]), "zeros".to_owned());
    let noise = (replaced(&pattern(1, record.len())), "noise".to_owned());
    let cuts = record.clone().map(|at| (after[..at].to_vec(), format!("cut at {at}")));
    let whole = (after.clone(), "whole".to_owned());
    for (bytes, case) in cuts.chain([zeros, noise, whole]) {
        node.kill();
        fs::write(&segment, bytes).unwrap();
        node.start();
        cluster.client().await.create_dir("/later", 0o755).await.unwrap();
        node.start();
        let names = cluster.client().await.list("/").await.unwrap();
        let names: Vec<_> = names.into_iter().map(|entry| entry.name).collect();
        let expected = ["kept", "later", "torn"];
        assert_eq!(names, expected[..if case == "whole" { 3 } else { 2 }], "{case}");
    }
    cluster.verify().await;
}

/// The NameNode is alone, so that no peer can make up for what it loses.
#[tokio::test(flavor = "multi_thread")]
async fn a_power_cut_after_each_step_of_a_checkpoint_leaves_the_same_namespace() {
    let cluster = Cluster::start(1, 0).await;
    let (node, address) = (&cluster.namenodes[0], &cluster.addresses()[0]);
    // The first image is a new file. Later ones are written over one that was set aside.
    let steps = [
        (Op::Write, ".image"),
        (Op::Rename, ".image.tmp"),
        (Op::SyncDir, "images"),
        (Op::Write, ".image"),
        (Op::Sync, ".image"),
        (Op::Rename, ".image$"),
        (Op::Rename, "images/spare"),
        (Op::Write, ".log"),
        (Op::Sync, ".log"),
        (Op::Remove, ".log"),
    ];
    let cases = steps.into_iter().flat_map(|step| [(step, false), (step, true)]);
    for (round, ((op, path), tears)) in (1..).zip(cases) {
        let case = format!("{op:?} of {path}, round {round}");
        let client = cluster.client().await;
        // A purge removes a segment only once the log has passed its end.
        let fills = if (op, path) == (Op::Remove, ".log") { 70 } else { 1 };
        for part in ["first", "second", "third"] {
            let dir = format!("/{round}/{part}");
            client.create_dir_all(&dir, 0o755).await.unwrap();
            for fill in 0..if part == "second" { fills } else { 1 } {
                client.set_xattr("/", "user.fill", pattern(fill, 64 << 10)).await.unwrap();
            }
            if part != "third" {
                cluster.admin().checkpoint(address).await.unwrap();
                // The purge follows the checkpoint, and is written before this edit.
                client.create_dir(format!("{dir}/after"), 0o755).await.unwrap();
            }
        }
        let (expected, oldest) = (tree(&client, "/").await, node.files(".log").remove(0));

        node.set_rule(op, path, Action::CrashAfter);
        let (admin, address) = (cluster.admin(), address.clone());
        let checkpoint = tokio::spawn(async move { admin.checkpoint(&address).await });
        node.await_exit();
        checkpoint.abort();
        for _ in 0..2 {
            node.power_cut(if tears { round } else { 0 });
            node.start();
            assert_eq!(tree(&cluster.client().await, "/").await, expected, "{case}");
            assert!(fills == 1 || !oldest.exists(), "{case}: the purge was forgotten");
        }
    }
    cluster.verify().await;
}
