//! Calling the other members of the group.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use futures::stream::{self, BoxStream, Stream, StreamExt};
use keelfs_net::grpc;
use keelfs_net::threads::blocking;
use keelfs_net::token::Secret;
use keelfs_net::transport::Transport;
use keelfs_proto::{Error, ErrorKind, Result};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use tonic::transport::Channel;
use tonic::{Request, Response, Status};
use tracing::{info, warn};

use super::checkpoints::Image;
use super::codec::Vote;
use super::errors::too_new;
use super::machine::StateMachine;
use super::types::Types;
use crate::config::Config;
use crate::schema::raft_client::RaftClient;
use crate::schema::{self, AppendRequest, ImagePart, append_reply};

/// How long a call to another member may take, which allows for a slow sync on a follower. A dead
/// peer is noticed sooner, by its pings.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for a member's status, and so how long a frozen member delays a report.
const STATUS_TIMEOUT: Duration = Duration::from_millis(500);
/// How long sending an image may take, which allows for a large image on a slow link. A dead peer
/// is noticed much sooner, by its pings.
pub(super) const IMAGE_TIMEOUT: Duration = Duration::from_secs(3600);
const IMAGE_PART_BYTES: u64 = 1 << 20;

/// The gRPC metadata key for the caller's lineage, a number that changes when a group is restored
/// from a backup.
pub(super) const LINEAGE: &str = "keelfs-lineage";
/// The ping timeout while an image is sent. On a slow link, a ping queues up behind the image.
const IMAGE_PING_TIMEOUT: Duration = Duration::from_secs(30);

type AppendReplies<'s> = BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>;

pub(super) struct Network {
    pub(super) config: Config,
    pub(super) machine: StateMachine,
}

pub(super) struct RaftPeer {
    address: String,
    client: Result<RaftClient<Channel>>,
    secret: Secret,
    transport: Transport,
    failing: bool,
    /// This member's state machine, whose lineage goes with each call. It is `None` if the peer is
    /// only asked for its status.
    machine: Option<StateMachine>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftPeer;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> RaftPeer {
        let address = self.config.members.get(&id).unwrap_or(&node.addr);
        RaftPeer::new(address, &self.config).in_lineage_of(&self.machine)
    }
}

/// Asks the other `members` for their status. Leaves out any that do not answer in time, or that
/// answer with an unexpected id.
pub(super) async fn ask_peers(
    config: &Config,
    members: &BTreeMap<u64, String>,
) -> Vec<schema::PeerStatus> {
    let ask = async |(id, address): (&u64, &String)| {
        RaftPeer::new(address, config).status().await.ok().filter(|answer| answer.id == *id)
    };
    let others = members.iter().filter(|(id, _)| **id != config.id);
    join_all(others.map(ask).collect::<Vec<_>>()).await.into_iter().flatten().collect()
}

impl RaftPeer {
    pub(super) fn new(address: &str, Config { secret, transport, .. }: &Config) -> RaftPeer {
        let client =
            grpc::endpoint(address).map(|endpoint| RaftClient::new(transport.channel(&endpoint)));
        RaftPeer {
            address: address.into(),
            client,
            secret: secret.clone(),
            transport: transport.clone(),
            failing: false,
            machine: None,
        }
    }

    pub(super) fn in_lineage_of(self, machine: &StateMachine) -> RaftPeer {
        RaftPeer { machine: Some(machine.clone()), ..self }
    }

    pub(super) async fn read_index(&self, request: schema::ReadIndexRequest) -> Result<u64> {
        let call = self.call(request, CALL_TIMEOUT, |mut client, request| async move {
            client.read_index(request).await
        });
        Ok(call.await?.index)
    }

    pub(super) async fn status(&self) -> Result<schema::PeerStatus> {
        self.call(schema::PeerStatusRequest {}, STATUS_TIMEOUT, |mut client, request| async move {
            client.get_standing(request).await
        })
        .await
    }

    async fn call<M, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        message: M,
        timeout: Duration,
        method: impl FnOnce(RaftClient<Channel>, Request<M>) -> F,
    ) -> Result<R> {
        let mut request = grpc::request(message, &self.secret.node_token())?;
        if let Some(machine) = &self.machine {
            request.metadata_mut().insert(LINEAGE, machine.lineage().into());
        }
        let call = method(self.client.clone()?, request);
        let late = |_| Error::new(ErrorKind::Unavailable, "no answer in time");
        let reply = tokio::time::timeout(timeout, call).await.map_err(late)?;
        reply.map(Response::into_inner).map_err(|status| grpc::error(&status))
    }

    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = schema::VoteRequest {
            vote: Some(request.vote.into()),
            last: request.last_log_id.map(Into::into),
            pre_vote,
            leadership_transfer: request.leadership_transfer,
        };
        let call = self.call(request, CALL_TIMEOUT, |mut client, request| async move {
            client.request_vote(request).await
        });
        let reply = call.await.map_err(|error| Unreachable::new(&error))?;
        Ok(VoteResponse::new(
            Vote::from(reply.vote.unwrap_or_default()),
            reply.last.map(Into::into),
            reply.granted,
        ))
    }
}

/// Ends a stream of requests after one that has no entries. Only between two streams does
/// `openraft` notice that it has been given another place in the log to send from. A stream whose
/// place has been purged, as after the follower lost its log, would otherwise send empty requests
/// for ever, and the follower would never catch up.
fn until_empty(
    requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
) -> impl Stream<Item = AppendEntriesRequest<Types>> {
    stream::unfold(Some(requests), |requests| async {
        let mut requests = requests?;
        let request = requests.next().await?;
        let rest = (!request.entries.is_empty()).then_some(requests);
        Some((request, rest))
    })
}

impl RaftNetworkV2<Types> for RaftPeer {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let request = AppendRequest {
            vote: Some(request.vote.into()),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        let reply = self
            .call(request, CALL_TIMEOUT, |mut client, request| async move {
                client.append(request).await
            })
            .await;
        match (std::mem::replace(&mut self.failing, reply.is_err()), &reply) {
            (false, Err(error)) => warn!(member = self.address, %error, "cannot reach a NameNode"),
            (true, Ok(_)) => info!(member = self.address, "a NameNode is back"),
            _ => {}
        }
        match reply.map_err(|error| Unreachable::new(&error))?.body {
            Some(append_reply::Body::Success(_)) => Ok(AppendEntriesResponse::Success),
            Some(append_reply::Body::Conflict(_)) => Ok(AppendEntriesResponse::Conflict),
            Some(append_reply::Body::HigherVote(vote)) => {
                Ok(AppendEntriesResponse::HigherVote(vote.into()))
            }
            Some(append_reply::Body::Partial(partial)) => {
                Ok(AppendEntriesResponse::PartialSuccess(partial.matched.map(Into::into)))
            }
            None => Err(Unreachable::new(&too_new("the reply")).into()),
        }
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<AppendReplies<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        stream_append_sequential(self, until_empty(requests).boxed(), option)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, true).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = schema::HandOverRequest {
            vote: Some((*request.from_leader()).into()),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        };
        let call = self.call(request, CALL_TIMEOUT, |mut client, request| async move {
            client.hand_over(request).await
        });
        Ok(call.await.map(|_| Ok(())).map_err(|error| Unreachable::new(&error))?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Image>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let Image::Stored(file) = snapshot.snapshot else {
            return Err(
                Unreachable::new(&io::Error::other("only a stored image can be sent")).into()
            );
        };
        // A failed read ends the stream early, and the receiver then misses the digest.
        let parts = stream::unfold(file.into_reader(), move |mut file| {
            blocking(move || {
                let mut data = Vec::with_capacity(IMAGE_PART_BYTES as usize);
                file.by_ref().take(IMAGE_PART_BYTES).read_to_end(&mut data).ok()?;
                let part = ImagePart { vote: Some(vote.into()), data: data.into() };
                (!part.data.is_empty()).then_some((part, file))
            })
        });
        info!(member = self.address, "sending a checkpoint");
        let endpoint = grpc::endpoint(&self.address).map_err(|error| Unreachable::new(&error))?;
        let mut client = RaftClient::new(
            self.transport.channel(&endpoint.keep_alive_timeout(IMAGE_PING_TIMEOUT)),
        );
        let call = self.call(parts, IMAGE_TIMEOUT, |_, parts| client.install_image(parts));
        let reply = tokio::select! {
            reply = call => reply,
            closed = cancel => return Err(closed.into()),
        };
        if let (Err(error), Some(machine)) = (&reply, &self.machine)
            && error.kind() == ErrorKind::Corrupt
        {
            warn!(%error, "the newest checkpoint is damaged, and is written again");
            machine.distrust_checkpoint();
        }
        Ok(SnapshotResponse::new(reply.map_err(|error| Unreachable::new(&error))?.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raft::codec::Entry;

    #[tokio::test]
    async fn replication_from_a_purged_place_does_not_go_on_for_ever() {
        let blank = |_| Entry {
            log_id: schema::LogId::default().into(),
            payload: openraft::EntryPayload::Blank,
        };
        let request = |entries| AppendEntriesRequest::<Types> {
            vote: schema::Vote::default().into(),
            prev_log_id: None,
            entries: Vec::from_iter((0..entries).map(blank)),
            leader_commit: None,
        };
        let requests = stream::iter([2, 1, 0, 0, 0].map(request));
        let sent = until_empty(requests).map(|request| request.entries.len());
        assert_eq!(sent.collect::<Vec<_>>().await, [2, 1, 0]);
    }
}
