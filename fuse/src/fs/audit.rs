//! What the cluster's audit log learns from a mount: the paths of the inodes that a change names,
//! and in a shared mount the local users for whom it is made.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use keelfs_client::Config;
use keelfs_client::internal::with_attribution;
use keelfs_net::audit::CALLERS_MAX;
use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{Attribution, Target};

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
    root: Arc<OnceLock<u64>>,
    subtree: PathBuf,
) -> Config {
    with_attribution(config, move |change| {
        let (root, inodes) = (*root.get()?, inodes_of(change)?);
        let path = |id| Some((id, nodes.path_of(id, root, subtree.as_os_str().as_bytes())?.into()));
        let paths = inodes.into_iter().filter_map(path).collect();
        Some(Attribution { callers: Callers::current().0, paths })
    })
}

/// The inodes from which a change's targets start. `None` if it is the mount's own bookkeeping.
fn inodes_of(change: &Body) -> Option<Vec<u64>> {
    let bases = |targets: &[&Option<Target>]| {
        Some(targets.iter().copied().flatten().map(|target| target.base).collect())
    };
    match change {
        Body::Commit(op) if op.inode != 0 => Some(vec![op.inode]),
        Body::Create(op) => bases(&[&op.naming.as_ref()?.target]),
        Body::Mkdir(op) => bases(&[&op.target]),
        Body::Open(op) => bases(&[&op.target]),
        Body::Delete(op) => bases(&[&op.target]),
        Body::Symlink(op) => bases(&[&op.target]),
        Body::MakeSpecial(op) => bases(&[&op.target]),
        Body::SetAttrs(op) => bases(&[&op.target]),
        Body::SetXattr(op) => bases(&[&op.target]),
        Body::Truncate(op) => bases(&[&op.target]),
        Body::Punch(op) => bases(&[&op.target]),
        Body::Rename(op) => bases(&[&op.from, &op.to]),
        Body::Link(op) => bases(&[&op.existing, &op.target]),
        Body::CloneRange(op) => bases(&[&op.from, &op.to]),
        _ => None,
    }
}
