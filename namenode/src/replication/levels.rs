//! Which DataNodes run a release that is too old for a feature level.

use std::time::Instant;

use keelfs_proto::wire::NodeState;

use super::manager::ReplicaManager;

impl ReplicaManager {
    /// A sentence for each DataNode that is not known to support `level`. Dead nodes are left out:
    /// if one comes back with an older release, its heartbeats are refused until it is upgraded.
    pub(crate) fn datanodes_below(&self, level: u32, now: Instant) -> Vec<String> {
        let alive =
            self.nodes.values().filter(|node| node.state(&self.policy, now) != NodeState::Dead);
        let obstacles = alive.filter_map(|node| match &node.last {
            None => Some(format!("DataNode {} has not reported", node.row.name)),
            Some(beat) if beat.level_max < level => {
                Some(format!("DataNode {} runs an older release", node.row.name))
            }
            Some(_) => None,
        });
        obstacles.collect()
    }
}
