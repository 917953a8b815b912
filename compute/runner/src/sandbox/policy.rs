//! The sandbox's settings, and the paths and the user that every ordinary user's task gets.

use std::path::{Path, PathBuf};

use keelfs_sandbox::confine::KernelSupport;

use crate::network::{Destination, NetworkPolicy};

/// What every task may read: programs, their libraries and settings, and the kernel's information.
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
    // This file is often a symbolic link to somewhere outside `/etc`.
    "/etc/resolv.conf",
];
const WRITABLE: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];
/// The account under which ordinary users' tasks run, if the machine has it.
pub const TASK_USER: &str = "keelfs-task";
/// The user `nobody` and its group, for a machine without [`TASK_USER`].
const NOBODY: u32 = 65534;

/// The operator's settings for the sandbox.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    /// The node's own files, which no task may see.
    pub hidden: Vec<PathBuf>,
    /// Further paths that ordinary users' tasks may read.
    pub readable: Vec<PathBuf>,
    /// Further paths that ordinary users' tasks may write.
    pub writable: Vec<PathBuf>,
    /// What ordinary users' tasks may connect to, besides the cluster.
    pub network: Vec<Destination>,
}

/// The settings together with what this machine can enforce.
pub(crate) struct NodeSandbox {
    pub(crate) sandbox: Sandbox,
    pub(crate) support: KernelSupport,
    /// The uid and gid for ordinary users' tasks, if the node can give them one.
    pub(crate) task_ids: (u32, u32),
    pub(crate) network: NetworkPolicy,
    /// The processes and threads that one task may have, and that all may have together.
    pub(crate) task_threads: u64,
    pub(crate) node_threads: u64,
}

/// The uid and gid for ordinary users' tasks. The lookup may block on a directory service.
pub(crate) fn task_user_ids() -> (u32, u32) {
    let user = nix::unistd::User::from_name(TASK_USER).ok().flatten();
    let user = user.filter(|user| !user.uid.is_root());
    user.map_or((NOBODY, NOBODY), |user| (user.uid.as_raw(), user.gid.as_raw()))
}

impl NodeSandbox {
    /// Why this machine cannot confine an ordinary user's task, or `None` if it can.
    pub(crate) fn unsupported_reason(&self) -> Option<&'static str> {
        match self.support {
            KernelSupport { landlock: false, .. } => {
                Some("it needs Linux 6.2 or later, with Landlock switched on")
            }
            KernelSupport { root: true, mounts: false, .. } => {
                Some("it runs as root and may not mount; run it as another user")
            }
            KernelSupport { broker_obstacle, .. } => broker_obstacle,
        }
    }

    pub(super) fn writable(&self) -> impl Iterator<Item = &Path> {
        WRITABLE.iter().map(Path::new).chain(self.sandbox.writable.iter().map(PathBuf::as_path))
    }

    pub(super) fn readable(&self) -> impl Iterator<Item = &Path> {
        READABLE.iter().map(Path::new).chain(self.sandbox.readable.iter().map(PathBuf::as_path))
    }
}
