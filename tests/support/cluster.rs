//! A cluster whose processes, disks and links the test controls one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use keelfs_client::{Admin, Bytes, Client, Config, MemberState, NodeState, Status};
use keelfs_client_core::state_digest;
use keelfs_net::token::Secret;
use tempfile::TempDir;

use super::node::Node;
use super::{PATIENCE, eventually, keelfs, succeed};

/// The default settings: small blocks and short timers, with timeouts that allow for a busy
/// machine. Each node poses as a machine of its own, so short-circuit reads are off.
const SETTINGS: &str = r#"
block_size = "1MiB"
heartbeat = "100ms"
dead_after = "3s"
session_timeout = "4s"
election_timeout = "300ms"
hedge_after = "2s"
superseded_grace = "1s"
reserved_space = "1MiB"
task_slots = 2
local_reads = false
"#;

pub(crate) struct Cluster {
    pub(crate) namenodes: Vec<Arc<Node>>,
    pub(crate) datanodes: Vec<Arc<Node>>,
    pub(crate) secret: Secret,
    /// Declared last, so that the folder is removed only after the processes are killed.
    pub(crate) home: TempDir,
}

impl Cluster {
    pub(crate) async fn start(namenodes: usize, datanodes: usize) -> Cluster {
        let cluster = Cluster::unstarted(namenodes, datanodes);
        cluster.start_all().await;
        cluster
    }

    /// Writes the nodes' files. DataNodes take turns between two racks.
    pub(crate) fn unstarted(namenodes: usize, datanodes: usize) -> Cluster {
        let (home, secret) = (tempfile::tempdir().unwrap(), Secret::generate());
        // The secret gets a folder of its own, because the sandbox hides that whole folder from
        // tasks.
        fs::create_dir(home.path().join("keys")).unwrap();
        let secret_file = home.path().join("keys/secret");
        fs::write(&secret_file, secret.to_text()).unwrap();
        fs::set_permissions(&secret_file, fs::Permissions::from_mode(0o600)).unwrap();
        let nodes = |role: &str, count: usize| -> Vec<_> {
            let names = (1..=count).map(|number| format!("{role}{number}"));
            names.map(|name| Arc::new(Node::new(name.clone(), home.path().join(name)))).collect()
        };
        let (namenodes, datanodes) = (nodes("nn", namenodes), nodes("dn", datanodes));
        let cluster = Cluster { namenodes, datanodes, secret, home };

        let write = |node: &Node, own: String| {
            let common =
                format!("listen = {:?}\nsecret_file = '../keys/secret'", node.port.address());
            let text = format!("{common}\n{own}\n[settings]{SETTINGS}");
            fs::write(node.home.join("node.toml"), text).unwrap();
        };
        for node in &cluster.namenodes {
            write(node, format!("id = {}\ndir = 'data'", node.id()));
        }
        for (rack, node) in [1, 2].into_iter().cycle().zip(&cluster.datanodes) {
            let identity = format!("name = '{0}'\nhost = '{0}'", node.name);
            write(node, format!("{identity}\nlocation = '/rack{rack}'\nvolumes = ['data']"));
        }
        cluster.write_addresses();
        cluster
    }

    /// Puts the addresses into the nodes' files.
    pub(super) fn write_addresses(&self) {
        let member = |node: &Arc<Node>| (node.id().to_string(), node.address().into());
        let members: toml::Table = self.namenodes.iter().map(member).collect();
        for node in &self.namenodes {
            self.configure(node, |file| {
                drop(file.insert("members".into(), members.clone().into()))
            });
        }
        for node in &self.datanodes {
            self.configure(node, |file| {
                file.insert("namenodes".into(), self.addresses().into());
                file.extend(
                    node.front.get().map(|front| ("advertise".into(), front.as_str().into())),
                );
            });
        }
    }

    /// Takes the last NameNode out of the cluster, and out of the others' files, to be added later.
    pub(crate) fn hold_back(&mut self) -> Arc<Node> {
        let spare = self.namenodes.pop().unwrap();
        self.write_addresses();
        spare
    }

    /// Changes a setting of every node, for its next start.
    pub(crate) fn with(self, key: &str, value: impl Into<toml::Value> + Clone) -> Cluster {
        self.nodes().for_each(|node| self.set(node, key, value.clone()));
        self
    }

    /// The command that runs a node with `preload.rs`.
    pub(crate) fn preloaded(&self, node: &Node) -> Command {
        let mut command = node.command();
        self.preload(&mut command, &node.home.join("skew"));
        command
    }

    /// Makes `command` run with `preload.rs`, which moves its wall clock by the seconds in the file
    /// `skew`.
    pub(crate) fn preload<'a>(&self, command: &'a mut Command, skew: &Path) -> &'a mut Command {
        let library = self.home.path().join("preload.so");
        if !library.exists() {
            let flags = ["--edition=2024", "--crate-type=cdylib", "tests/support/preload.rs", "-o"];
            succeed(Command::new("rustc").args(flags).arg(&library));
        }
        command.env("LD_PRELOAD", library).env("CLOCK_SKEW_FILE", skew)
    }

    /// `keelfs LINE` as an administrator. The words are split at spaces.
    pub(crate) fn keelfs(&self, line: &str) -> Command {
        let (file, config) = (self.home.path().join("client.toml"), self.config());
        fs::write(
            &file,
            format!("namenodes = {:?}\ntoken = {:?}", config.namenodes(), config.token()),
        )
        .unwrap();
        let mut command = keelfs(self.home.path());
        command.env("KEELFS_CONFIG", file).args(line.split(' '));
        command
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.namenodes.iter().chain(&self.datanodes)
    }

    pub(crate) fn datanode(&self, name: &str) -> &Node {
        self.datanodes.iter().find(|node| node.name == name).unwrap()
    }

    /// Changes a node's file for its next start.
    pub(crate) fn configure(&self, node: &Node, change: impl FnOnce(&mut toml::Table)) {
        let path = node.home.join("node.toml");
        let mut file = fs::read_to_string(&path).unwrap().parse().unwrap();
        change(&mut file);
        fs::write(path, file.to_string()).unwrap();
    }

    /// Changes one of a node's `[settings]` for its next start.
    pub(crate) fn set(&self, node: &Node, key: &str, value: impl Into<toml::Value>) {
        self.configure(node, |file| {
            file["settings"].as_table_mut().unwrap().insert(key.into(), value.into());
        });
    }

    /// Starts the nodes that are down, and waits until the leader has heard from all of them.
    pub(crate) async fn start_all(&self) {
        let since = std::time::Instant::now();
        self.nodes().filter(|node| !node.is_running()).for_each(|node| node.start());
        let admin = self.admin();
        eventually("every node", async || {
            let elapsed = since.elapsed();
            let report = admin.report().await.ok()?;
            let heard = report.datanodes.iter().filter(|node| node.silent_for < elapsed);
            let live = heard.filter(|node| node.state == NodeState::Live).count();
            let all_vote = report.namenodes.iter().all(|node| node.state == MemberState::Voting);
            (all_vote && live == self.datanodes.len()).then_some(())
        })
        .await;
    }

    pub(crate) fn addresses(&self) -> Vec<String> {
        self.namenodes.iter().map(|node| node.address()).collect()
    }

    pub(crate) fn token(&self, user: &str, admin: bool) -> String {
        self.secret.user_token(user, &[user.into()], admin, Duration::from_secs(100 * 3600))
    }

    /// An administrator's configuration.
    pub(crate) fn config(&self) -> Config {
        Config::new(self.addresses(), self.token("root", true)).with_timeout(PATIENCE)
    }

    pub(crate) async fn client(&self) -> Client {
        let connect = async || Client::connect(self.config()).await.ok();
        eventually("a NameNode to answer", connect).await
    }

    pub(crate) fn metrics(&self, node: &Node) -> BTreeMap<String, f64> {
        let header = format!("Authorization: Bearer {}", self.token("prometheus", false));
        let response = super::hadoop::http_with(&node.address(), "GET /metrics", &[&header]);
        let lines = response.split_once("\r\n\r\n").unwrap().1.lines();
        let pairs =
            lines.filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
        pairs.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
    }

    pub(crate) fn admin(&self) -> Admin {
        Admin::new(self.config()).unwrap()
    }

    pub(crate) async fn leader(&self) -> &Node {
        let admin = self.admin();
        eventually("a leader", async || {
            let members = admin.report().await.ok()?.namenodes;
            let leader = members.iter().find(|member| member.leader)?;
            self.namenodes.iter().find(|node| node.id() == leader.id).map(|node| &**node)
        })
        .await
    }

    /// The leader, and then the two followers.
    pub(crate) async fn roles(&self) -> [&Node; 3] {
        let leader = self.leader().await;
        let mut followers = self.namenodes.iter().filter(|node| node.name != leader.name);
        [leader, followers.next().unwrap(), followers.next().unwrap()]
    }

    pub(crate) async fn term(&self, node: &Node) -> u64 {
        self.admin().namenode_status(&node.address()).await.unwrap().term
    }

    /// A client on a DataNode's host, so that its write pipelines start at that node.
    pub(crate) async fn client_on(&self, host: &Node) -> Client {
        Client::connect(self.config().with_host(&host.name)).await.unwrap()
    }

    /// A client whose configuration lists only some of the NameNodes.
    pub(crate) async fn client_of(&self, nodes: &[&Node], seconds: u64) -> Client {
        let config = Config::new(nodes.iter().map(|node| node.address()), self.token("root", true));
        Client::connect(config.with_timeout(Duration::from_secs(seconds))).await.unwrap()
    }

    /// The first block of a file, and the nodes that the leader offers for it.
    pub(crate) async fn first_block(&self, path: &str) -> (u64, Vec<&Node>) {
        let first = self.client().await.block_locations(path, 0..1).await.unwrap().remove(0);
        (first.block, first.nodes.iter().map(|node| self.datanode(&node.name)).collect())
    }

    /// Waits until the leader has noticed that `nodes` are down.
    pub(crate) async fn miss(&self, nodes: &[&Node]) {
        eventually("DataNodes to be missed", async || {
            let listed = self.admin().report().await.ok()?.datanodes;
            let mut live = listed.iter().filter(|one| one.state == NodeState::Live);
            live.all(|one| nodes.iter().all(|node| node.name != one.node.name)).then_some(())
        })
        .await;
    }

    /// Waits until all NameNodes have applied the same log index, and checks that their states are
    /// equal.
    pub(crate) async fn assert_namenodes_agree(&self) {
        let admin = self.admin();
        let digests = eventually("the NameNodes to reach one index", async || {
            let (mut indexes, mut digests) = (BTreeSet::new(), BTreeSet::new());
            for address in self.addresses() {
                let (index, digest) = state_digest(&admin, &address).await.ok()?;
                assert_eq!(digest.len(), 32);
                indexes.insert(index);
                digests.insert(digest);
            }
            (indexes.len() == 1).then_some(digests)
        });
        assert_eq!(digests.await.len(), 1, "the NameNodes differ at one log index");
    }

    /// Checks the invariants that must hold after any fault, once the fault is lifted.
    pub(crate) async fn verify(&self) {
        self.start_all().await;
        let (admin, mut last) = (self.admin(), String::new());
        eventually("a clean fsck", async || {
            let health = admin.fsck("/").await.ok()?;
            if std::mem::replace(&mut last, format!("{health:?}")) != last {
                eprintln!("{last}");
            }
            (health.is_healthy() && health.corrupt_replicas == 0).then_some(())
        })
        .await;
        self.assert_namenodes_agree().await;
        for node in self.nodes() {
            assert!(!node.log().contains("panicked"), "{} panicked", node.name);
        }
    }
}

/// The status of every entry beneath `top`, by path.
pub(crate) async fn tree(client: &Client, top: &str) -> BTreeMap<PathBuf, Status> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![PathBuf::from(top)]);
    while let Some(dir) = pending.pop() {
        for entry in client.list(&dir).await.unwrap() {
            pending.extend(entry.status.is_dir().then(|| dir.join(&entry.name)));
            found.insert(dir.join(&entry.name), entry.status);
        }
    }
    found
}

/// Checks a file's contents, without printing them all if they are wrong.
pub(crate) async fn assert_holds(client: &Client, path: &str, expected: &[u8]) {
    let actual: Bytes = client.read(path).await.unwrap();
    let first = actual.iter().zip(expected).position(|(actual, expected)| actual != expected);
    assert_eq!((actual.len(), first), (expected.len(), None), "{path}: length, first difference");
}

/// Writes a file that is too large for a pack, and returns its contents.
pub(crate) async fn put(client: &Client, path: &str, replication: u32) -> Bytes {
    let data = super::pattern(rand::random(), 300_000);
    let options = keelfs_client::CreateOptions::new().replication(replication).parents(true);
    client.write(path, data.clone(), &options).await.unwrap();
    data
}

/// Waits until a file has no writer.
pub(crate) async fn await_recovery(client: &Client, path: &str) {
    let is_closed = async || (!client.stat(path).await.unwrap().being_written).then_some(());
    eventually("the end of the lease", is_closed).await;
}
