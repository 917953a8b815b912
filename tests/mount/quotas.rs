//! What `df` shows on a mount of directories that have quotas.

use std::fs;
use std::os::unix::process::CommandExt;

use keelfs_client::{Attributes, Client, CreateOptions, QuotaLimits};

use crate::support::cluster::Cluster;
use crate::support::mount::{Mount, require_mounts};
use crate::support::{pattern, succeed, wait_for};

const ROOT: u32 = 0;
/// Accounts that no machine has.
const ANN: u32 = 3_000_001;
const BOB: u32 = 3_000_002;

/// Limits `path` to `mebibytes` of files at the default replication, and to `names`.
async fn set_quota(client: &Client, path: &str, mebibytes: u64, names: u64) {
    let space = (mebibytes << 20) * u64::from(client.core().defaults().replication);
    let limits = QuotaLimits::new().space(Some(space)).names(Some(names));
    client.set_quota(path, &limits).await.unwrap();
}

async fn write(client: &Client, path: &str, mebibytes: usize) {
    let options = CreateOptions::new().parents(true);
    client.write(path, pattern(1, mebibytes << 20), &options).await.unwrap();
}

/// The size, use and available part that `df` shows to `uid`: first in MiB, and then in names.
fn df(mount: &Mount, uid: u32, path: &str) -> [u64; 6] {
    let script = format!("df -BM --output=size,used,avail,itotal,iused,iavail {path} | tail -1");
    let line = succeed(mount.sh(&script).uid(uid).gid(uid)).replace('M', "");
    Vec::from_iter(line.split_whitespace().map(|word| word.parse().unwrap())).try_into().unwrap()
}

/// Waits for the figures, since a mount caches quotas for a moment.
fn await_df(mount: &Mount, uid: u32, path: &str, expected: [u64; 6]) {
    let what = format!("{expected:?} at {path}, which had {:?}", df(mount, uid, path));
    wait_for(&what, || (df(mount, uid, path) == expected).then_some(()));
}

fn assert_shows_cluster(figures: [u64; 6]) {
    assert!(figures[0] > 100 && figures[3..] == [0; 3], "{figures:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn df_shows_the_tightest_quota_on_or_above_a_directory() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let client = cluster.client().await;
    write(&client, "/team/ada/f", 2).await;
    write(&client, "/team/bob/f", 3).await;
    let [whole, team, ada] = ["/", "/team", "/team/ada"]
        .map(|subtree| Mount::start(&cluster.config(), &["--subtree", subtree]));
    assert_shows_cluster(df(&team, ROOT, "."));

    set_quota(&client, "/team", 30, 100).await;
    for (mount, path) in [(&team, "."), (&whole, "team"), (&whole, "team/bob/f"), (&ada, ".")] {
        await_df(mount, ROOT, path, [30, 5, 25, 100, 5, 95]);
    }
    assert_shows_cluster(df(&whole, ROOT, "."));

    // Ada's own limit is the tighter for space, and the team's for names.
    set_quota(&client, "/team/ada", 10, 1000).await;
    fs::write(ada.at("g"), pattern(2, 1 << 20)).unwrap();
    await_df(&team, ROOT, "ada/g", [10, 3, 7, 100, 6, 94]);
    await_df(&team, ROOT, "bob", [30, 6, 24, 100, 6, 94]);

    set_quota(&client, "/team", 4, 3).await;
    await_df(&ada, ROOT, ".", [4, 4, 0, 3, 3, 0]);
    assert_eq!(fs::create_dir(ada.at("d")).unwrap_err().raw_os_error(), Some(libc::EDQUOT));
}

#[tokio::test(flavor = "multi_thread")]
async fn df_shows_no_more_of_a_quota_than_the_caller_may_see() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let client = cluster.client().await;
    for (path, owner, mebibytes) in [("/home/ann", ANN, 2), ("/home/bob", BOB, 3)] {
        write(&client, &format!("{path}/f"), mebibytes).await;
        let private = Attributes::new().owner(owner.to_string()).mode(0o700);
        client.set_attributes(path, &private).await.unwrap();
    }
    set_quota(&client, "/home", 30, 100).await;
    set_quota(&client, "/home/bob", 10, 20).await;

    // The token is an administrator's, so the mount itself must tell its users apart.
    let shared = Mount::start(&cluster.config(), &[]);
    await_df(&shared, BOB, "home/bob", [10, 3, 7, 20, 2, 18]);
    assert_shows_cluster(df(&shared, ANN, "home/bob"));
    await_df(&shared, ANN, "home/ann", [25, 0, 25, 95, 0, 95]);

    let anns_token = cluster.config().with_token(cluster.token(&ANN.to_string(), false));
    let anns = Mount::start(&anns_token, &[]);
    await_df(&anns, ROOT, "home/ann", [27, 2, 25, 97, 2, 95]);
    assert_shows_cluster(df(&anns, ROOT, "home/bob"));
}
