//! Raising the cluster's feature level, once every node runs a release that supports it.

use keelfs_meta::schema::edit;
use keelfs_os::clock;
use keelfs_proto::level::LEVEL_MAX;
use keelfs_proto::wire::{Failure, Member, MemberState, Upgrade};
use keelfs_proto::{Result, fail};
use tracing::info;

use crate::clocks::Uptime;
use crate::node::NameNode;

impl NameNode {
    /// The cluster's level, and the nodes that keep it from being raised to this release's.
    pub(super) fn upgrade_status(&self, members: &[Member]) -> Upgrade {
        let (level, datanodes) = self.with_replicas(|state, manager| {
            (state.level(), manager.datanodes_below(LEVEL_MAX, clock::now()))
        });
        let namenodes = members.iter().filter(|member| member.level_max < LEVEL_MAX);
        let namenodes = namenodes.map(|member| match member.state() {
            MemberState::Unreachable => format!("NameNode {} does not answer", member.id),
            _ => format!("NameNode {} runs an older release", member.id),
        });
        let obstacles = namenodes.chain(datanodes).filter(|_| level < LEVEL_MAX).collect();
        Upgrade { level, level_max: LEVEL_MAX, obstacles }
    }

    pub(super) async fn finalize_upgrade(&self) -> Result<(), Failure> {
        // No NameNode of an older release may be added between the check and the edit.
        let _turn = self.group.membership_change.lock().await;
        let Upgrade { level, obstacles, .. } = self.upgrade_status(&self.group.members().await);
        if !obstacles.is_empty() {
            fail!(InvalidInput, "the upgrade cannot be finalized yet: {}", obstacles.join("; "));
        }
        if level < LEVEL_MAX {
            // Level 1 stored no uptime, so the tokens on record count their age from 0.
            *self.uptime.lock() = Uptime::from_now(0);
            self.group.propose(edit::Body::RaiseLevel(LEVEL_MAX)).await?;
            info!(level = LEVEL_MAX, "the upgrade is finalized");
        }
        Ok(())
    }
}
