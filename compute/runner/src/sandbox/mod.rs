//! What a task may reach on its machine. [`keelfs_sandbox::confine`] carries it out.
//!
//! No task sees the node's secrets, its volumes or another task's files. An administrator's task has
//! the rest of what the node has. Any other can only read the system's programs, write in its own
//! directories and dial the cluster. If the node can change uids, it runs under one that is for tasks.

mod explain;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use futures::future::BoxFuture;
use keelfs_executor::confiner::Confiner;
use keelfs_job_protocol::ids::path_bytes;
use keelfs_job_protocol::wire::{Confinement, Launch};
use keelfs_sandbox::confine::Powers;
use tokio::net::UnixStream;

use crate::network::{Destination, Network};

/// Programs, their libraries and settings, and what the kernel says of the machine.
const READABLE: [&str; 12] = [
    "/bin",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/opt",
    "/proc",
    "/sbin",
    "/sys",
    "/usr",
    // It is often a link to somewhere else.
    "/etc/resolv.conf",
];
const WRITABLE: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];
/// The account under which ordinary users' tasks run, if the machine has it.
pub const TASK_USER: &str = "keelfs-task";
/// The user `nobody` and its group, for a machine that does not.
const NOBODY: u32 = 65534;

/// What an operator adds.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    /// The node's own.
    pub hidden: Vec<PathBuf>,
    /// For ordinary users' tasks.
    pub readable: Vec<PathBuf>,
    /// The same.
    pub writable: Vec<PathBuf>,
    /// The same.
    pub network: Vec<Destination>,
}

/// A sandbox on this machine.
pub(crate) struct NodeSandbox {
    pub(crate) sandbox: Sandbox,
    pub(crate) powers: Powers,
    /// The uid and gid for ordinary users' tasks, if the node can give them one.
    pub(crate) account: (u32, u32),
    pub(crate) network: Network,
    /// The processes and threads that one task may have, and that all may have together.
    pub(crate) task_threads: u64,
    pub(crate) node_threads: u64,
}

/// It may wait for a directory service.
pub(crate) fn task_account() -> (u32, u32) {
    let user = nix::unistd::User::from_name(TASK_USER).ok().flatten();
    let user = user.filter(|user| !user.uid.is_root());
    user.map_or((NOBODY, NOBODY), |user| (user.uid.as_raw(), user.gid.as_raw()))
}

impl NodeSandbox {
    /// Why the machine cannot hold an ordinary user's task, if so.
    pub(crate) fn weakness(&self) -> Option<&'static str> {
        match self.powers {
            Powers { landlock: false, .. } => {
                Some("it needs Linux 6.2 or later, with Landlock switched on")
            }
            Powers { root: true, mounts: false, .. } => {
                Some("it runs as root and may not mount; run it as another user")
            }
            Powers { broker_obstacle, .. } => broker_obstacle,
        }
    }

    fn writable(&self) -> impl Iterator<Item = &Path> {
        WRITABLE.iter().map(Path::new).chain(self.sandbox.writable.iter().map(PathBuf::as_path))
    }

    fn readable(&self) -> impl Iterator<Item = &Path> {
        READABLE.iter().map(Path::new).chain(self.sandbox.readable.iter().map(PathBuf::as_path))
    }
}

impl Confiner for NodeSandbox {
    fn plan(&self, trusted: bool, own: &[PathBuf], shipped: &[&Path]) -> Confinement {
        let Sandbox { hidden, network, .. } = &self.sandbox;
        let socket = |added: &Destination| match added {
            Destination::Socket(path) => Some(path_bytes(path)),
            _ => None,
        };
        Confinement {
            readable: self.readable().map(path_bytes).collect(),
            writable: self.writable().map(path_bytes).collect(),
            hidden: hidden.iter().map(path_bytes).collect(),
            own: own.iter().map(path_bytes).collect(),
            shipped: shipped.iter().map(path_bytes).collect(),
            account: ((self.powers.root || self.powers.mounts) && !trusted)
                .then_some(self.account.0),
            group: self.account.1,
            threads_headroom: self.node_threads,
            sockets: network.iter().filter_map(socket).collect(),
            udp: network.contains(&Destination::Udp),
            any_network: network.contains(&Destination::Anything),
            mounts: self.powers.mounts,
            user_namespace: self.powers.user_namespace,
            trusted,
            ..Confinement::default()
        }
    }

    fn search_path(&self, path: OsString) -> OsString {
        let is_open = |dir: &PathBuf| self.readable().any(|top| dir.starts_with(top));
        std::env::join_paths(std::env::split_paths(&path).filter(is_open)).unwrap_or(path)
    }

    /// Without UDP, the C library must be told to ask name servers over TCP.
    fn resolver_options(&self) -> Option<&'static str> {
        let has_udp =
            |added: &Destination| matches!(added, Destination::Udp | Destination::Anything);
        (!self.sandbox.network.iter().any(has_udp)).then_some("use-vc")
    }

    fn task_threads(&self) -> u64 {
        self.task_threads
    }

    fn serve_broker<'a>(&'a self, broker: UnixStream, launch: &'a Launch) -> BoxFuture<'a, ()> {
        Box::pin(self.network.serve_broker(broker, launch))
    }

    fn explain_failure(&self, told: &str, trusted: bool, own: &[PathBuf]) -> Option<String> {
        self.explain(told, trusted, own)
    }
}
