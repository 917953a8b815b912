//! The retry cache: a change is committed, its reply is lost, and the client sends it again to a
//! new or restarted leader. The retry must get the first result.

use keelfs_client::{Client, Config, CreateOptions, Result};

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::proxy::Proxy;
use crate::support::{PATIENCE, eventually};

struct Scene {
    cluster: Cluster,
    proxies: Vec<Proxy>,
    /// Whether every NameNode also restarts from a checkpoint before the retry.
    restarts: bool,
}

impl Scene {
    /// Runs `call`, and drops its replies until `is_committed` is true and `meanwhile` has run.
    async fn with_lost_reply<T>(
        &self,
        call: impl Future<Output = Result<T>>,
        is_committed: impl AsyncFn() -> bool,
        meanwhile: impl Future<Output = Result<()>>,
    ) -> T {
        let cluster = &self.cluster;
        self.proxies.iter().for_each(|proxy| proxy.mute(true));
        let interfere = async {
            eventually("the commit", async || is_committed().await.then_some(())).await;
            meanwhile.await.unwrap();
            if self.restarts {
                cluster.assert_namenodes_agree().await;
                for address in cluster.addresses() {
                    cluster.admin().checkpoint(&address).await.unwrap();
                }
                cluster.namenodes.iter().for_each(|node| node.power_cut(0));
                cluster.start_all().await;
            }
            cluster.leader().await.kill();
        };
        let mut call = std::pin::pin!(call);
        tokio::select! {
            _ = &mut call => panic!("the call ended though its reply was dropped"),
            () = interfere => {}
        }
        self.proxies.iter().for_each(|proxy| proxy.mute(false));
        let result = call.await.unwrap();
        cluster.start_all().await;
        result
    }
}

async fn retries_get_their_first_results(restarts: bool) {
    let cluster = Cluster::unstarted(3, 5);
    // A client whose replies are dropped cannot renew its session either, so make sessions last.
    cluster.namenodes.iter().for_each(|node| cluster.set(node, "session_timeout", "2min"));
    cluster.start_all().await;
    let proxies: Vec<_> = cluster.namenodes.iter().map(|node| Proxy::to(node)).collect();
    let addresses = proxies.iter().map(|proxy| proxy.port.address());
    let config = Config::new(addresses, cluster.token("root", true)).with_timeout(PATIENCE);
    let client = Client::connect(config).await.unwrap();
    let (other, admin, new) = (cluster.client().await, cluster.admin(), CreateOptions::new());
    let scene = Scene { cluster, proxies, restarts };
    let exists = async |path: &str| other.exists(path).await.unwrap();
    let blocks = async || admin.report().await.unwrap().blocks;
    let nothing = || async { Ok(()) };
    // This opens the session, so that the next call is the one under test.
    client.write("/empty", "", &new).await.unwrap();

    let create = client.create("/file", &new);
    let mut writer = scene.with_lost_reply(create, async || exists("/file").await, nothing()).await;

    writer.write_bytes("first".into()).await.unwrap();
    scene.with_lost_reply(writer.flush(), async || blocks().await == 1, nothing()).await;
    assert_eq!(blocks().await, 1, "the retry made a second block");
    writer.close().await.unwrap();

    let is_leased = async || other.stat("/file").await.unwrap().being_written;
    let mut writer = scene.with_lost_reply(client.append("/file"), is_leased, nothing()).await;
    writer.write_bytes(" second".into()).await.unwrap();
    writer.flush().await.unwrap();
    scene.with_lost_reply(writer.close(), async || !is_leased().await, nothing()).await;

    let (rename, take_name) = (client.rename("/file", "/moved"), other.write("/file", "new", &new));
    scene.with_lost_reply(rename, async || exists("/moved").await, take_name).await;
    assert_holds(&other, "/moved", b"first second").await;
    assert_holds(&other, "/file", b"new").await;

    let (delete, take_name) = (client.remove_file("/file"), other.write("/file", "newer", &new));
    scene.with_lost_reply(delete, async || !exists("/file").await, take_name).await;
    assert_holds(&other, "/file", b"newer").await;
    scene.cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_on_a_new_leader_gets_its_first_result() {
    retries_get_their_first_results(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_gets_its_first_result_after_a_restart_from_checkpoints() {
    retries_get_their_first_results(true).await;
}
