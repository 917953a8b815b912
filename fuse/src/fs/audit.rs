//! What the cluster's audit log learns from a mount: the paths of the inodes that a change names,
//! and in a shared mount the local users for whom it is made.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use keelfs_client_core::Config;
use keelfs_client_core::config::with_attribution;
use keelfs_client_core::{Attribution, InodeId};
use keelfs_net::audit::CALLERS_MAX;

use super::Filesystem;
use super::nodes::Nodes;
use crate::accounts::Sort;

tokio::task_local! {
    static CALLERS: Callers;
}

/// The local users behind a change. There are none in a mount for one user, who is the token's.
#[derive(Clone, Default)]
pub(crate) struct Callers(Vec<String>);

impl Callers {
    /// Those for whom the present task works.
    pub(super) fn current() -> Callers {
        CALLERS.try_with(Callers::clone).unwrap_or_default()
    }

    pub(crate) fn add(&mut self, others: &Callers) {
        for caller in &others.0 {
            if self.0.len() < CALLERS_MAX && !self.0.contains(caller) {
                self.0.push(caller.clone());
            }
        }
    }

    /// Runs `work`, whose changes are logged as these users'.
    pub(super) fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CALLERS.scope(self, work)
    }
}

impl Filesystem {
    /// Runs `work` for the local user `uid`.
    pub(crate) async fn on_behalf_of<F: Future>(self: Arc<Self>, uid: u32, work: F) -> F::Output {
        let mut callers = Callers::default();
        if self.shared {
            let name = self.accounts.name(Sort::User, uid).await;
            callers.0.push(name.ok().flatten().unwrap_or_else(|| uid.to_string()));
        }
        callers.scope(work).await
    }
}

/// Makes the client of `config` attribute its changes. `root` is the inode at `subtree`, once known.
pub(super) fn attributing(
    config: Config,
    nodes: Arc<Nodes>,
    root: Arc<OnceLock<InodeId>>,
    subtree: PathBuf,
) -> Config {
    with_attribution(config, move |inodes| {
        let root = *root.get()?;
        let path = |id| Some((id, nodes.path_of(id, root, subtree.as_os_str().as_bytes())?.into()));
        let paths = inodes.iter().copied().filter_map(path).collect();
        Some(Attribution { callers: Callers::current().0, paths })
    })
}
