//! HDFS's operations, with its results and exceptions, made of native ones. IPC and WebHDFS share them.

mod acls;
mod attributes;
mod channel;
mod cluster;
mod health;
mod locate;
mod names;
mod path;
mod pipelines;
mod policies;
mod status;
mod write;

use std::sync::Arc;

use channel::RequestChannel;
pub(crate) use cluster::{CRC32C, SafeMode, Selection};
use keelfs_client::Client;
use keelfs_client_core::{InodeStatus, NameNodeClient};
use keelfs_namenode::RequestContext;
use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::wire::Claims;
pub(crate) use path::{followed, named, new_name};
pub(crate) use policies::media_policy;
pub(crate) use status::{UNMASKED_PARENT_MODE, creation_mode, parent_mode};
pub(crate) use write::Writing;

use crate::Shared;
use crate::exception::Result;

/// The right to write, as a digit of a mode has it.
pub(crate) const WRITE: u32 = 2;

/// The file system as one user sees it, for one request.
pub(crate) struct Fs {
    pub(crate) shared: Arc<Shared>,
    pub(crate) user: Arc<Claims>,
    namenode: NameNodeClient<RequestChannel>,
}

impl Fs {
    pub(crate) fn local(
        shared: Arc<Shared>,
        user: Arc<Claims>,
        request_context: RequestContext,
        call: Option<u64>,
    ) -> Fs {
        let channel = RequestChannel::InProcess { context: request_context, call };
        Fs { shared, user, namenode: NameNodeClient::new(channel) }
    }

    pub(crate) async fn remote(shared: Arc<Shared>, user: Claims) -> Result<Fs> {
        let channel = RequestChannel::Remote(shared.clients.of(&user).await?.core().clone());
        Ok(Fs { shared, user: Arc::new(user), namenode: NameNodeClient::new(channel) })
    }

    /// For work that moves bytes.
    pub(crate) async fn client(&self) -> Result<Client> {
        Ok(self.shared.clients.of(&self.user).await?)
    }

    pub(crate) async fn stat(&self, path: &str) -> Result<InodeStatus> {
        self.namenode.stat(followed(path)?).await.map_err(|error| error.at(path))
    }

    /// A path beneath a file is still an error.
    async fn stat_if_there(&self, path: &str) -> Result<Option<InodeStatus>> {
        missing_as_none(self.stat(path).await)
    }
}

/// The block size that is stored for one that a client asks for: the next multiple of our chunk.
pub(crate) fn whole_chunks(block_size: u64) -> u64 {
    block_size.checked_next_multiple_of(CHUNK_BYTES as u64).unwrap_or(block_size)
}

pub(crate) fn missing_as_none<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is(keelfs_proto::ErrorKind::NotFound) => Ok(None),
        result => result.map(Some),
    }
}

/// `None` where the path leads nowhere.
pub(crate) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_absence() => Ok(None),
        result => result.map(Some),
    }
}
