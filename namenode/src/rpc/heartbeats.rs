//! DataNodes' calls: registering a node, and passing its reports and orders to and from
//! `replication`.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use keelfs_meta::schema::{NodeRow, edit};
use keelfs_net::grpc;
use keelfs_net::services::cluster_server;
use keelfs_net::threads::blocking;
use keelfs_net::transport::{Peer, host_of};
use keelfs_os::clock;
use keelfs_proto::topology::Location;
use keelfs_proto::wire::{DataNodeIdentity, Grant, HeartbeatRequest, HeartbeatResponse};
use keelfs_proto::{NodeId, Result, fail, level};
use tokio::time::timeout;
use tonic::{Request, Response, Status};
use tracing::warn;

use crate::config::Topology;
use crate::node::NameNode;

/// A block report with more replicas than this is processed on a thread of its own.
const INLINE_REPLICAS_MAX: usize = 256;
/// How long a heartbeat waits for a majority to confirm the lead. It is short, so that the wait
/// does not make the DataNode look silent.
const CONFIRM_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct DataNodeService(pub(super) Arc<NameNode>);

#[tonic::async_trait]
impl cluster_server::Cluster for DataNodeService {
    async fn heartbeat(
        &self,
        request: Request<HeartbeatRequest>,
    ) -> Result<Response<HeartbeatResponse>, Status> {
        grpc::require_node(&request, "heartbeat")?;
        let peer = request.extensions().get::<Option<Peer>>().copied().flatten();
        if let (Some(identity), Some(peer)) = (&request.get_ref().identity, peer) {
            self.0.hosts.lock().insert(identity.host.clone(), peer.address);
        }
        let orders = self.answer(request.into_inner()).await;
        orders.map(Response::new).map_err(|error| Status::failed_precondition(error.to_string()))
    }
}

impl DataNodeService {
    async fn answer(&self, mut beat: HeartbeatRequest) -> Result<HeartbeatResponse> {
        let node = self.0.clone();
        let namespace = node.group.machine.namespace_id();
        // A DataNode's replicas count only once it has joined this file system, which it records on
        // its disks and shows by naming the namespace and this member.
        let member = node.config.id;
        let joined = !namespace.is_empty() && beat.namespace == namespace && beat.member == member;
        let cluster_level = node.group.machine.level();
        // A DataNode's first call is empty: it only asks which NameNode answers at this address.
        if beat.identity.is_some() && beat.level_max.max(level::FIRST) < cluster_level {
            fail!(
                Unsupported,
                "the cluster is at feature level {cluster_level}, which this DataNode's release does \
                 not support; upgrade the DataNode"
            );
        }
        let identity = beat.identity.take().unwrap_or_default();
        let id = match joined && node.caught_up.load(Ordering::Relaxed) {
            true => self.register(identity, beat.boot).await?,
            false => None,
        };
        let Some(id) = id else {
            return Ok(HeartbeatResponse { namespace, member, ..HeartbeatResponse::default() });
        };
        let (term, is_long) =
            (node.group.leading_term(), beat.replicas.len() > INLINE_REPLICAS_MAX);
        let is_informed = beat.revocations == node.config.secret.revocations_version();
        let turn = if is_long { Some(self.0.reporting.lock().await) } else { None };
        let exchange = move || {
            node.with_replicas(|state, manager| {
                let now = clock::now();
                manager
                    .process_heartbeat(state, id, beat, now)
                    .map(|()| manager.orders(state, id, term, now))
            })
        };
        let mut orders =
            if is_long { blocking(exchange).await } else { exchange() }.unwrap_or_else(
                |known_boot| HeartbeatResponse { known_boot, ..HeartbeatResponse::default() },
            );
        drop(turn);
        if !(orders.deletes.is_empty() && orders.fences.is_empty()) {
            // A DataNode that has just started has not heard of any later term, and would obey a
            // deposed leader. So confirm the lead before ordering a delete or a fence.
            if timeout(CONFIRM_TIMEOUT, self.0.group.barrier()).await != Ok(Ok(()))
                || self.0.group.leading_term() != term
            {
                (orders.deletes, orders.fences) = Default::default();
            }
        }
        // Confirm the lead before sending the revoked tokens: a deposed leader's list may be stale.
        if !is_informed
            && term.is_some()
            && timeout(CONFIRM_TIMEOUT, self.0.group.barrier()).await == Ok(Ok(()))
        {
            orders.revocations = Some(self.0.config.secret.revocations());
        }
        orders.added_members = Some(self.0.group.added_members());
        for copy in &mut orders.copies {
            let grant =
                Grant { block: copy.block, end: copy.length, paced: true, ..Grant::default() };
            copy.grant = self.0.config.secret.sign_grant(grant);
        }
        Ok(HeartbeatResponse { namespace, member, term: term.unwrap_or(0), ..orders })
    }

    /// The node's id, once the registry matches `identity`. If it does not, the leader proposes the
    /// edit that registers the node.
    async fn register(&self, identity: DataNodeIdentity, boot: u64) -> Result<Option<NodeId>> {
        let node = &self.0;
        if identity.uuid.len() != 16
            || [&identity.name, &identity.address, &identity.host]
                .iter()
                .any(|text| text.len() > 300)
        {
            fail!(InvalidInput, "the node's identity is malformed");
        }
        let find_registration = || {
            node.with_replicas(|_, manager| {
                manager.find_registration(&identity, boot, clock::now())
            })
        };
        let registered = find_registration()?;
        if node.group.leading_term().is_some() {
            let location = match (self.locate(&identity).await, &registered) {
                (Ok(location), _) => location.to_string(),
                (Err(error), None) => return Err(error),
                (Err(error), Some((_, location))) => {
                    warn!(node = identity.name, %error, "keeping a DataNode's last location");
                    location.clone()
                }
            };
            if registered.as_ref().is_none_or(|(_, old)| *old != location) {
                let is_flat = matches!(node.config.topology, Topology::Flat);
                if !is_flat && location == Location::default().to_string() {
                    warn!(host = identity.host, "the topology does not place a DataNode");
                }
                let DataNodeIdentity { uuid, name, address, host, .. } = identity.clone();
                node.group
                    .propose(edit::Body::RegisterNode(NodeRow {
                        uuid,
                        name,
                        address,
                        host,
                        location,
                        ..NodeRow::default()
                    }))
                    .await?;
                return Ok(find_registration()?.map(|(id, _)| id));
            }
        }
        Ok(registered.map(|(id, _)| id))
    }

    async fn locate(&self, identity: &DataNodeIdentity) -> Result<Location> {
        if !identity.location.is_empty() {
            return identity.location.parse();
        }
        self.0.racks.locate(&[&identity.host, host_of(&identity.address)]).await
    }
}
