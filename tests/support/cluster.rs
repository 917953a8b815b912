//! A cluster whose processes, disks and links the test controls one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use keelfs_client::{Admin, Bytes, Client, Config, MemberState, NodeState, Status};
use keelfs_proto::token::Secret;
use tempfile::TempDir;

use super::node::Node;
use super::{PATIENCE, eventually};

/// Small blocks and short timers. The timeouts allow for a busy machine.
const SETTINGS: &str = r#"
block_size = "1MiB"
heartbeat = "100ms"
dead_after = "3s"
session_timeout = "4s"
election_timeout = "300ms"
superseded_grace = "1s"
reserved_space = "1MiB"
task_slots = 2
"#;

pub(crate) struct Cluster {
    pub(crate) namenodes: Vec<Arc<Node>>,
    pub(crate) datanodes: Vec<Arc<Node>>,
    pub(crate) secret: Secret,
    /// Last, so that it outlives the processes.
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
        let secret_file = home.path().join("secret");
        fs::write(&secret_file, secret.to_text()).unwrap();
        fs::set_permissions(&secret_file, fs::Permissions::from_mode(0o600)).unwrap();
        let nodes = |role: &str, count: usize| -> Vec<_> {
            let names = (1..=count).map(|number| format!("{role}{number}"));
            names.map(|name| Arc::new(Node::new(name.clone(), home.path().join(name)))).collect()
        };
        let (namenodes, datanodes) = (nodes("nn", namenodes), nodes("dn", datanodes));
        let cluster = Cluster { namenodes, datanodes, secret, home };

        let addresses = cluster.addresses();
        let write = |node: &Node, own: String| {
            let common = format!("listen = {:?}\nsecret_file = '../secret'", node.port.address());
            let text = format!("{common}\n{own}\n[settings]{SETTINGS}");
            fs::write(node.home.join("node.toml"), text).unwrap();
        };
        let members = (1..).zip(&addresses).map(|(id, address)| format!("{id} = {address:?}\n"));
        let members: String = members.collect();
        for (id, node) in (1..).zip(&cluster.namenodes) {
            write(node, format!("id = {id}\ndir = 'data'\n[members]\n{members}"));
        }
        for (rack, node) in [1, 2].into_iter().cycle().zip(&cluster.datanodes) {
            let identity = format!("name = '{0}'\nhost = '{0}'", node.name);
            let rest = format!("location = '/rack{rack}'\nvolumes = ['data']");
            write(node, format!("{identity}\n{rest}\nnamenodes = {addresses:?}"));
        }
        cluster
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
        self.namenodes.iter().map(|node| node.port.address()).collect()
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

    pub(crate) fn admin(&self) -> Admin {
        Admin::new(self.config()).unwrap()
    }

    pub(crate) async fn leader(&self) -> &Node {
        let admin = self.admin();
        eventually("a leader", async || {
            let members = admin.report().await.ok()?.namenodes;
            Some(&*self.namenodes[members.iter().position(|member| member.leader)?])
        })
        .await
    }

    /// Waits until the NameNodes have one digest at one log index.
    pub(crate) async fn agree(&self) {
        let admin = self.admin();
        let digests = eventually("the NameNodes to reach one index", async || {
            let (mut indexes, mut digests) = (BTreeSet::new(), BTreeSet::new());
            for address in self.addresses() {
                let status = admin.namenode_digest(&address).await.ok()?;
                indexes.insert(status.applied_index);
                digests.insert(status.digest.unwrap());
            }
            (indexes.len() == 1).then_some(digests)
        });
        assert_eq!(digests.await.len(), 1, "the NameNodes differ at one log index");
    }

    /// What must hold after every fault, once it is lifted.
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
        self.agree().await;
        for node in self.nodes() {
            assert!(!node.log().contains("panicked"), "{} panicked", node.name);
        }
    }
}

/// Everything beneath `top`.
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
