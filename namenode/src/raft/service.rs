//! Answering the other members of the group.

use std::io;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_net::grpc::require_node;
use keelfs_net::threads::blocking;
use keelfs_os::clock;
use keelfs_os::thread::block_on;
use keelfs_proto::Result;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest};
use openraft::type_config::alias::SnapshotOf;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::runtime::Handle;
use tokio_util::io::StreamReader;
use tonic::{Request, Response, Status, Streaming};

use super::checkpoints::Image;
use super::codec;
use super::group::Group;
use super::image::Applied;
use super::network::LINEAGE;
use super::types::Types;
use crate::schema::append_reply::Body;
use crate::schema::{
    AppendReply, AppendRequest, HandOverReply, HandOverRequest, ImagePart, Partial, PeerStatus,
    PeerStatusRequest, ReadIndexReply, ReadIndexRequest, Vote, VoteReply, VoteRequest, raft_server,
};

pub(crate) struct PeerService(pub(crate) Arc<Group>);

/// Lets a thread read what a task would.
struct BlockingReader<R>(Handle, R);

impl<R: AsyncRead + Unpin> io::Read for BlockingReader<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        block_on(&self.0, self.1.read(bytes))
    }
}

#[tonic::async_trait]
impl raft_server::Raft for PeerService {
    async fn append(
        &self,
        request: Request<AppendRequest>,
    ) -> Result<Response<AppendReply>, Status> {
        self.require_same_group(&request)?;
        let AppendRequest { vote, previous, entries, committed } = request.into_inner();
        self.require(self.0.joining.follows(vote.unwrap_or_default().term))?;
        *self.0.leader_heard.lock() = clock::now();
        let request = AppendEntriesRequest {
            vote: vote.unwrap_or_default().into(),
            prev_log_id: previous.map(Into::into),
            entries: entries.into_iter().map(codec::entry).collect::<io::Result<_>>()?,
            leader_commit: committed.map(Into::into),
        };
        let body = match self.0.raft.append_entries(request).await.map_err(stopped)? {
            AppendEntriesResponse::Success => Body::Success(true),
            AppendEntriesResponse::Conflict => Body::Conflict(true),
            AppendEntriesResponse::HigherVote(vote) => Body::HigherVote(vote.into()),
            AppendEntriesResponse::PartialSuccess(last) => {
                Body::Partial(Partial { matched: last.map(Into::into) })
            }
        };
        Ok(Response::new(AppendReply { body: Some(body) }))
    }

    async fn request_vote(
        &self,
        request: Request<VoteRequest>,
    ) -> Result<Response<VoteReply>, Status> {
        self.require_same_group(&request)?;
        self.require(self.0.joining.votes())?;
        let VoteRequest { vote, last, pre_vote, leadership_transfer } = request.into_inner();
        let (vote, last_log_id) = (vote.unwrap_or_default().into(), last.map(Into::into));
        let request = openraft::raft::VoteRequest { vote, last_log_id, leadership_transfer };
        let raft = &self.0.raft;
        let reply = if pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
        let reply = reply.map_err(stopped)?;
        let (vote, last) = (Some(reply.vote.into()), reply.last_log_id.map(Into::into));
        Ok(Response::new(VoteReply { vote, granted: reply.vote_granted, last }))
    }

    async fn get_standing(
        &self,
        request: Request<PeerStatusRequest>,
    ) -> Result<Response<PeerStatus>, Status> {
        require_node(&request, "raft")?;
        Ok(Response::new(self.0.status()))
    }

    async fn hand_over(
        &self,
        request: Request<HandOverRequest>,
    ) -> Result<Response<HandOverReply>, Status> {
        self.require_same_group(&request)?;
        self.require(self.0.joining.votes())?;
        let HandOverRequest { vote, to, last } = request.into_inner();
        let request =
            TransferLeaderRequest::new(vote.unwrap_or_default().into(), to, last.map(Into::into));
        self.0.raft.handle_transfer_leader(request).await.map_err(stopped)?.map_err(stopped)?;
        Ok(Response::new(HandOverReply {}))
    }

    async fn read_index(
        &self,
        request: Request<ReadIndexRequest>,
    ) -> Result<Response<ReadIndexReply>, Status> {
        self.require_same_group(&request)?;
        let index = self.0.read_index_for(request.into_inner()).await;
        Ok(Response::new(ReadIndexReply {
            index: index.ok_or_else(|| stopped("it does not lead"))?,
        }))
    }

    /// Receives an image from the leader. The whole image is verified before anything is replaced.
    async fn install_image(
        &self,
        request: Request<Streaming<ImagePart>>,
    ) -> Result<Response<Vote>, Status> {
        self.require_same_group(&request)?;
        let mut parts = request.into_inner();
        let first = parts.message().await?.unwrap_or_default();
        self.require(self.0.joining.follows(first.vote.unwrap_or_default().term))?;
        let vote = first.vote.unwrap_or_default().into();
        let bytes = stream::iter([Ok(first)])
            .chain(parts)
            .map_ok(|part| part.data)
            .map_err(io::Error::other);
        let input = BlockingReader(Handle::current(), StreamReader::new(bytes));
        let applied =
            blocking(|| Applied::read(input)).await.map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => Status::data_loss(error.to_string()),
                _ => error.into(),
            })?;
        let image = SnapshotOf::<Types, Image> {
            meta: applied.meta(),
            snapshot: Image::Received(applied.into()),
        };
        let reply = self.0.raft.install_full_snapshot(vote, image).await.map_err(stopped)?;
        Ok(Response::new(reply.vote.into()))
    }
}

impl PeerService {
    /// Fails unless the caller is a node of the same lineage, or this member is empty and still
    /// joining. A restore from a backup starts a new lineage, whose log must not mix with the old
    /// members' logs.
    fn require_same_group<T>(&self, request: &Request<T>) -> Result<(), Status> {
        require_node(request, "raft")?;
        let theirs =
            request.metadata().get(LINEAGE).and_then(|value| value.to_str().ok()?.parse().ok());
        if theirs == Some(self.0.machine.lineage())
            || self.0.machine.read().last.is_none() && !self.0.joining.votes()
        {
            return Ok(());
        }
        Err(Status::failed_precondition(
            "only one of the two NameNodes was restored from a backup; empty the other's directory and add it",
        ))
    }

    fn require(&self, has_joined: bool) -> Result<(), Status> {
        has_joined
            .then_some(())
            .ok_or_else(|| Status::unavailable("it started empty, and is joining"))
    }
}

fn stopped(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}
