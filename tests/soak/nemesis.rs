//! The soak test's fault injector, a "nemesis" in Jepsen's term: random faults, one or two at a
//! time.

use std::collections::BTreeSet;
use std::time::Duration;

use keelfs_disk::faults::{Action, Op};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};
use rustix::process::Signal;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::{Run, TWO_VOLUMES, erasure};
use crate::support::cluster::Cluster;
use crate::support::flip;
use crate::support::links::{CLIENTS, Links};
use crate::support::node::Node;

/// A disk is erased once in this many rounds, just before the round's faults, so that they strike
/// during its repair.
const ROUNDS_PER_ERASURE: usize = 4;

pub(super) async fn run(run: &Run, cluster: &Cluster, links: &Links, length: Duration) {
    let (mut random, mut harmed) = (run.random(0), BTreeSet::new());
    for round in (0..).take_while(|_| run.started.elapsed() < length) {
        for node in cluster.nodes() {
            assert!(node.is_running(), "{} has stopped by itself", node.name);
        }
        if round % ROUNDS_PER_ERASURE == 1 {
            erasure::erase_a_disk(run, cluster, round / ROUNDS_PER_ERASURE, &mut random).await;
        }
        for _ in 0..random.random_range(1..=2) {
            // Pick a NameNode as often as a DataNode, although there are fewer of them.
            let node = [&cluster.namenodes, &cluster.datanodes][random.random_range(0..2)]
                .choose(&mut random)
                .unwrap();
            // Give the fault its own generator. How many numbers it draws depends on the cluster's
            // state, which must not change the later faults of this seed.
            let own = &mut StdRng::seed_from_u64(random.random());
            block_in_place(|| strike(run, cluster, links, node, &mut harmed, own));
        }
        sleep(Duration::from_millis(random.random_range(200..5000))).await;
        links.heal();
        for node in cluster.nodes() {
            if node.is_running() {
                node.lift_rule();
                node.signal(Signal::CONT)
            } else if node.try_pid().is_none() {
                node.start()
            }
        }
        run.note("lifted", "all");
        sleep(Duration::from_millis(random.random_range(500..4000))).await;
    }
}

fn strike(
    run: &Run,
    cluster: &Cluster,
    links: &Links,
    node: &Node,
    harmed: &mut BTreeSet<String>,
    random: &mut StdRng,
) {
    let mut details = node.name.clone();
    let kind = match random.random_range(0..22) {
        0..3 => {
            node.kill();
            "kill"
        }
        3..6 => {
            node.is_running().then(|| node.signal(Signal::STOP));
            "freeze"
        }
        6..9 => {
            node.power_cut(random.random_range(0..3));
            "power cut"
        }
        9 => {
            let role =
                if node.name.starts_with("nn") { &cluster.namenodes } else { &cluster.datanodes };
            role.iter().for_each(|node| node.kill());
            role.iter().for_each(|node| node.power_cut(random.random_range(0..3)));
            "power cut of all of a role"
        }
        10..13 => {
            let others = *["", "nn", "dn", CLIENTS].choose(random).unwrap();
            details += &format!(" from {others}*");
            links.isolate(node, others);
            "partition"
        }
        13..15 => {
            let other =
                cluster.nodes().filter(|other| other.name != node.name).choose(random).unwrap();
            details += &format!(" to {}", other.name);
            links.cut(&node.name, &other.name);
            "one-way cut"
        }
        15..17 => {
            // Of a node with two volumes, only one hangs.
            let has_two = node.home.join(TWO_VOLUMES[0]).exists();
            let disk = if has_two { TWO_VOLUMES.choose(random).unwrap() } else { "data" };
            details += &format!(" {disk}");
            node.set_rule(Op::Any, &format!("{}/{disk}", node.name), Action::Hang);
            "hung disk"
        }
        _ => match corrupt(cluster, harmed, random) {
            Some(what) => {
                details = what;
                "corruption"
            }
            None => return,
        },
    };
    run.note(&format!("fault {kind}"), details);
}

/// Corrupts one replica of a block that has three identical replicas and has not been corrupted
/// before.
fn corrupt(
    cluster: &Cluster,
    harmed: &mut BTreeSet<String>,
    random: &mut StdRng,
) -> Option<String> {
    let all: Vec<_> = cluster.datanodes.iter().flat_map(|node| node.files(".data")).collect();
    let length = |path: &std::path::Path| path.metadata().map_or(0, |metadata| metadata.len());
    let data = all.choose_multiple(random, 20).find(|path| {
        let twins = all
            .iter()
            .filter(|other| other.file_name() == path.file_name() && length(other) == length(path));
        length(path) > 0 && twins.count() == 3 && harmed.insert(format!("{:?}", path.file_name()))
    })?;
    let offset = random.random_range(0..length(data).max(1));
    let (what, result) = match random.random_range(0..4) {
        0 => ("flipped", flip(data, offset)),
        1 => ("checksum flipped", flip(&data.with_extension("meta"), 8192 + offset / 512 * 4)),
        2 => (
            "cut",
            std::fs::File::options().write(true).open(data).and_then(|file| file.set_len(offset)),
        ),
        _ => ("removed", std::fs::remove_file(data)),
    };
    result.ok().map(|()| format!("{} {what} at {offset}", data.display()))
}
