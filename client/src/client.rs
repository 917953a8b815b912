//! The client handle. Its calls by path are grouped by subject in the other modules of this crate.

use std::fmt;

use keelfs_client_core::{Config, CoreClient, LeaderRpc, NameNodeClient};
use keelfs_proto::Result;

/// A connection to a cluster. Clones are cheap and share it, and so do their small writes.
#[derive(Clone)]
pub struct Client {
    core: CoreClient,
}

impl Client {
    /// Finds the leading NameNode and checks the token. Background work runs on the calling
    /// Tokio runtime.
    pub async fn connect(config: Config) -> Result<Client> {
        Ok(Client { core: CoreClient::connect(config).await? })
    }

    /// The user that the token names.
    pub fn user(&self) -> &str {
        &self.core.defaults().user
    }

    /// The permission bits that new files lack by default; see [`Config::with_umask`].
    pub fn umask(&self) -> u32 {
        self.core.umask()
    }

    /// Gives up what this client holds in the cluster, so that its last small files need not wait
    /// for a timeout to be repaired or deleted. Close every writer first. Nothing acknowledged
    /// depends on this call, and the client can be used again after it.
    pub async fn close(&self) -> Result<()> {
        self.core.close().await
    }

    /// The same connection and session, for KeelFS's own crates. It is not part of the library's
    /// interface, and changes without notice.
    #[doc(hidden)]
    pub fn core(&self) -> &CoreClient {
        &self.core
    }

    pub(crate) fn namenode(&self) -> &NameNodeClient<LeaderRpc> {
        self.core.namenode()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("config", self.core.config()).finish_non_exhaustive()
    }
}
