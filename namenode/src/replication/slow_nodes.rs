//! Which DataNodes are slow or silent, and when a writer should leave one.
//!
//! DataNodes do the measuring. Each says in its heartbeats whether its own process or disks stall,
//! and which peers keep its pipelines waiting. A slow node is only the last choice for new blocks:
//! it is still used when the cluster has no other, so a wrong verdict never costs a replica.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use keelfs_meta::State;
use keelfs_proto::NodeId;
use keelfs_proto::limits::REPLICATION_MAX;
use keelfs_proto::wire::NodeState;
use tracing::{info, warn};

use super::manager::ReplicaManager;

/// How long replies to heartbeats name a node that has fallen silent. After that, every pipeline
/// through the node has been cut.
const SILENCE_ANNOUNCED_FOR: Duration = Duration::from_secs(60);

impl ReplicaManager {
    /// Brings the lists of slow and of silent nodes up to date.
    pub(super) fn update_slow_nodes(&mut self, now: Instant) {
        let mut verdicts = self.find_slow_nodes(now);
        self.silent.clear();
        for (id, node) in &mut self.nodes {
            let slow = verdicts.remove(id);
            match (&node.slow, &slow) {
                (None, Some(cause)) => warn!(node = node.row.name, cause, "a DataNode is slow"),
                (Some(_), None) if node.was == NodeState::Live => {
                    info!(node = node.row.name, "a DataNode is no longer slow")
                }
                _ => {}
            }
            node.slow = slow;
            let stale_since = node.heard + self.policy.stale_after;
            if (stale_since..stale_since + SILENCE_ANNOUNCED_FOR).contains(&now) {
                self.silent.extend((!node.row.is_gone()).then_some(*id));
            }
        }
        if !self.silent.is_empty() && !self.can_spare_silent(REPLICATION_MAX, now) {
            self.silent.clear();
        }
    }

    fn find_slow_nodes(&self, now: Instant) -> HashMap<NodeId, String> {
        let live = || {
            let live = self.nodes.iter().filter(|(_, node)| node.answers(&self.policy, now));
            live.filter_map(|(id, node)| Some((*id, node, node.last.as_ref()?)))
        };
        // To a node that stalls, all its peers seem slow. So only the reports of nodes that are not
        // slow themselves count.
        let mut witnesses = HashMap::<&str, Vec<_>>::new();
        for (_, node, beat) in live().filter(|(_, _, beat)| beat.slow.is_empty()) {
            for address in &beat.slow_peers {
                witnesses.entry(address).or_default().push((&node.row.name, beat.slow_peers.len()));
            }
        }
        let slow: HashMap<_, _> = live()
            .filter_map(|(id, node, beat)| {
                if !beat.slow.is_empty() {
                    return Some((id, beat.slow.clone()));
                }
                match witnesses.get(&node.row.address[..])?[..] {
                    // When one node alone blames several peers, its own link is the likelier cause.
                    [] | [(_, 2..)] => None,
                    [(witness, _), ..] => {
                        Some((id, format!("it keeps the pipelines of {witness} waiting")))
                    }
                }
            })
            .collect();
        // If most nodes stall, the whole cluster is busy and avoiding some would only make it
        // worse.
        if slow.len() > live().count() / 2 { HashMap::new() } else { slow }
    }

    /// The nodes of an open pipeline that its writer should stop waiting for. A silent node is
    /// listed if a write can go on without it. A slow node is listed if enough other nodes could
    /// form a pipeline of the same length.
    pub(crate) fn slow_nodes(&self, pipeline: &[u32], replication: u32, now: Instant) -> Vec<u32> {
        let should_leave = |id: &u32| match self.nodes.get(&NodeId(*id)) {
            Some(_) if self.is_silent(NodeId(*id), now) => self.can_spare_silent(replication, now),
            Some(node) => node.slow.is_some() && self.has_prompt_nodes(pipeline.len(), now),
            None => false,
        };
        pipeline.iter().copied().filter(should_leave).collect()
    }

    /// The addresses to which DataNodes should cut their pipelines. This reaches the writers that
    /// do not ask for [`ReplicaManager::slow_nodes`], such as Hadoop's.
    pub(super) fn silent_peers(&self, now: Instant) -> Vec<String> {
        let still_silent = self.silent.iter().filter(|id| self.is_silent(**id, now));
        still_silent.map(|id| self.nodes[id].row.address.clone()).collect()
    }

    /// The open blocks that a slow node should close, so that their writers move to other nodes.
    /// The rest of each pipeline must suffice by itself, since a Hadoop writer that loses a node
    /// while it closes its block does not replace it.
    pub(super) fn blocks_to_leave(&self, state: &State, id: NodeId, now: Instant) -> Vec<u64> {
        if self.nodes[&id].slow.is_none() {
            return Vec::new();
        }
        let should_leave = state.blocks().iter_open().filter(|(block, open)| {
            open.is_on(id)
                && self.check_pipeline(state, *block, open.pipeline.len() - 1).is_ok()
                && self.has_prompt_nodes(open.pipeline.len(), now)
        });
        should_leave.map(|(block, _)| block.0).collect()
    }

    fn is_silent(&self, id: NodeId, now: Instant) -> bool {
        self.is_current(now) && now >= self.nodes[&id].heard + self.policy.stale_after
    }

    fn can_spare_silent(&self, replication: u32, now: Instant) -> bool {
        let least = self.replication_min(replication) as usize;
        self.nodes_for_new_blocks(now).take(least).count() == least
    }

    fn has_prompt_nodes(&self, count: usize, now: Instant) -> bool {
        let prompt = self.nodes_for_new_blocks(now).filter(|id| self.nodes[id].slow.is_none());
        prompt.take(count).count() == count
    }
}
