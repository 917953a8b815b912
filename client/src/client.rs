//! The client handle. Its calls by path are grouped by subject in the other modules of this crate.

use std::fmt;

use keelfs_client_core::{Config, CoreClient, LeaderRpc, NameNodeClient};
use keelfs_proto::Result;

/// A connection to a cluster. Clones are cheap and share the connection. Small files that they
/// write at the same time share a block.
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

    /// Ends this client's session, so that the block with its last small files can be repaired or
    /// deleted without waiting for a timeout. Close every writer first. Acknowledged writes are
    /// safe without this call, and the client can be used again after it.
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
