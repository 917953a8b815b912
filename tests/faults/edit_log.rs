//! Durability of the edit log and of checkpoints, when NameNodes lose power while writing them.

use std::fs;

use keelfs_disk::faults::{Action, Op};

use crate::support::cluster::{Cluster, tree};
use crate::support::pattern;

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
