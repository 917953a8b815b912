//! HDFS's operations, with its results and exceptions, made of native ones. IPC and WebHDFS share them.

mod acls;
mod attributes;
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

pub(crate) use cluster::{CRC32C, SafeMode, Selection};
use keelfs_client::Client;
use keelfs_client::internal::{Answer, Raw};
use keelfs_namenode::RequestContext;
use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::wire::{Claims, Status, change, query};
pub(crate) use path::{followed, named, new_name};
pub(crate) use policies::media_policy;
pub(crate) use status::{NewMode, UNMASKED_PARENT_MODE, parent_mode};
pub(crate) use write::Writing;

use crate::Shared;
use crate::exception::Result;

/// The right to write, as a digit of a mode has it.
pub(crate) const WRITE: u32 = 2;

/// The file system as one user sees it, for one request.
pub(crate) struct Fs {
    pub(crate) shared: Arc<Shared>,
    pub(crate) user: Arc<Claims>,
    link: Link,
}

enum Link {
    /// The NameNode in this process, and the request's number for the change that must happen once.
    Local(RequestContext, Option<u64>),
    Remote(Raw),
}

impl Fs {
    pub(crate) fn local(
        shared: Arc<Shared>,
        user: Arc<Claims>,
        request_context: RequestContext,
        call: Option<u64>,
    ) -> Fs {
        Fs { shared, user, link: Link::Local(request_context, call) }
    }

    pub(crate) async fn remote(shared: Arc<Shared>, user: Claims) -> Result<Fs> {
        let link = Link::Remote(Raw(shared.clients.of(&user).await?));
        Ok(Fs { shared, user: Arc::new(user), link })
    }

    /// For work that moves bytes.
    pub(crate) async fn client(&self) -> Result<Client> {
        Ok(self.shared.clients.of(&self.user).await?)
    }

    async fn query<A: Answer>(&self, body: query::Body) -> Result<A> {
        Ok(match &self.link {
            Link::Local(request_context, _) => A::take(request_context.query(body).await?)?,
            Link::Remote(raw) => raw.query(body).await?,
        })
    }

    /// Makes a change that does no harm if the client's retry makes it again.
    async fn change<A: Answer>(&self, body: change::Body) -> Result<A> {
        self.send(body, false).await
    }

    /// Makes a change whose retry gets the first answer. A request has at most one.
    async fn change_once<A: Answer>(&self, body: change::Body) -> Result<A> {
        self.send(body, true).await
    }

    async fn send<A: Answer>(&self, body: change::Body, once: bool) -> Result<A> {
        Ok(match &self.link {
            Link::Local(request_context, call) => {
                A::take(request_context.change(call.filter(|_| once), body).await?)?
            }
            Link::Remote(raw) => raw.send(body).await?,
        })
    }

    pub(crate) async fn stat(&self, path: &str) -> Result<Status> {
        self.query(query::Body::Stat(followed(path)?)).await.map_err(|error| error.at(path))
    }

    /// A path beneath a file is still an error.
    async fn stat_if_there(&self, path: &str) -> Result<Option<Status>> {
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
