//! The in-process handle, for another protocol that the process speaks. It makes the calls that a
//! native client would, so every rule is applied in one place.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelfs_proto::wire::{Call, Change, Claims, Failure, Origin, call, change, outcome, query};
use keelfs_proto::{Error, Result};
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep};

use super::connection::{Batch, Connection};
use crate::node::NameNode;
use crate::raft::Urgency;

const LEADER_POLL: Duration = Duration::from_millis(20);
/// How many election timeouts to wait for a leader. This allows for an election that is repeated.
const ELECTIONS_AWAITED: u32 = 8;

/// A running NameNode.
#[derive(Clone)]
pub struct NameNodeHandle(pub(super) Arc<NameNode>);

/// Someone whom the other protocol has identified.
#[derive(Clone)]
pub struct InProcessCaller(Arc<Connection>);

/// The native calls that answer one request. Its queries share one confirmation of the leader.
pub struct RequestContext {
    connection: Arc<Connection>,
    batch: Batch,
}

impl NameNodeHandle {
    pub(crate) fn new(node: &Arc<NameNode>) -> NameNodeHandle {
        NameNodeHandle(node.clone())
    }

    /// The index of the last applied entry, and a copy of the state at that entry.
    #[cfg(feature = "simulation")]
    pub fn applied(&self) -> (u64, keelfs_meta::State) {
        let applied = self.0.group.machine.read();
        (applied.last.map_or(0, |last| last.index), applied.state.clone())
    }

    /// Whether this node leads and is ready.
    pub fn leads(&self) -> bool {
        self.0.group.leading_term().is_some()
    }

    /// Why this node could not take changes if it led, if anything stands in the way.
    pub fn change_obstacle(&self) -> Option<Error> {
        self.0
            .group
            .log_monitor
            .stall()
            .or_else(|| self.0.group.check_log_space(Urgency::Growth).err())
    }

    /// Whether this node leads, after waiting for any election to end. Some clients ask each
    /// NameNode only once, and would give up if all said no during an election.
    pub async fn leads_after_election(&self) -> bool {
        let (node, timeout) = (&self.0, self.0.config.election_timeout);
        let deadline = Instant::now() + timeout * ELECTIONS_AWAITED;
        while !self.leads() {
            let leader = node.group.raft.metrics().borrow_watched().current_leader;
            let follows = leader.is_some_and(|leader| leader != node.config.id);
            if (follows && keelfs_os::clock::since(*node.group.leader_heard.lock()) < timeout / 2)
                || Instant::now() > deadline
            {
                return false;
            }
            sleep(LEADER_POLL).await;
        }
        true
    }

    /// A caller with these `claims`. `peer` is the caller's address, which decides which DataNodes
    /// are near to it.
    pub fn caller(&self, claims: Claims, peer: IpAddr) -> InProcessCaller {
        let host = host_at(&self.0.hosts.lock(), peer);
        let connection = Connection::new(self.0.clone(), claims);
        connection.origin.get_or_init(|| Origin { host, location: String::new() });
        InProcessCaller(Arc::new(connection))
    }
}

impl InProcessCaller {
    /// Starts a request. `client` is a 16-byte client id, as in a `CallBatch`. The retry cache
    /// keeps that client's replies until it has been idle for a while.
    pub fn request_context(&self, client: Bytes) -> RequestContext {
        RequestContext { connection: self.0.clone(), batch: self.0.batch(client, 0) }
    }
}

impl RequestContext {
    pub async fn query(&self, body: query::Body) -> Result<outcome::Body, Failure> {
        let body = Some(call::Body::Query(body.into()));
        self.connection.perform(&self.batch, Call { body, ..Call::default() }).await
    }

    pub async fn control(&self, control: query::Control) -> Result<outcome::Body, Failure> {
        let body = Some(call::Body::Query(control.into()));
        self.connection.perform(&self.batch, Call { body, ..Call::default() }).await
    }

    /// With an `id`, the change happens once however often it is sent.
    pub async fn change(
        &self,
        id: Option<u64>,
        body: change::Body,
    ) -> Result<outcome::Body, Failure> {
        let batch = match id {
            Some(_) => self.batch.clone(),
            None => Batch { client: Bytes::new(), unrecorded: true, ..self.batch.clone() },
        };
        let body = Some(call::Body::Change(Change { body: Some(body), ..Change::default() }));
        match self
            .connection
            .perform(&batch, Call { id: id.unwrap_or(0), body, attribution: None })
            .await?
        {
            outcome::Body::Failure(failure) => Err(failure),
            answer => Ok(answer),
        }
    }
}

/// The host name for the address `peer`, if exactly one DataNode host calls from there. Otherwise,
/// the address as text.
fn host_at(hosts: &HashMap<String, IpAddr>, peer: IpAddr) -> String {
    let peer = peer.to_canonical();
    match Vec::from_iter(hosts.iter().filter(|(_, address)| **address == peer))[..] {
        [(host, _)] => host.clone(),
        _ => peer.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_is_on_the_host_that_alone_has_its_address() {
        let known = [("a", "192.0.2.1"), ("b", "192.0.2.2"), ("c", "192.0.2.2")];
        let hosts = known.map(|(host, address)| (host.into(), address.parse().unwrap())).into();
        let found = ["::ffff:192.0.2.1", "192.0.2.2", "192.0.2.3"]
            .map(|peer| host_at(&hosts, peer.parse().unwrap()));
        assert_eq!(found, ["a", "192.0.2.2", "192.0.2.3"]);
    }
}
