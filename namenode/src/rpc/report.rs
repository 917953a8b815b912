//! The cluster's report, as the leader draws it up.

use keelfs_os::clock;
use keelfs_proto::wire::{ClusterReport, Member};

use crate::node::NameNode;
use crate::raft::Urgency;

impl NameNode {
    pub(super) fn report(&self, members: Vec<Member>) -> ClusterReport {
        let (config, now) = (&self.config, clock::now());
        let upgrade = Some(self.upgrade_status(&members));
        let raising_replication = self.rewrites.lock().lacks_copies();
        let log_obstacle =
            self.group.log_monitor.stall().or(self.group.check_log_space(Urgency::Growth).err());
        self.with_replicas(|state, manager| {
            let counts = manager.block_counts(state, now);
            let refusal = manager.write_obstacle(state, config.replication, now);
            let (snapshots, snapshot_space) = state.snapshot_totals();
            ClusterReport {
                snapshots,
                snapshot_space,
                failing_schedules: state.schedules().failing(),
                upgrade,
                raising_replication,
                nodes: manager.node_reports(state, now),
                members,
                missing_blocks: counts.missing,
                block_counts: Some(counts),
                corrupt_blocks: manager.corrupt_blocks(),
                repairs: Some(manager.repairs(state)),
                read_only: manager
                    .check_writable(state)
                    .err()
                    .map_or(String::new(), |why| why.to_string()),
                space: Some(manager.space(now)),
                inodes: state.inodes().count(),
                blocks: state.blocks().count(),
                write_obstacle: refusal.or(log_obstacle).map(Into::into),
            }
        })
    }
}
