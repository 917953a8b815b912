//! The state machine is deterministic: NameNodes that share only their edit log must reach the same
//! state, even when clients race.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use keelfs_client::{Attributes, Client, CreateOptions, ErrorKind, Result};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::cluster::{Cluster, tree};
use crate::support::{eventually, pattern};

const SEED: u64 = 8;
const HOUR: u64 = 3600;

/// About half of these calls are invalid.
async fn random_call(client: &Client, existing: &[&PathBuf], random: &mut StdRng) -> Result<()> {
    let mut path = || match existing.choose(random) {
        Some(path) if random.random_bool(0.55) => path.to_path_buf(),
        _ => {
            let dir = ["/a", "/b", "/a/c", "/b/.."].choose(random).unwrap();
            let name = ["d", "e", "f", "g", "h", "é %", "c", "\0"].choose(random).unwrap();
            Path::new(dir).join(name)
        }
    };
    let (path, other, number) = (path(), path(), random.random_range(0..40));
    let (data, options) = (pattern(1, number as usize * 20), CreateOptions::new().parents(true));
    match random.random_range(0..16) {
        0 | 1 => client.create_dir_all(path, 0o777).await,
        2..5 => client.write(path, data, &options.overwrite(true)).await,
        5 => client.create(path, &options.block_size(u64::from(number) * 256)).await?.close().await,
        6 => client.rename(path, other).await,
        7 => client.remove_all(path).await,
        8 => client.symlink(other, path).await,
        9 => client.hard_link(other, path).await,
        10 => client.truncate(path, number.into()).await,
        11 => client.concat(path, &[other]).await,
        12 => client.set_xattr(path, "user.note", data).await,
        13 => client.set_attributes(path, &Attributes::new().mode(0o700 + number)).await,
        14 => client.set_replication(path, [0, 1, 2, 33][number as usize % 4]).await,
        _ => {
            let mut updater = client.open_for_update(path).await?;
            updater.write_at(number.into(), &data).await?;
            updater.close().await
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn namenodes_with_different_clocks_and_defaults_reach_one_state() {
    let cluster = Cluster::unstarted(3, 5);
    let start = |index: usize| {
        let (node, skew) = (&cluster.namenodes[index], (index as u64 + 1) * HOUR);
        cluster.set(node, "replication", index as i64 + 1);
        cluster.set(node, "block_size", format!("{}MiB", index + 1));
        node.skew_clock(skew as i64);
        node.start_with(cluster.preloaded(node));
    };
    (0..3).for_each(start);
    cluster.start_all().await;

    let (admin, mut random) = (cluster.client().await, StdRng::seed_from_u64(SEED));
    let user = cluster.config().with_token(cluster.token("ada", false));
    let clients = [admin.clone(), admin.clone(), Client::connect(user).await.unwrap()];
    let mut outcomes = [0; 2];
    let mut run = async |calls: usize| {
        let mut before = tree(&admin, "/").await;
        for _ in 0..calls {
            let (client, existing) =
                (clients.choose(&mut random).unwrap(), Vec::from_iter(before.keys()));
            let result = random_call(client, &existing, &mut random).await;
            let after = tree(&admin, "/").await;
            assert!(result.is_ok() || after == before, "{result:?} changed the namespace");
            outcomes[usize::from(result.is_ok())] += 1;
            before = after;
        }
    };

    // Two NameNodes, at least, get to lead, each stamping edits by its own clock.
    for _ in 0..2 {
        run(100).await;
        let leader = cluster.leader().await;
        let index = cluster.namenodes.iter().position(|node| node.name == leader.name).unwrap();
        admin.write("/clock", "", &CreateOptions::new().overwrite(true)).await.unwrap();
        let stamp = admin.stat("/clock").await.unwrap().modified;
        assert!(stamp > SystemTime::now() + Duration::from_secs(HOUR / 2), "the clock is not off");
        leader.kill();
        run(20).await;
        start(index);
        // The leader has no checkpoint, so it has just rebuilt its state from the log alone.
        assert!(leader.files(".image").is_empty());
        cluster.assert_namenodes_agree().await;
    }

    // The first NameNode misses entries that the others purge, so only an image can bring it up to
    // date.
    cluster.namenodes[0].kill();
    for fill in 0..70 {
        admin.set_xattr("/", "user.fill", pattern(fill, 64 << 10)).await.unwrap();
    }
    for _ in 0..2 {
        run(40).await;
        for address in &cluster.addresses()[1..] {
            cluster.admin().checkpoint(address).await.unwrap();
        }
    }
    let has_purged = |index: usize| cluster.namenodes[index].files("0000000001.log").is_empty();
    eventually("the purge", async || (1..3).all(has_purged).then_some(())).await;
    start(0);
    cluster.assert_namenodes_agree().await;
    assert_eq!(cluster.namenodes[0].files(".image").len(), 1);
    // Each NameNode restarts from its own image.
    (0..3).for_each(|index| cluster.namenodes[index].power_cut(SEED));
    (0..3).for_each(start);
    run(20).await;
    assert!(outcomes.iter().all(|count| *count > 100), "refused and done: {outcomes:?}");
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_moves_cannot_cut_a_directory_off_from_the_root() {
    let cluster = Cluster::start(3, 0).await;
    let (one, two) = (cluster.client().await, cluster.client().await);
    for round in 0..50 {
        let [p, q] = ["p", "q"].map(|name| format!("/{round}/{name}"));
        one.create_dir_all(format!("{p}/child"), 0o755).await.unwrap();
        two.create_dir_all(&q, 0o755).await.unwrap();
        let inwards = one.rename(&p, format!("{p}/child/p")).await;
        assert_eq!(inwards.unwrap_err().kind(), ErrorKind::InvalidInput);
        let moved =
            tokio::join!(one.rename(&p, format!("{q}/p")), two.rename(&q, format!("{p}/q")));
        assert_ne!(moved.0.is_ok(), moved.1.is_ok(), "{moved:?}");
    }
    // A directory cannot move beneath itself through a symbolic link either, where the paths alone
    // do not show the loop.
    one.create_dir_all("/top/below", 0o755).await.unwrap();
    one.symlink("/top/below", "/link").await.unwrap();
    assert_eq!(one.rename("/top", "/link/top").await.unwrap_err().kind(), ErrorKind::InvalidInput);

    let reachable = tree(&one, "/").await.len() as u64 + 1;
    assert_eq!(reachable, 50 * 4 + 4);
    let admin = cluster.admin();
    let inodes = eventually("a report", async || admin.report().await.ok()).await.inodes;
    assert_eq!(inodes, reachable);
    cluster.verify().await;
}
