//! An administrator's orders. Each is safe to repeat.

use std::time::Duration;

use keelfs_proto::Result;
use keelfs_proto::wire::{self, command, query};

use super::{Admin, DataNodeReport};
use crate::rpc::{Answer, NameNodeChannel, NameNodeClient};

/// One step of balancing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BalanceStep {
    /// The bytes by which DataNodes are outside the threshold. With none, the cluster is balanced.
    pub excess: u64,
    /// The replicas that this step began to move.
    pub moves: u64,
    /// The bytes of the replicas that this step began to move.
    pub bytes: u64,
    /// Earlier moves or repairs are still under way, so no move was tried.
    pub busy: bool,
}

impl Admin {
    /// Starts to copy a DataNode's replicas to other nodes, so that it can leave for good. The
    /// [report](DataNodeReport::is_safe_to_stop) says when that is done.
    pub async fn decommission(&self, node: &DataNodeReport) -> Result<()> {
        self.set_admin_state(node, wire::AdminState::Decommission, 0).await
    }

    /// Lets a DataNode be down for up to `duration` without its replicas being copied to other
    /// nodes. Only blocks that would otherwise have no live replica are copied first.
    pub async fn begin_maintenance(&self, node: &DataNodeReport, duration: Duration) -> Result<()> {
        self.set_admin_state(node, wire::AdminState::Maintenance, duration.as_secs()).await
    }

    /// Puts a DataNode back in service, from decommission or maintenance.
    pub async fn recommission(&self, node: &DataNodeReport) -> Result<()> {
        self.set_admin_state(node, wire::AdminState::InService, 0).await
    }

    /// Stops waiting for a DataNode that is down. If it does come back, it is in service.
    pub async fn forget(&self, node: &DataNodeReport) -> Result<()> {
        self.order(command::Body::ForgetNode(node.id.0)).await
    }

    /// Begins to move some replicas from full DataNodes to empty ones, unless each is within
    /// `threshold` percent of its share. Call it until there is no excess.
    pub async fn balance(&self, threshold: u32) -> Result<BalanceStep> {
        let wire::Balance { excess, moves, bytes, busy } =
            self.order(command::Body::Balance(threshold)).await?;
        Ok(BalanceStep { excess, moves, bytes, busy })
    }

    /// Enters or leaves safe mode, in which no file changes and no replica is made or deleted.
    /// Leaving fails while a DataNode has blocks that the NameNodes' log does not know.
    pub async fn set_safe_mode(&self, on: bool) -> Result<()> {
        self.leader.set_safe_mode(on).await
    }

    /// After a restore: gives up for good all that was written since the backup, and leaves safe
    /// mode.
    pub async fn discard_unknown_blocks(&self) -> Result<()> {
        self.order(command::Body::SafeMode(wire::SafeMode {
            on: false,
            discard_unknown_blocks: true,
        }))
        .await
    }

    /// Adds a NameNode that runs with an empty directory. It votes once it has caught up.
    pub async fn add_namenode(&self, id: u64, address: &str) -> Result<()> {
        let member = wire::Member { id, address: address.into(), ..wire::Member::default() };
        self.order(command::Body::AddMember(member)).await
    }

    /// Removes a NameNode, if it is a member. The remaining members must have a working majority.
    pub async fn remove_namenode(&self, id: u64) -> Result<()> {
        self.order(command::Body::RemoveMember(id)).await
    }

    /// Makes the NameNode `id` the leader, and returns once it leads.
    pub async fn transfer_leadership(&self, id: u64) -> Result<()> {
        self.order(command::Body::TransferLeader(id)).await
    }

    async fn set_admin_state(
        &self,
        node: &DataNodeReport,
        admin_state: wire::AdminState,
        seconds: u64,
    ) -> Result<()> {
        self.order(command::Body::SetAdminState(wire::SetAdminState {
            node: node.id.0,
            admin_state: admin_state.into(),
            seconds,
        }))
        .await
    }

    pub(super) async fn order<A: Answer>(&self, body: command::Body) -> Result<A> {
        self.leader.order(body).await
    }
}

impl<C: NameNodeChannel> NameNodeClient<C> {
    /// See [`Admin::set_safe_mode`].
    pub async fn set_safe_mode(&self, on: bool) -> Result<(), C::Error> {
        let order = wire::SafeMode { on, discard_unknown_blocks: false };
        self.order(command::Body::SafeMode(order)).await
    }

    async fn order<A: Answer>(&self, body: command::Body) -> Result<A, C::Error> {
        self.control(query::Control::Command(wire::Command { body: Some(body) })).await
    }
}
