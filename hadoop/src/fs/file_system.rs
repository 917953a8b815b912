//! The handle on which the other modules of `fs` define HDFS's operations, and the look-ups that
//! they all use.

use std::sync::Arc;

use keelfs_client::Client;
use keelfs_client_core::{InodeStatus, NameNodeClient};
use keelfs_namenode::RequestContext;
use keelfs_proto::ErrorKind::ReadOnlySnapshot;
use keelfs_proto::wire::Claims;

use super::channel::RequestChannel;
use super::path::followed;
use crate::context::NodeContext;
use crate::exception::{Class, Result, missing_as_none};

/// The write bit in one octal digit of a mode.
pub(crate) const WRITE: u32 = 2;

/// The file system as one user sees it, for one request.
pub(crate) struct FileSystem {
    pub(crate) context: Arc<NodeContext>,
    pub(crate) user: Arc<Claims>,
    pub(super) namenode: NameNodeClient<RequestChannel>,
}

impl FileSystem {
    /// For a request at the leader, which calls its NameNode directly. `call` is the request's
    /// number in the retry cache, if its retries can be recognised.
    pub(crate) fn in_process(
        context: Arc<NodeContext>,
        user: Arc<Claims>,
        request_context: RequestContext,
        call: Option<u64>,
    ) -> FileSystem {
        let channel = RequestChannel::InProcess { context: request_context, call };
        FileSystem { context, user, namenode: NameNodeClient::new(channel) }
    }

    /// For a request at any node, which reaches the leader over the network.
    pub(crate) async fn remote(context: Arc<NodeContext>, user: Claims) -> Result<FileSystem> {
        let channel = RequestChannel::Remote(context.clients.for_user(&user).await?.core().clone());
        Ok(FileSystem { context, user: Arc::new(user), namenode: NameNodeClient::new(channel) })
    }

    /// A native client that acts as the user, for operations that take more than NameNode calls.
    pub(crate) async fn client(&self) -> Result<Client> {
        Ok(self.context.clients.for_user(&self.user).await?)
    }

    /// The status of what `path` leads to.
    pub(crate) async fn stat(&self, path: &str) -> Result<InodeStatus> {
        self.namenode.stat(followed(path)?).await.map_err(|error| error.with_path(path))
    }

    /// Fails unless the user has the rights in `wanted`, which is one octal digit of a mode.
    pub(crate) async fn check_access(&self, path: &str, wanted: u32) -> Result<()> {
        let checked = self.namenode.check_access(followed(path)?, wanted & 7).await;
        checked.map(drop).map_err(|error| error.with_path(path))
    }

    /// `checkAccess`. Java's client knows only one exception for a refusal of this call.
    pub(crate) async fn access(&self, path: &str, wanted: u32) -> Result<()> {
        let checked = self.check_access(path, wanted).await;
        checked.map_err(|error| error.reclassify(ReadOnlySnapshot, Class::AccessControl))
    }

    /// `None` if a name on the path is missing. A path beneath a file is still an error.
    pub(super) async fn stat_if_there(&self, path: &str) -> Result<Option<InodeStatus>> {
        missing_as_none(self.stat(path).await)
    }
}
