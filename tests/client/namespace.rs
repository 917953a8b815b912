//! Namespace operations, attributes and permissions through the client library.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use futures::future::try_join_all;
use keelfs_client::{Admin, Attributes, Client, CreateOptions, ErrorKind, FileKind, Result};

use crate::support::cluster::{Cluster, assert_holds, tree};

#[track_caller]
fn assert_denied<T>(result: Result<T>) {
    assert_eq!(result.err().map(|error| error.kind()), Some(ErrorKind::PermissionDenied));
}

#[tokio::test(flavor = "multi_thread")]
async fn names_links_and_attributes_survive_a_kill_of_everything() {
    let cluster = Cluster::start(1, 3).await;
    let (client, options) = (cluster.client().await, CreateOptions::new().parents(true));
    let names = ["a b", "%2F", "[x]", "日本語", "مرحبا", "a\nb", "A", "a"].map(str::as_bytes);
    let mut names = [&names[..], &[b"\xff\xfe"]].concat();
    for name in &names {
        let path = Path::new("/odd").join(OsStr::from_bytes(name));
        client.write(&path, name.to_vec(), &options).await.unwrap();
    }
    try_join_all((0..2500).map(|n| client.create_dir_all(format!("/wide/{n:04}"), 0o700)))
        .await
        .unwrap();
    client.hard_link("/odd/a b", "/hard").await.unwrap();
    client.symlink("odd/%2F", "/soft").await.unwrap();
    client.set_xattr("/soft", "user.note", "noted").await.unwrap();
    let then = UNIX_EPOCH - Duration::from_nanos(1_000_000_001);
    let attributes = Attributes::new().mode(0o4711).owner("ada").group("staff").modified(then);
    client.set_attributes("/hard", &attributes).await.unwrap();
    let before = (tree(&client, "/odd").await, client.summary("/").await.unwrap());
    assert_eq!((before.1.files, before.1.directories), (10, 2503));

    cluster.nodes().for_each(|node| node.kill());
    cluster.start_all().await;
    assert_eq!((tree(&client, "/odd").await, client.summary("/").await.unwrap()), before);
    names.sort();
    for (entry, name) in client.list("/odd").await.unwrap().into_iter().zip(names) {
        assert_eq!(entry.name.as_bytes(), name);
        assert_eq!(client.read(Path::new("/odd").join(entry.name)).await.unwrap(), name);
    }
    let page = client.list_page("/wide", "1999").await.unwrap();
    assert_eq!((page.entries.len(), page.more), (500, false));
    assert_eq!(client.list("/wide").await.unwrap().len(), 2500);
    let linked = client.stat("/odd/a b").await.unwrap();
    assert_eq!((linked.links, linked.mode, linked.modified), (2, 0o4711, then));
    assert_eq!([linked.owner, linked.group], ["ada", "staff"]);
    assert_eq!(client.symlink_stat("/soft").await.unwrap().kind, FileKind::Symlink);
    assert_eq!(client.xattr("/odd/%2F", "user.note").await.unwrap(), "noted");
    client.remove_all("/odd").await.unwrap();
    assert_holds(&client, "/hard", b"a b").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_is_held_to_the_modes() {
    let cluster = Cluster::start(1, 1).await;
    let (root, new) = (cluster.client().await, CreateOptions::new().replication(1));
    let config = |user| cluster.config().with_token(cluster.token(user, false));
    let (ada, bob) =
        tokio::try_join!(Client::connect(config("ada")), Client::connect(config("bob"))).unwrap();
    root.create_dir("/tmp", 0o1777).await.unwrap();
    ada.write("/tmp/public", "public", &new).await.unwrap();
    ada.write("/tmp/private", "private", &new.clone().mode(0o600)).await.unwrap();
    bob.create_dir("/tmp/shared", 0o777).await.unwrap();
    ada.create_dir_all("/tmp/shared/hers/inner", 0o700).await.unwrap();
    let before = tree(&root, "/").await;

    assert_holds(&bob, "/tmp/public", b"public").await;
    assert_denied(bob.read("/tmp/private").await);
    assert_denied(bob.append("/tmp/public").await);
    assert_denied(bob.write("/tmp/public", "", &new.clone().overwrite(true)).await);
    assert_denied(bob.rename("/tmp/public", "/tmp/mine").await);
    assert_denied(bob.remove_file("/tmp/public").await);
    assert_denied(bob.stat("/tmp/shared/hers/inner").await);
    assert_denied(bob.remove_all("/tmp/shared").await);
    assert_denied(bob.create_dir("/top", 0o755).await);
    assert_denied(bob.set_attributes("/tmp/public", &Attributes::new().mode(0o777)).await);
    assert_denied(ada.set_attributes("/tmp/public", &Attributes::new().owner("bob")).await);
    assert_denied(ada.set_xattr("/tmp/public", "trusted.note", "").await);
    assert_denied(Admin::new(config("ada")).unwrap().report().await);
    assert_eq!(tree(&root, "/").await, before);

    let unauthenticated = Client::connect(cluster.config().with_token("keel1.AAAA")).await;
    assert_eq!(unauthenticated.unwrap_err().kind(), ErrorKind::Unauthenticated);
}
