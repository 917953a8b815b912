//! The nodes of a cluster, and the work that they have in hand.

use std::time::{Duration, SystemTime};

use keelfs_proto::wire::{self, Empty, query};
use keelfs_proto::{Error, NodeId, Result};

use super::{Admin, Upgrade};
use crate::rpc::{FromWire, NameNodeChannel, NameNodeClient};
use crate::types::{DataNode, DataNodeInfo, Space, Timestamp};

/// The nodes of a cluster, as its leader sees them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterReport {
    /// The members of the Raft group.
    pub namenodes: Vec<NameNodeReport>,
    /// Every DataNode that has joined, by location and name.
    pub datanodes: Vec<DataNodeReport>,
    /// The total space of the DataNodes that are not dead.
    pub space: Space,
    /// The number of files, directories and symbolic links.
    pub inodes: u64,
    /// The number of blocks.
    pub blocks: u64,
    /// The error that writing data would meet, if any.
    pub write_obstacle: Option<Error>,
    /// Why no file can be changed, if the cluster is read-only.
    pub read_only: Option<String>,
    /// The blocks that wait to be copied, either to repair them or to drain a DataNode.
    pub repairs: Backlog,
    /// Blocks without a good replica on a live node.
    pub missing_blocks: u64,
    /// Blocks that can be read, but have too few replicas.
    pub under_replicated_blocks: u64,
    /// Blocks with enough replicas, but in too few racks or data centres.
    pub misplaced_blocks: u64,
    /// Some files still wait for the copies that a higher replication asks for.
    pub raising_replication: bool,
    /// Whether the three counts above are up to date. After a NameNode has started, or a DataNode
    /// has come or gone, it takes a while to judge every block that this concerns.
    pub blocks_counted: bool,
    /// Blocks that have a damaged replica.
    pub corrupt_blocks: u64,
    /// The number of snapshots.
    pub snapshots: u64,
    /// The bytes that only snapshots hold, with replicas.
    pub snapshot_space: u64,
    /// The schedules of snapshots that took none when they last ran.
    pub failing_schedules: u64,
    /// The feature level, and whether an upgrade is still to be finalized.
    pub upgrade: Upgrade,
}

/// One member of the Raft group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NameNodeReport {
    /// The NameNode's id in the configuration.
    pub id: u64,
    /// The NameNode's `host:port`.
    pub address: String,
    /// Whether the NameNode is the leader.
    pub leader: bool,
    /// Whether the NameNode counts towards a majority.
    pub state: MemberState,
    /// The free bytes on the disk of the NameNode's edit log, if it has reported them.
    pub log_available: Option<u64>,
}

/// Whether a NameNode counts towards a majority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemberState {
    /// The NameNode votes, and counts towards a majority.
    Voting,
    /// The NameNode is new or started with an empty directory, and has not caught up.
    Joining,
    /// The NameNode does not answer the leader.
    Unreachable,
}

/// Whether a DataNode is heard from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeState {
    /// The node's heartbeats arrive, and its replicas are known.
    Live,
    /// The node has been silent for a short while, or has not finished reporting its replicas. It
    /// is read last, and gets no new blocks while it is silent.
    Stale,
    /// The node has been silent for `dead_after`. Its blocks are copied to other nodes.
    Dead,
}

/// One DataNode.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DataNodeReport {
    /// The node's name, address and rack.
    pub node: DataNode,
    /// Whether the node is live, stale or dead.
    pub state: NodeState,
    /// The space on the node's disks.
    pub space: Space,
    /// How many good replicas of sealed blocks the node holds.
    pub replicas: u64,
    /// The time since the node's last heartbeat.
    pub silent_for: Duration,
    /// How the node does disk I/O: `io_uring` or `plain`.
    pub io_engine: String,
    /// How many of the node's volumes are out of use.
    pub failed_volumes: u32,
    /// The node's volumes that are slow or out of use.
    pub troubled_volumes: Vec<TroubledVolume>,
    /// The node's admin state: in service, decommission or maintenance.
    pub duty: Duty,
    /// The blocks that still need the node before it can be stopped, or `None` if it is in service.
    pub drain: Option<Backlog>,
    /// Why writers avoid the node as slow, if they do.
    pub slow: Option<String>,
    pub(super) id: NodeId,
}

/// A volume of a DataNode that an operator should look at.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TroubledVolume {
    /// The volume's folder on the DataNode's machine.
    pub path: String,
    /// What is wrong with the volume.
    pub trouble: VolumeTrouble,
}

/// What is wrong with a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum VolumeTrouble {
    /// The disk answers slowly. The volume gets new replicas only if the node's other volumes are
    /// full.
    Slow,
    /// A call to the disk has not returned within `io_timeout`. The volume is out of use until that
    /// call returns.
    Hung,
    /// The volume's files cannot be seen, as when its disk is unmounted.
    Missing,
    /// The volume has lost a write, or could not be opened. It is out of use until the node
    /// restarts.
    Failed,
}

impl TroubledVolume {
    fn from_wire(volume: wire::TroubledVolume) -> TroubledVolume {
        let trouble = match volume.condition() {
            wire::VolumeCondition::Slow => VolumeTrouble::Slow,
            wire::VolumeCondition::Hung => VolumeTrouble::Hung,
            wire::VolumeCondition::Missing => VolumeTrouble::Missing,
            // A good volume is never listed, so that is a condition from a later release.
            wire::VolumeCondition::Failed | wire::VolumeCondition::Good => VolumeTrouble::Failed,
        };
        TroubledVolume { path: volume.path, trouble }
    }
}

/// A DataNode's admin state, which an operator sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Duty {
    /// The node takes new blocks.
    InService,
    /// The node is to leave for good, so its replicas are copied to other nodes.
    Decommission,
    /// The node may be down until this time without its replicas being copied to other nodes.
    Maintenance(SystemTime),
}

/// Blocks that wait for a repair.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Backlog {
    /// How many blocks wait.
    pub blocks: u64,
    /// How many of them are being copied.
    pub copying: u64,
    /// What holds up the blocks that are not being copied, unless they only wait for their turn.
    pub obstacles: Vec<Obstacle>,
    /// Not every block has been looked at, so there may be more.
    pub incomplete: bool,
}

/// Why some blocks are not being repaired.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Obstacle {
    /// A sentence for an operator.
    pub cause: String,
    /// How many blocks this obstacle holds up.
    pub blocks: u64,
}

impl DataNodeReport {
    /// Whether the node is out of service, and no block needs it any more.
    pub fn is_safe_to_stop(&self) -> bool {
        self.drain.as_ref().is_some_and(|drain| drain.blocks == 0 && !drain.incomplete)
    }
}

impl Backlog {
    fn from_wire(
        wire::Backlog { blocks, copying, obstacles, incomplete }: wire::Backlog,
    ) -> Backlog {
        let obstacle = |wire::Obstacle { cause, blocks }| Obstacle { cause, blocks };
        Backlog {
            blocks,
            copying,
            obstacles: obstacles.into_iter().map(obstacle).collect(),
            incomplete,
        }
    }
}

impl Admin {
    /// The nodes and their space. [`Verdict::of`](super::Verdict::of) says whether all is well.
    pub async fn report(&self) -> Result<ClusterReport> {
        self.leader.report().await
    }
}

impl<C: NameNodeChannel> NameNodeClient<C> {
    /// See [`Admin::report`].
    pub async fn report(&self) -> Result<ClusterReport, C::Error> {
        self.query(query::Body::Report(Empty {})).await.map(ClusterReport::from_wire)
    }
}

/// Reads a report that did not come through a call, as when a NameNode judges its own.
pub fn decode_report(report: wire::ClusterReport) -> ClusterReport {
    ClusterReport::from_wire(report)
}

impl From<&DataNodeReport> for DataNodeInfo {
    fn from(report: &DataNodeReport) -> DataNodeInfo {
        let DataNode { name, address, host, location } = report.node.clone();
        DataNodeInfo { id: report.id, name, address, host, location }
    }
}

impl ClusterReport {
    fn from_wire(report: wire::ClusterReport) -> ClusterReport {
        let counts = report.block_counts.unwrap_or_default();
        let namenode = |member: wire::Member| NameNodeReport {
            state: match member.state() {
                wire::MemberState::Voting => MemberState::Voting,
                wire::MemberState::Joining => MemberState::Joining,
                wire::MemberState::Unreachable => MemberState::Unreachable,
            },
            id: member.id,
            address: member.address,
            leader: member.leader,
            log_available: member.log_available,
        };
        let datanode = |node: wire::NodeReport| DataNodeReport {
            state: match node.state() {
                wire::NodeState::Live => NodeState::Live,
                wire::NodeState::Stale => NodeState::Stale,
                wire::NodeState::Dead => NodeState::Dead,
            },
            duty: match node.admin_state() {
                wire::AdminState::InService => Duty::InService,
                wire::AdminState::Decommission => Duty::Decommission,
                wire::AdminState::Maintenance => {
                    Duty::Maintenance(Timestamp(node.maintenance_ends).into())
                }
            },
            drain: node.drain.map(Backlog::from_wire),
            id: NodeId(node.node.as_ref().map_or(0, |node| node.id)),
            node: DataNodeInfo::from_wire(node.node.unwrap_or_default()).into(),
            space: Space::from_wire(node.space.unwrap_or_default()),
            replicas: node.replicas,
            silent_for: Duration::from_millis(node.silent_ms),
            io_engine: node.io_engine,
            slow: Some(node.slow).filter(|cause| !cause.is_empty()),
            failed_volumes: node.failed_volumes,
            troubled_volumes: node
                .troubled_volumes
                .into_iter()
                .map(TroubledVolume::from_wire)
                .collect(),
        };
        ClusterReport {
            namenodes: report.members.into_iter().map(namenode).collect(),
            datanodes: report.nodes.into_iter().map(datanode).collect(),
            space: Space::from_wire(report.space.unwrap_or_default()),
            upgrade: Upgrade::from_wire(report.upgrade),
            inodes: report.inodes,
            blocks: report.blocks,
            missing_blocks: report.missing_blocks,
            under_replicated_blocks: counts.under_replicated,
            misplaced_blocks: counts.misplaced,
            raising_replication: report.raising_replication,
            snapshots: report.snapshots,
            snapshot_space: report.snapshot_space,
            failing_schedules: report.failing_schedules,
            blocks_counted: counts.complete,
            corrupt_blocks: report.corrupt_blocks,
            write_obstacle: report.write_obstacle.map(Into::into),
            read_only: Some(report.read_only).filter(|why| !why.is_empty()),
            repairs: Backlog::from_wire(report.repairs.unwrap_or_default()),
        }
    }
}
