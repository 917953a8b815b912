//! What the calls and the background tasks of a running NameNode share.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use keelfs_meta::State;
use keelfs_net::threads::cancellable;
use keelfs_os::clock;
use keelfs_os::sync::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::clocks::{Renewals, Uptime};
use crate::compaction::RewriteQueue;
use crate::config::Config;
use crate::derived_state::DerivedState;
use crate::directory_watchers::DirectoryWatchers;
use crate::racks::Racks;
use crate::raft::Group;
use crate::recalls::Recalls;
use crate::replication::ReplicaManager;

/// More at once would only take processors from the calls that are quick.
const TREE_WALKS_MAX: usize = 4;

const TICK_MAX: Duration = Duration::from_millis(200);

pub(crate) struct NameNode {
    pub(crate) config: Config,
    pub(crate) group: Arc<Group>,
    derived: Arc<DerivedState>,
    pub(crate) racks: Racks,
    pub(crate) renewals: Mutex<Renewals>,
    pub(crate) uptime: Mutex<Uptime>,
    pub(crate) rewrites: Mutex<RewriteQueue>,
    pub(crate) watchers: DirectoryWatchers,
    pub(crate) recalls: Recalls,
    /// Where the heartbeats of each DataNode's host come from.
    pub(crate) hosts: Mutex<HashMap<String, IpAddr>>,
    /// The node has applied the log that it found at start-up.
    pub(crate) caught_up: AtomicBool,
    /// How many calls about files the node has been asked.
    pub(crate) calls: AtomicU64,
    /// The term in which the node leads and is ready, for what else the process runs.
    pub(crate) leading: watch::Sender<Option<u64>>,
    pub(crate) tree_walks: Arc<Semaphore>,
    /// Held while a long block report is taken in, so that calls wait for one at most.
    pub(crate) reporting: tokio::sync::Mutex<()>,
}

impl NameNode {
    pub(crate) fn new(
        config: Config,
        group: Group,
        derived: Arc<DerivedState>,
        racks: Racks,
        leading: watch::Sender<Option<u64>>,
    ) -> NameNode {
        NameNode {
            config,
            group: Arc::new(group),
            derived,
            racks,
            renewals: Mutex::default(),
            uptime: Mutex::new(Uptime::from_now(0)),
            rewrites: Mutex::default(),
            watchers: DirectoryWatchers::default(),
            recalls: Recalls::default(),
            hosts: Mutex::default(),
            caught_up: AtomicBool::new(false),
            calls: AtomicU64::new(0),
            leading,
            tree_walks: Arc::new(Semaphore::new(TREE_WALKS_MAX)),
            reporting: Default::default(),
        }
    }

    /// Runs short work on the state and the replica manager. Edits wait meanwhile.
    pub(crate) fn with_replicas<T>(
        &self,
        work: impl FnOnce(&State, &mut ReplicaManager) -> T,
    ) -> T {
        work(&self.group.machine.read().state, &mut self.derived.manager.lock())
    }

    /// Runs long work on a copy of the state and a thread of its own, so that edits go on. If the
    /// caller leaves, the work gives up its place in the queue, or is [cancelled](cancellable).
    pub(crate) async fn on_copy<T: Send + 'static>(
        &self,
        work: impl FnOnce(&State) -> T + Send + 'static,
    ) -> T {
        let (walks, machine) = (self.tree_walks.clone(), self.group.machine.clone());
        // In a task, because the caller is not polled while its client is slow, and would block the
        // queue.
        let task = tokio::spawn(async move {
            let turn = walks.acquire_owned().await;
            let state = machine.read().state.clone();
            cancellable(move || (work(&state), turn).0).await
        });
        AbortOnDropHandle::new(task).await.expect("a panic stops the node")
    }

    /// The cluster's [`Uptime`] in milliseconds, on the leader.
    pub(crate) fn uptime(&self) -> u64 {
        self.uptime.lock().milliseconds(clock::now())
    }

    /// How often background tasks look for work.
    pub(crate) fn tick(&self) -> Duration {
        self.config.heartbeat.min(TICK_MAX)
    }
}
