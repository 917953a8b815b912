//! Restoring from a snapshot, and undoing that.

use std::collections::BTreeMap;
use std::path::PathBuf;

use keelfs_client::{AclEdit, AclEntry, Attributes, Client, CreateOptions, ErrorKind};
use rand::prelude::*;

use crate::support::cluster::{Cluster, assert_holds, put, tree};
use crate::support::{pattern, succeed};

/// All that a restore puts back, of each path in a tree. Hard links show as their first path.
async fn describe(client: &Client, top: &str) -> BTreeMap<PathBuf, String> {
    let (mut all, mut first_paths) = (BTreeMap::new(), BTreeMap::new());
    let own = (PathBuf::from(top), client.stat(top).await.unwrap());
    for (path, status) in tree(client, top).await.into_iter().chain([own]) {
        let (mut bytes, mut xattrs) = (None, Vec::new());
        if status.is_file() {
            bytes = Some(blake3::hash(&client.read(&path).await.unwrap()));
        }
        if status.symlink.is_none() {
            for name in client.list_xattrs(&path).await.unwrap() {
                xattrs.push((client.xattr(&path, &name).await.unwrap(), name));
            }
        }
        let first = first_paths.entry(status.inode).or_insert(path.clone());
        let permissions = (status.mode, status.acl, status.owner, status.group);
        let contents = (status.kind, bytes, status.symlink, status.modified, status.replication);
        all.insert(path, format!("{:?}", (permissions, contents, xattrs, first)));
    }
    all
}

/// Makes changes of every kind in `/d`. Many are refused, which does not matter.
async fn scramble(client: &Client, random: &mut StdRng, count: usize) {
    for _ in 0..count {
        let [path, other] = [(); 2].map(|()| {
            let names =
                (0..random.random_range(1..4)).map(|_| *["/a", "/b", "/c"].choose(random).unwrap());
            format!("/d{}", String::from_iter(names))
        });
        let (number, options) = (random.random_range(0..3000), CreateOptions::new().parents(true));
        let acl = AclEdit::Modify(AclEntry::parse_list("user:bob:r").unwrap());
        let overwrite = async {
            let mut updater = client.open_for_update(&path).await?;
            updater.write_at(number, b"overwritten").await?;
            updater.close().await
        };
        drop(match random.random_range(0..16) {
            0..4 => {
                client
                    .write(&path, pattern(number, number as usize), &options.overwrite(true))
                    .await
            }
            4 => client.create_dir_all(&path, 0o750).await,
            5 => client.remove_all(&path).await,
            6 | 7 => client.rename(&path, &other).await,
            8 => client.hard_link(&path, &other).await,
            9 => client.symlink("nowhere", &path).await,
            10 => overwrite.await,
            11 => client.truncate(&path, number).await,
            12 => client.set_xattr(&path, format!("user.{}", number % 2), number.to_string()).await,
            13 => client.edit_acl(&path, acl).await,
            14 => client.set_replication(&path, 2).await,
            _ => client.set_attributes(&path, &Attributes::new().mode(0o500).owner("ada")).await,
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_undoes_any_changes_without_storing_a_byte_and_can_be_undone() {
    let cluster = Cluster::start(1, 3).await;
    let (client, mut random) = (cluster.client().await, StdRng::seed_from_u64(1));
    client.create_dir("/d", 0o755).await.unwrap();
    let mut restored = 0;
    for round in 0..12 {
        scramble(&client, &mut random, 30).await;
        let (name, before) = (format!("n{round}"), describe(&client, "/d").await);
        client.create_snapshot("/d", Some(&name)).await.unwrap();
        scramble(&client, &mut random, 30).await;
        let after = describe(&client, "/d").await;
        let blocks = cluster.admin().report().await.unwrap().blocks;

        let done = client.restore_snapshot("/d", &name, "").await.unwrap();
        assert_eq!(describe(&client, "/d").await, before, "round {round}");
        let again = client.restore_snapshot("/d", &name, "").await.unwrap();
        assert_eq!((again.restored, again.removed), (0, 0), "round {round}");
        client.restore_snapshot("/d", &done.undo.unwrap().1, "").await.unwrap();
        assert_eq!(describe(&client, "/d").await, after, "round {round}");
        assert!(cluster.admin().report().await.unwrap().blocks <= blocks);
        restored += done.restored;
    }
    assert!(restored > 30, "{restored}");
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_restores_their_own_file_from_an_administrators_snapshot_and_nothing_else() {
    let cluster = Cluster::start(1, 3).await;
    let root = cluster.client().await;
    let ada =
        Client::connect(cluster.config().with_token(cluster.token("ada", false))).await.unwrap();
    root.create_dir_all("/user/ada", 0o755).await.unwrap();
    root.set_attributes("/user/ada", &Attributes::new().owner("ada")).await.unwrap();
    let thesis = put(&ada, "/user/ada/work/2026/thesis", 3).await;
    put(&ada, "/user/ada/work/2026/notes", 3).await;
    ada.set_attributes("/user/ada/work", &Attributes::new().mode(0o500)).await.unwrap();
    put(&root, "/user/ada/tool", 3).await;
    root.set_attributes("/user/ada/tool", &Attributes::new().mode(0o6775).group("wheel"))
        .await
        .unwrap();
    put(&root, "/public", 3).await;
    root.create_snapshot("/", Some("hourly")).await.unwrap();
    for path in ["/user/ada/work", "/user/ada/tool"] {
        root.remove_all(path).await.unwrap();
    }

    let pasted = "/.snapshot/hourly/user/ada/work/2026/thesis";
    let (dir, undo) = ada.restore_snapshot("/", "hourly", pasted).await.unwrap().undo.unwrap();
    assert_holds(&ada, "/user/ada/work/2026/thesis", &thesis).await;
    assert_eq!(
        (tree(&ada, "/user/ada").await.len(), ada.stat("/user/ada/work").await.unwrap().mode),
        (3, 0o500)
    );
    assert_eq!(dir, PathBuf::from("/user/ada"));
    ada.restore_snapshot(&dir, &undo, "work/2026/thesis").await.unwrap();
    assert!(!ada.exists("/user/ada/work/2026/thesis").await.unwrap());

    // Somebody else's file comes back as hers, without what was meant for its owner and group.
    let refusal = ada.restore_snapshot("/", "hourly", "user/ada/tool").await.unwrap_err();
    assert!(refusal.to_string().contains("its owner is \"ada\""), "{refusal}");
    assert_eq!(ada.stat("/user/ada/tool").await.unwrap().mode, 0o705);
    let refusal = ada.restore_snapshot("/", "hourly", "public").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);

    // The cluster's own files are in no snapshot, and outlast a restore of everything.
    let record = put(&root, "/.keelfs/record", 3).await;
    let said = succeed(&mut cluster.keelfs("snapshot restore / hourly"));
    assert!(said.contains("To undo this: keelfs snapshot restore / before-restore-"), "{said}");
    assert_holds(&root, "/.keelfs/record", &record).await;
    assert_eq!(root.stat("/user/ada/tool").await.unwrap().mode, 0o6775);
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_spares_a_writers_file_and_opens_no_directory_that_still_has_it() {
    let cluster = Cluster::start(1, 3).await;
    let ada =
        Client::connect(cluster.config().with_token(cluster.token("ada", false))).await.unwrap();
    let mode = |mode| Attributes::new().mode(mode);
    cluster.client().await.set_attributes("/", &mode(0o777)).await.unwrap();
    let old = put(&ada, "/d/sub/old", 3).await;
    ada.set_xattr("/d/sub/old", "user.a", "b").await.unwrap();
    ada.create_snapshot("/d", Some("s")).await.unwrap();
    ada.set_attributes("/d/sub/old", &mode(0)).await.unwrap();
    ada.set_attributes("/d/sub", &mode(0o700)).await.unwrap();
    let mut writer = ada.create("/d/sub/secret", &CreateOptions::new()).await.unwrap();
    writer.write_bytes("not in any snapshot".into()).await.and(writer.flush().await).unwrap();

    let refusal = ada.restore_snapshot("/d", "s", "").await.unwrap_err();
    assert!(refusal.to_string().contains("a writer has it open"), "{refusal}");
    assert_eq!(ada.stat("/d/sub").await.unwrap().mode, 0o700);
    assert_holds(&ada, "/d/sub/old", &old).await;
    writer.close().await.unwrap();
    let undo = ada.restore_snapshot("/d", "s", "").await.unwrap().undo.unwrap().1;
    assert_eq!((ada.stat("/d/sub").await.unwrap().mode, tree(&ada, "/d").await.len()), (0o755, 2));
    assert_holds(&ada, &format!("/d/.snapshot/{undo}/sub/secret"), b"not in any snapshot").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_spares_a_new_tree_with_a_writer_deep_in_it() {
    let cluster = Cluster::start(1, 3).await;
    let client = cluster.client().await;
    put(&client, "/d/old", 3).await;
    client.create_snapshot("/d", Some("s")).await.unwrap();
    put(&client, "/d/done/a/b/file", 3).await;
    put(&client, "/d/busy/a/b/file", 3).await;
    let mut writer = client.create("/d/busy/a/b/log", &CreateOptions::new()).await.unwrap();
    writer.write_bytes("in no snapshot".into()).await.and(writer.flush().await).unwrap();

    let refusal = client.restore_snapshot("/d", "s", "").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Busy, "{refusal}");
    writer.close().await.unwrap();
    assert_holds(&client, "/d/busy/a/b/log", b"in no snapshot").await;
    assert_eq!(client.stat("/d/done").await.unwrap_err().kind(), ErrorKind::NotFound);
}
