//! Lease recovery and fencing: a writer dies, freezes, or has its file taken from it. Flushed bytes
//! must survive, and the old writer must be refused from then on.

use std::fs;
use std::time::Duration;

use keelfs_client::{Client, CreateOptions, ErrorKind, FileWriter};
use keelfs_disk::faults::Op;
use tokio::runtime::{Builder, Runtime};
use tokio::task::block_in_place;

use crate::support::cluster::{Cluster, assert_holds, await_recovery};
use crate::support::links::{CLIENTS, Links};
use crate::support::{eventually, pattern, succeed};

/// A writer that is frozen except within [`FreezableWriter::run`], and does not close its session when it is
/// dropped.
struct FreezableWriter {
    runtime: Option<Runtime>,
    writer: FileWriter,
}

impl FreezableWriter {
    /// Creates a file with a writer whose pipelines start at the first DataNode.
    fn create(cluster: &Cluster, path: &str) -> FreezableWriter {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let create = async {
            cluster.client_on(&cluster.datanodes[0]).await.create(path, &CreateOptions::new()).await
        };
        FreezableWriter {
            writer: block_in_place(|| runtime.block_on(create)).unwrap(),
            runtime: Some(runtime),
        }
    }

    fn run<T>(&mut self, work: impl AsyncFnOnce(&mut FileWriter) -> T) -> T {
        block_in_place(|| self.runtime.as_ref().unwrap().block_on(work(&mut self.writer)))
    }

    /// Writes and flushes `data`. Returns `None` if that does not finish within `seconds`.
    fn flush(&mut self, data: &[u8], seconds: u64) -> Option<keelfs_client::Result<()>> {
        self.run(async |writer| {
            let flush =
                async { writer.write_bytes(data.to_vec().into()).await.and(writer.flush().await) };
            tokio::time::timeout(Duration::from_secs(seconds), flush).await.ok()
        })
    }
}

impl Drop for FreezableWriter {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

async fn append(client: &Client, path: &str, data: &'static [u8]) {
    let mut writer = client.append(path).await.unwrap();
    writer.write_bytes(data.into()).await.unwrap();
    writer.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recovery_that_loses_its_leader_and_a_datanode_keeps_all_that_was_flushed() {
    let cluster = Cluster::unstarted(3, 3);
    let links = Links::install(&cluster);
    cluster.start_all().await;
    let (client, data) = (cluster.client().await, pattern(1, 5000));
    let path = "/interrupted";
    let mut puppet = FreezableWriter::create(&cluster, path);
    puppet.flush(&data[..1000], 30).unwrap().unwrap();
    assert_holds(&client, path, &data[..1000]).await;
    links.cut("dn2", "dn3");
    assert!(puppet.flush(&data[1000..], 1).is_none());
    let block = cluster.first_block(path).await.0;
    let length =
        |index: usize| cluster.datanodes[index].replica(block).unwrap().metadata().unwrap().len();
    eventually("unequal replicas", async || ([0, 2].map(length) == [5000, 1000]).then_some(()))
        .await;
    // The writer's connections stay open, as they do when its machine loses power.
    let (leader, slow) = (cluster.leader().await, &cluster.datanodes[1]);
    slow.delay(Op::Sync, ".data", 20_000);
    let is_fenced = async || {
        cluster.datanodes[0]
            .replica(block)
            .map(|data| data.with_extension("meta"))
            .and_then(|meta| fs::read(meta).ok())
            .filter(|meta| meta[4096..].starts_with(b"KEELREPL"))
    };
    eventually("recovery to begin", is_fenced).await;
    leader.kill();
    slow.kill();
    await_recovery(&client, path).await;
    drop(puppet);
    links.heal();
    assert_holds(&client, path, &data[..1000]).await;
    cluster.verify().await;
    append(&client, path, b"more").await;
    assert_holds(&client, path, &[&data[..1000], b"more"].concat()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_that_reaches_its_nodes_only_after_recovery_is_refused_by_generation() {
    let cluster = Cluster::unstarted(1, 3);
    let links = Links::install(&cluster);
    cluster.start_all().await;
    let (client, mut puppet) = (cluster.client().await, FreezableWriter::create(&cluster, "/file"));
    links.cut(CLIENTS, "dn1");
    assert!(puppet.flush(b"late", 2).is_none());
    assert_eq!(cluster.admin().report().await.unwrap().blocks, 1);
    await_recovery(&client, "/file").await;
    links.heal();
    assert_eq!(puppet.flush(b"", 30).unwrap().unwrap_err().kind(), ErrorKind::SessionExpired);
    assert_holds(&client, "/file", b"").await;
    cluster.verify().await;
}

/// A session can end without its client noticing, after a restore or while the client's machine
/// sleeps.
#[tokio::test(flavor = "multi_thread")]
async fn new_work_does_not_fail_for_a_session_that_has_ended_unnoticed() {
    let cluster = Cluster::unstarted(1, 2).with("session_timeout", "1h").with("replication", 1);
    cluster.start_all().await;
    let (client, options) = (cluster.client().await, CreateOptions::new());
    let end_session = async || {
        let id = client.core().session().await.unwrap().id();
        client.core().namenode().close_session(id).await.unwrap();
    };
    end_session().await;
    client.create("/file", &options).await.unwrap().close().await.unwrap();
    end_session().await;
    append(&client, "/file", b"appended").await;
    end_session().await;
    client.open_for_update("/file").await.unwrap().close().await.unwrap();
    // The second write finds a pack still open.
    for path in ["/first", "/second"] {
        end_session().await;
        client.write(path, path, &options).await.unwrap();
    }
    client.write("/neighbour", "in the same pack", &options).await.unwrap();
    end_session().await;
    client.set_replication("/second", 2).await.unwrap();
    assert_holds(&client, "/file", b"appended").await;
    for path in ["/first", "/second"] {
        assert_holds(&client, path, path.as_bytes()).await;
    }
    client.close().await.unwrap();
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_is_taken_from_a_live_writer_on_request() {
    let cluster = Cluster::unstarted(3, 3).with("session_timeout", "1h");
    cluster.start_all().await;
    let (client, options) = (cluster.client().await, CreateOptions::new());
    let (mut taken, mut other) =
        tokio::try_join!(client.create("/taken", &options), client.create("/other", &options))
            .unwrap();
    taken.write_bytes("flushed ".into()).await.unwrap();
    taken.flush().await.unwrap();
    let other_user =
        Client::connect(cluster.config().with_token(cluster.token("ada", false))).await.unwrap();
    assert_eq!(other_user.recover("/taken").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert!(succeed(&mut cluster.keelfs("admin recover /taken")).contains("8 bytes"));

    // The same client opens the file again. Its old writer must stay fenced, although the file's
    // lease belongs to that client once more.
    let mut again = client.append("/taken").await.unwrap();
    taken.write_bytes("lost".into()).await.unwrap();
    assert_eq!(taken.close().await.unwrap_err().kind(), ErrorKind::SessionExpired);
    again.write_bytes("again".into()).await.unwrap();
    other.write_bytes("untouched".into()).await.unwrap();
    tokio::try_join!(again.close(), other.close()).unwrap();
    assert_holds(&client, "/taken", b"flushed again").await;
    assert_eq!(client.recover("/other").await.unwrap().length, 9);
    cluster.verify().await;
}
