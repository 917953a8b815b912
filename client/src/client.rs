//! The client handle and what its clones share. Its methods are grouped by subject in
//! `namespace`, `read` and `write`.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelfs_proto::limits::PATH_BYTES_MAX;
use keelfs_proto::wire::{Defaults, Empty, Target, query};
use keelfs_proto::{Error, ErrorKind, Result, fail};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::Config;
use crate::nodes::Nodes;
use crate::read::{Hedging, Loans};
use crate::rpc::Rpc;
use crate::session::Session;

/// How long a query that walks a whole tree may take.
pub(crate) const TREE_WALK_TIMEOUT: Duration = Duration::from_secs(3600);

/// A connection to a cluster. Clones are cheap and share it, and so do their small writes.
#[derive(Clone)]
pub struct Client {
    pub(crate) cluster: Arc<Cluster>,
    session: Arc<Mutex<Option<Arc<Session>>>>,
}

/// The ways to a cluster's nodes, and its settings.
pub(crate) struct Cluster {
    pub(crate) rpc: Rpc,
    pub(crate) nodes: Nodes,
    pub(crate) loans: Loans,
    pub(crate) hedging: Hedging,
    pub(crate) defaults: Defaults,
    pub(crate) runtime: Handle,
}

impl Client {
    /// Finds the leading NameNode and checks the token. Background work runs on the calling
    /// Tokio runtime.
    pub async fn connect(config: Config) -> Result<Client> {
        config.validate()?;
        let rpc = Rpc::new(config);
        let defaults: Defaults = rpc.query(query::Body::Defaults(Empty {})).await?;
        let nodes = Nodes::new(
            rpc.config().transport.clone(),
            Duration::from_millis(defaults.io_timeout_ms),
        );
        let (loans, runtime) = (Loans::new(), Handle::current());
        let hedging = Hedging::new(defaults.hedge_after_ms);
        let cluster = Arc::new(Cluster { rpc, nodes, loans, hedging, defaults, runtime });
        Ok(Client { cluster, session: Arc::default() })
    }

    /// The user that the token names.
    pub fn user(&self) -> &str {
        &self.cluster.defaults.user
    }

    /// The permission bits that new files lack by default; see [`Config::with_umask`].
    pub fn umask(&self) -> u32 {
        self.cluster.rpc.config().umask
    }

    /// Gives up what this client holds in the cluster, so that its last small files need not wait
    /// for a timeout to be repaired or deleted. Close every writer first. Nothing acknowledged
    /// depends on this call, and the client can be used again after it.
    pub async fn close(&self) -> Result<()> {
        let session = self.session.lock().await.take();
        match session {
            Some(session) => session.close().await,
            None => Ok(()),
        }
    }

    pub(crate) async fn session(&self) -> Result<Arc<Session>> {
        let mut current = self.session.lock().await;
        if let Some(session) = current.as_ref().filter(|session| !session.is_retired()) {
            return Ok(session.clone());
        }
        let session = Box::pin(Session::open(self.cluster.clone())).await?;
        Ok(current.insert(Arc::new(session)).clone())
    }

    /// Runs work that needs nothing from before in the current session, and again in a new one if
    /// that turns out to have ended, or to have had the file taken from it.
    pub(crate) async fn in_session<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl Fn(Arc<Session>) -> F,
    ) -> Result<T> {
        let mut is_second = false;
        loop {
            match work(self.session().await?).await {
                Err(error) if error.kind() == ErrorKind::SessionExpired && !is_second => {
                    is_second = true
                }
                outcome => return outcome,
            }
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("config", self.cluster.rpc.config()).finish_non_exhaustive()
    }
}

/// Names `path` itself, even if it is a symbolic link.
pub(crate) fn named(path: &Path) -> Result<Target> {
    let bytes = path.as_os_str().as_bytes();
    if bytes.len() > PATH_BYTES_MAX {
        fail!(NameTooLong, "the path is longer than the limit of {PATH_BYTES_MAX} bytes");
    }
    if !path.is_absolute() {
        fail!(InvalidInput, "the path must start with a slash");
    }
    Ok(Target { path: Bytes::copy_from_slice(bytes), ..Target::default() })
}

/// Names what `path` leads to.
pub(crate) fn followed(path: &Path) -> Result<Target> {
    Ok(Target { follow: true, ..named(path)? })
}

/// An inode by its number, with no path to follow.
pub fn by_inode(inode: u64) -> Target {
    Target { base: inode, ..Target::default() }
}

/// Runs an operation, and puts its name and path in front of any error.
pub(crate) async fn doing<T>(
    verb: &str,
    path: &Path,
    operation: impl Future<Output = Result<T>>,
) -> Result<T> {
    operation.await.map_err(|error| in_context(error, verb, path))
}

pub(crate) fn in_context(error: Error, verb: &str, path: &Path) -> Error {
    // Quoted and escaped, since a name may hold line ends, and cut, since it may be too long.
    let shown = format!("{path:?}");
    match shown.char_indices().nth(300) {
        Some((cut, _)) => error.context(format_args!("{verb} {}...", &shown[..cut])),
        None => error.context(format_args!("{verb} {shown}")),
    }
}
