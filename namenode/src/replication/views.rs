//! What clients and operators are told of nodes and replicas.

use std::collections::BTreeMap;
use std::time::Instant;

use keelfs_meta::State;
use keelfs_proto::topology::Location;
use keelfs_proto::wire::{self, AdminState, NodeReport, NodeState, Space};
use keelfs_proto::{BlockId, NodeId, Result, fail};
use rand::Rng;

use super::datanode::TrackedDataNode;
use super::manager::ReplicaManager;
use super::placement::ClientLocation;

/// The most nodes without a block report that a reader is sent to on the chance that they have a
/// block. If there are more, and no holder is known, the reader is told to wait.
const GUESSES_MAX: usize = 8;

impl ReplicaManager {
    /// Two lists of nodes to read a block from: its holders, nearest first, and then fallbacks that
    /// are worth a try if the holders fail.
    pub(crate) fn locate(
        &self,
        state: &State,
        block: BlockId,
        reader: &ClientLocation,
        now: Instant,
    ) -> Result<[Vec<u32>; 2]> {
        let mut holders = self.holders(state, block);
        // Rotate by block id, so that equally near nodes share the load, while all readers of one
        // block use the same node's cache.
        let turn = block.0 as usize % holders.len().max(1);
        holders.rotate_left(turn);
        holders.sort_by_key(|id| {
            let node = &self.nodes[id];
            (self.state_of(*id, now), node.slow.is_some(), reader.distance(node))
        });
        let mut fallback_nodes = holders
            .split_off(holders.partition_point(|id| self.state_of(*id, now) != NodeState::Dead));
        let mut others: Vec<_> = self.replicas.unsound(block).map(|(node, _)| node).collect();
        if !holders.iter().any(|id| self.is_live(*id, now)) {
            let unreported: Vec<_> = self.unreported(now).take(GUESSES_MAX + 1).collect();
            if unreported.len() > GUESSES_MAX && holders.is_empty() {
                fail!(Unavailable, "block {block} is not ready yet: DataNodes are still to report");
            }
            if holders.is_empty() {
                // Even a node that counts as dead may have the block, if it has never reported.
                let unheard =
                    self.nodes.iter().filter(|(_, node)| !node.has_reported && !node.row.is_gone());
                let unheard = unheard.map(|(id, _)| *id).filter(|id| !unreported.contains(id));
                others.extend(unreported.iter().copied().chain(unheard).take(GUESSES_MAX));
            } else {
                others.extend(unreported.into_iter().take(GUESSES_MAX));
            }
        }
        for node in others {
            if !holders.contains(&node) && !fallback_nodes.contains(&node) {
                fallback_nodes.push(node);
            }
        }
        // Whatever answers at a replaced node's old address does not have its replicas.
        fallback_nodes.retain(|id| !self.nodes[id].row.is_gone());
        Ok([holders, fallback_nodes].map(|nodes| nodes.into_iter().map(|id| id.0).collect()))
    }

    /// The nodes that answer, nearest first, and equally near ones in any order. Slow ones come
    /// last.
    pub(crate) fn nearest(
        &self,
        (reader, excluded): (&ClientLocation, &[u32]),
        count: u32,
        now: Instant,
        random: &mut impl Rng,
    ) -> Vec<NodeId> {
        let live = self
            .nodes
            .keys()
            .filter(|id| self.nodes[id].answers(&self.policy, now) && !excluded.contains(&id.0));
        let mut nodes: Vec<_> = live.copied().collect();
        nodes.sort_by_cached_key(|id| {
            let node = &self.nodes[id];
            (node.slow.is_some(), reader.distance(node), random.next_u32())
        });
        nodes.truncate(count as usize);
        nodes
    }

    pub(super) fn holders(&self, state: &State, block: BlockId) -> Vec<NodeId> {
        match state.blocks().get_open(block) {
            Some(open) => open.nodes().collect(),
            None => self.replicas.believed(block).collect(),
        }
    }

    pub(crate) fn describe(&self, id: NodeId) -> wire::DataNodeInfo {
        let row = self.nodes[&id].row.clone();
        wire::DataNodeInfo {
            id: id.0,
            name: row.name,
            address: row.address,
            host: row.host,
            location: row.location,
        }
    }

    pub(crate) fn uuid(&self, id: NodeId) -> bytes::Bytes {
        self.nodes[&id].row.uuid.clone()
    }

    /// The rack of a DataNode on `host`.
    pub(crate) fn location_of(&self, host: &str) -> Option<Location> {
        self.topology.on_host(host).last().map(|id| self.nodes[id].location.clone())
    }

    pub(crate) fn traffic(&self) -> wire::Traffic {
        self.traffic
    }

    pub(crate) fn space(&self, now: Instant) -> Space {
        let counted =
            self.nodes.values().filter(|node| node.state(&self.policy, now) != NodeState::Dead);
        counted.map(|node| node.space()).fold(Space::default(), |total, more| Space {
            capacity: total.capacity + more.capacity,
            used: total.used + more.used,
            available: total.available + more.available,
        })
    }

    /// A report on each node, sorted by location and name. A node whose address another node has
    /// taken is left out.
    pub(crate) fn node_reports(&mut self, state: &State, now: Instant) -> Vec<NodeReport> {
        let leaving =
            self.nodes.iter().filter(|(_, node)| node.row.admin_state() != AdminState::InService);
        let leaving: Vec<_> = leaving.map(|(id, _)| *id).collect();
        let mut drains: BTreeMap<_, _> =
            leaving.into_iter().map(|id| (id, self.drain(state, id))).collect();
        let mut nodes: Vec<_> = self.nodes.iter().filter(|(_, node)| !node.row.is_gone()).collect();
        nodes.sort_by_key(|(_, node)| (&node.location, &node.row.name));
        let report = |(id, node): (&NodeId, &TrackedDataNode)| NodeReport {
            node: Some(self.describe(*id)),
            state: node.state(&self.policy, now).into(),
            space: Some(node.space()),
            replicas: self.replicas.good_count(*id),
            silent_ms: now.saturating_duration_since(node.heard).as_millis() as u64,
            io_engine: node.last.as_ref().map(|beat| beat.io_engine.clone()).unwrap_or_default(),
            failed_volumes: node.last.as_ref().map_or(0, |beat| beat.failed_volumes),
            troubled_volumes: node
                .last
                .iter()
                .flat_map(|beat| beat.troubled_volumes.clone())
                .collect(),
            admin_state: node.row.admin_state,
            maintenance_ends: node.row.until,
            drain: drains.remove(id),
            slow: node.slow.clone().unwrap_or_default(),
        };
        nodes.into_iter().map(report).collect()
    }
}
