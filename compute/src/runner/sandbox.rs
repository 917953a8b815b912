//! What a task may reach on its machine. [`crate::task::confine`] carries it out.
//!
//! No task sees the node's secrets, its volumes or another task's files. An administrator's task has
//! the rest of what the node has. Any other can only read the system's programs and write in its own
//! directories, and if the node is root it runs as `nobody`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::ids::path_bytes;
use crate::task::confine::Powers;
use crate::wire::Confinement;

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
/// The user `nobody`, and its group.
const NOBODY: u32 = 65534;

/// The paths that an operator adds.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    /// The node's own.
    pub hidden: Vec<PathBuf>,
    /// For ordinary users' tasks.
    pub readable: Vec<PathBuf>,
    /// The same.
    pub writable: Vec<PathBuf>,
}

/// A sandbox on this machine.
pub(crate) struct Walls {
    pub(super) sandbox: Sandbox,
    pub(super) powers: Powers,
}

impl Walls {
    /// Why the machine cannot hold an ordinary user's task, if so.
    pub(super) fn weakness(&self) -> Option<&'static str> {
        match self.powers {
            Powers { landlock: false, .. } => {
                Some("it needs Linux 6.2 or later, with Landlock switched on")
            }
            Powers { root: true, mounts: false, .. } => {
                Some("it runs as root and may not mount; run it as another user")
            }
            _ => None,
        }
    }

    /// `own` are the attempt's directories, and `shipped` what it has in the cache.
    pub(super) fn plan(&self, trusted: bool, own: &[PathBuf], shipped: &[&Path]) -> Confinement {
        let Sandbox { hidden, writable, .. } = &self.sandbox;
        let writable = WRITABLE.iter().map(Path::new).chain(writable.iter().map(PathBuf::as_path));
        Confinement {
            readable: self.readable().map(path_bytes).collect(),
            writable: writable.map(path_bytes).collect(),
            hidden: hidden.iter().map(path_bytes).collect(),
            own: own.iter().map(path_bytes).collect(),
            shipped: shipped.iter().map(path_bytes).collect(),
            account: (self.powers.root && !trusted).then_some(NOBODY),
            mounts: self.powers.mounts,
            trusted,
            ..Confinement::default()
        }
    }

    /// An ordinary user's `PATH`. A program that it found elsewhere could not be started.
    pub(super) fn search_path(&self, path: OsString) -> OsString {
        let is_open = |dir: &PathBuf| self.readable().any(|top| dir.starts_with(top));
        std::env::join_paths(std::env::split_paths(&path).filter(is_open)).unwrap_or(path)
    }

    fn readable(&self) -> impl Iterator<Item = &Path> {
        READABLE.iter().map(Path::new).chain(self.sandbox.readable.iter().map(PathBuf::as_path))
    }
}
