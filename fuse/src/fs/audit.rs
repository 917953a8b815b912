//! What the cluster's audit log learns from a mount: the paths of the inodes that a change names,
//! and in a shared mount the local users for whom it is made.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use keelfs_client_core::Config;
use keelfs_client_core::config::with_attribution;
use keelfs_client_core::{Attribution, InodeId};

use super::inodes::InodeTable;
use crate::callers::Callers;

/// Makes the client of `config` send paths and callers with its changes. `root` is the inode at
/// `subtree`, which is known only once that client has connected.
pub(super) fn attributing(
    config: Config,
    inodes: Arc<InodeTable>,
    root: Arc<OnceLock<InodeId>>,
    subtree: PathBuf,
) -> Config {
    with_attribution(config, move |ids| {
        let root = *root.get()?;
        let path =
            |id| Some((id, inodes.path_of(id, root, subtree.as_os_str().as_bytes())?.into()));
        let paths = ids.iter().copied().filter_map(path).collect();
        Some(Attribution { callers: Callers::current().into_names(), paths })
    })
}
