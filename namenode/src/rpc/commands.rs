//! An administrator's orders to the leader.

use keelfs_meta::DONE;
use keelfs_meta::schema::{AdminStateChange, edit};
use keelfs_os::{clock, random};
use keelfs_proto::wire::{AdminState, Failure, Issued, SafeMode, SetAdminState, command, outcome};
use keelfs_proto::{NodeId, Result, fail};
use tracing::info;

use crate::clocks::time_of_day;
use crate::node::NameNode;

/// The longest maintenance period. A node that is away for longer should be decommissioned.
const MAINTENANCE_SECONDS_MAX: u64 = 30 * 24 * 3600;

impl NameNode {
    pub(super) async fn run_command(
        &self,
        command: Option<command::Body>,
    ) -> Result<outcome::Body, Failure> {
        use command::Body as Order;
        let Some(command) = command else {
            fail!(
                Unsupported,
                "this NameNode does not know the command; it may be of an older release"
            );
        };
        match command {
            Order::SetAdminState(order) => self.set_admin_state(order).await?,
            Order::ForgetNode(node) => {
                if self.with_replicas(|_, manager| manager.is_live(NodeId(node), clock::now())) {
                    fail!(InvalidInput, "it is running; decommission it and stop it first");
                }
                self.group.propose(edit::Body::ForgetNode(node)).await?;
            }
            Order::SafeMode(order) => self.set_safe_mode(order).await?,
            Order::AddMember(member) => self.group.add_member(member.id, member.address).await?,
            Order::RemoveMember(id) => self.group.remove_member(id).await?,
            Order::TransferLeader(id) => self.group.transfer_leadership(id).await?,
            Order::FinalizeUpgrade(_) => self.finalize_upgrade().await?,
            Order::ShowBackups(_) => return Ok(outcome::Body::Backups(self.backups().await)),
            Order::ReleaseBackups(_) => {
                self.release_backups().await?;
                return Ok(outcome::Body::Backups(self.backups().await));
            }
            Order::IssueToken(order) => {
                let (token, id) = self.issue_token(order).await?;
                return Ok(outcome::Body::Issued(Issued { token, id }));
            }
            Order::Revoke(order) => return self.revoke(order).await.map(outcome::Body::Tokens),
            Order::Balance(threshold) => {
                let step = self.with_replicas(|state, manager| {
                    manager.balance(state, threshold, clock::now(), &mut random::generator())
                });
                return Ok(outcome::Body::Balance(step?));
            }
        }
        Ok(DONE)
    }

    async fn set_admin_state(
        &self,
        SetAdminState { node, admin_state, seconds }: SetAdminState,
    ) -> Result<(), Failure> {
        let until = match AdminState::try_from(admin_state) {
            Err(_) => fail!(Unsupported, "this NameNode does not know that admin state"),
            Ok(AdminState::Maintenance) if !(1..=MAINTENANCE_SECONDS_MAX).contains(&seconds) => {
                fail!(InvalidInput, "maintenance lasts from 1 second to 30 days")
            }
            Ok(AdminState::Maintenance) => time_of_day() + seconds as i64 * 1_000_000_000,
            Ok(_) => 0,
        };
        let Some(row) = self.group.machine.read().state.datanodes().get(NodeId(node)) else {
            fail!(NotFound, "there is no such DataNode");
        };
        self.group
            .propose(edit::Body::SetAdminState(AdminStateChange {
                node,
                admin_state,
                until,
                if_until: None,
            }))
            .await?;
        info!(node = row.name, admin_state = ?AdminState::try_from(admin_state).unwrap_or_default(), "a DataNode has a new admin state");
        Ok(())
    }

    async fn set_safe_mode(
        &self,
        SafeMode { on, discard_unknown_blocks }: SafeMode,
    ) -> Result<(), Failure> {
        let (whole, last) = self.with_replicas(|state, manager| {
            (
                manager.check_log_is_whole(state),
                manager.last_unknown_block().map_or(0, |block| block.0),
            )
        });
        match (on, discard_unknown_blocks) {
            (true, _) => {}
            (false, true) => {
                drop(self.group.propose(edit::Body::DiscardUnknownBlocks(last)).await?)
            }
            (false, false) => whole?,
        }
        self.propose_past_leases(edit::Body::SafeMode(on), None).await?;
        info!(on, "safe mode");
        Ok(())
    }
}
