//! Composing the heartbeats to one address, and acting on their replies. Nothing here uses the
//! network.
//!
//! Two addresses may lead to one NameNode, as when the configuration has its host name and the
//! member list its IP address. Two streams of block reports could then overtake each other. So the
//! first heartbeat to an address is empty, and only asks which NameNode is there. One link at a
//! time holds the *route* to that NameNode, and any other link to it goes on sending empty
//! heartbeats.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use keelfs_net::member_list::MemberList;
use keelfs_os::sync::Mutex;
use keelfs_os::{clock, random};
use keelfs_proto::Result;
use keelfs_proto::wire::{
    DataNodeIdentity, FencedReplica, HeartbeatRequest, HeartbeatResponse, VolumeCondition,
};

use super::block_report::BlockReporter;
use super::orders::OrderExecutor;
use crate::node::DataNode;
use crate::store::{PendingReport, TableVersion, Totals};

/// A NameNode's id in its Raft group.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct MemberId(NonZeroU64);

/// What the links to all NameNodes share.
pub(super) struct HeartbeatContext {
    pub(super) node: Arc<DataNode>,
    pub(super) member_list: MemberList,
    /// Random for each start of the process.
    boot: u64,
    /// Numbers the heartbeats, so that a NameNode can ignore one that arrives late.
    sequence: AtomicU64,
    /// The one address through which each NameNode gets block reports.
    routes: Mutex<HashMap<MemberId, String>>,
    orders: OrderExecutor,
}

impl HeartbeatContext {
    pub(super) fn new(node: Arc<DataNode>, member_list: MemberList) -> HeartbeatContext {
        HeartbeatContext {
            orders: OrderExecutor::new(node.clone()),
            node,
            member_list,
            boot: random::any(),
            sequence: AtomicU64::new(0),
            routes: Mutex::default(),
        }
    }
}

/// This node's side of the heartbeats to one address.
pub(super) struct NameNodeLink {
    pub(super) context: Arc<HeartbeatContext>,
    pub(super) address: String,
    /// What has changed since the last heartbeat was composed.
    pub(super) pending: Arc<PendingReport>,
    reporter: BlockReporter,
    /// The NameNode that last answered at the address.
    member: Option<MemberId>,
    /// The `known_boot` of the NameNode's last reply. The next heartbeat returns it as
    /// `follows_boot`, to show that this process is newer than the one that the NameNode knows.
    known_boot: u64,
    /// The answers to the last reply's fences, which go into the next heartbeat.
    fenced: Vec<FencedReplica>,
}

impl NameNodeLink {
    pub(super) fn new(context: Arc<HeartbeatContext>, address: String) -> NameNodeLink {
        let pending = context.node.store.subscribe();
        NameNodeLink {
            reporter: BlockReporter::new(pending.clone()),
            pending,
            context,
            address,
            member: None,
            known_boot: 0,
            fenced: Vec::new(),
        }
    }

    /// The next heartbeat, and the version of the replica table that it describes.
    pub(super) fn next_heartbeat(&mut self) -> (HeartbeatRequest, TableVersion) {
        let Some(member) = self.member.filter(|member| self.claim_route(*member)) else {
            return (HeartbeatRequest::default(), TableVersion::default());
        };
        // The term is read before the block report is composed. Whatever the orders of earlier
        // terms did is then in the report.
        let term = self.context.orders.term();
        let Totals { version, used_bytes, writers } = self.context.node.store.totals();
        let report = self.reporter.next_report(&self.context.node.store);
        let DataNode { config, store, .. } = &*self.context.node;
        let (label, (failed_copies, copy_failure)) =
            (store.volumes.label(), self.pending.take_failed_copies());
        let (slow, slow_peers) = self.context.node.stalls.findings(clock::now());
        let beat = HeartbeatRequest {
            identity: Some(DataNodeIdentity {
                uuid: Bytes::copy_from_slice(&label.node),
                name: config.name.clone(),
                address: config.advertise.clone(),
                host: config.host.clone(),
                location: config.location.as_ref().map_or(String::new(), ToString::to_string),
            }),
            namespace: label.namespace.iter().flatten().copied().collect(),
            member: member.0.get(),
            boot: self.context.boot,
            follows_boot: self.known_boot,
            sequence: self.context.sequence.fetch_add(1, Ordering::Relaxed),
            term,
            space: Some(store.volumes.space(used_bytes)),
            load: writers + self.context.orders.running_copies(),
            io_engine: store.volumes.engine().into(),
            failed_volumes: store.volumes.failed(),
            misses_volume: store
                .volumes
                .all()
                .iter()
                .any(|volume| volume.is_out_of_use() && !volume.is_lost()),
            compaction_room: store.volumes.compaction_room(),
            troubled_volumes: store.volumes.troubled(),
            is_hung: store.volumes.best_condition() == VolumeCondition::Hung,
            replicas: report.replicas,
            full_report_starts: report.starts_full_report,
            full_report_ends: report.ends_full_report,
            slow,
            slow_peers,
            fenced: std::mem::take(&mut self.fenced),
            revocations: config.secret.revocations_version(),
            traffic: Some(self.context.node.traffic.total()),
            failed_copies: failed_copies.into_iter().map(|block| block.0).collect(),
            copy_failure,
            level_max: keelfs_proto::level::LEVEL_MAX,
        };
        (beat, version)
    }

    /// Notes that the last heartbeat was refused or may not have arrived. Its answers to fences are
    /// not sent again, since the leader repeats every fence that it has no answer to.
    pub(super) fn on_failed(&mut self) {
        self.reporter.on_failed();
        self.release_route();
    }

    /// Acts on a reply, and returns whether the NameNode accepted the heartbeat. `version` is the
    /// one that came with that heartbeat. This may block for a moment.
    pub(super) fn on_reply(
        &mut self,
        mut orders: HeartbeatResponse,
        version: TableVersion,
    ) -> Result<bool> {
        if !orders.namespace.is_empty() {
            self.context.node.store.volumes.join(&orders.namespace)?;
        }
        if let Some(revocations) = orders.revocations.take() {
            self.context.node.config.secret.set_revocations(revocations);
        }
        self.context.member_list.learn(orders.added_members.take());
        self.member = NonZeroU64::new(orders.member).map(MemberId);
        self.known_boot = orders.known_boot;
        if !orders.accepted {
            return Ok(false);
        }
        self.context.node.downstream.cut(&orders.silent_peers);
        self.reporter.on_accepted(orders.wants_full_report);
        self.fenced = self.context.orders.execute(orders, version, &self.pending);
        if self.reporter.has_more_pages() || !self.fenced.is_empty() {
            self.pending.wake.notify_one();
        }
        Ok(true)
    }

    /// Takes the route to `member` if it is free, and returns whether this link holds it.
    fn claim_route(&self, member: MemberId) -> bool {
        let mut routes = self.context.routes.lock();
        *routes.entry(member).or_insert_with(|| self.address.clone()) == self.address
    }

    fn release_route(&self) {
        self.context.routes.lock().retain(|_, address| *address != self.address);
    }
}

impl Drop for NameNodeLink {
    fn drop(&mut self) {
        self.release_route();
    }
}
