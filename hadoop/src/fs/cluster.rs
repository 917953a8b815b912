//! Questions about the whole cluster.

use std::time::{SystemTime, UNIX_EPOCH};

use keelfs_client::internal::Raw;
use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::wire::{
    self, ClusterReport, Command, Defaults, Duty, Empty, NodeReport, NodeState, Space, command,
    query,
};

use super::Fs;
use super::locate::DISK;
use crate::exception::{Result, throw};
use crate::schema::{ClusterDefaults, ClusterTotals, Media, MediaPolicy, NodeFacts};

/// Hadoop's number for our checksum.
pub(crate) const CRC32C: i32 = 2;
const PACKET_BYTES: u32 = 256 * 1024;
const BUFFER_BYTES: u32 = 4096;

pub(crate) enum SafeMode {
    Leave,
    Enter,
    Get,
}

impl Fs {
    pub(crate) async fn defaults(&self) -> Result<ClusterDefaults> {
        let Defaults { block_size, replication, trash_lifetime_ms, .. } =
            self.query(query::Body::Defaults(Empty {})).await?;
        Ok(ClusterDefaults {
            block_size,
            replication,
            chunk_bytes: CHUNK_BYTES as u32,
            packet_bytes: PACKET_BYTES,
            buffer_bytes: BUFFER_BYTES,
            trash_minutes: trash_lifetime_ms.div_ceil(60_000),
            crc: CRC32C,
        })
    }

    pub(crate) async fn cluster_totals(&self) -> Result<ClusterTotals> {
        let ClusterReport { space, block_counts, missing_blocks, corrupt_blocks, .. } =
            self.report().await?;
        let Space { capacity, used, available } = space.unwrap_or_default();
        let short_blocks = block_counts.unwrap_or_default().under_replicated;
        Ok(ClusterTotals {
            capacity,
            used,
            available,
            short_blocks,
            corrupt_blocks,
            missing_blocks,
        })
    }

    /// Returns whether the cluster is read-only afterwards.
    pub(crate) async fn safe_mode(&self, order: SafeMode) -> Result<bool> {
        if !matches!(order, SafeMode::Get) {
            let order = wire::SafeMode {
                on: matches!(order, SafeMode::Enter),
                discard_unknown_blocks: false,
            };
            self.query::<()>(query::Body::Command(Command {
                body: Some(command::Body::SafeMode(order)),
            }))
            .await?;
        }
        Ok(!self.report().await?.read_only.is_empty())
    }

    /// `which` is Hadoop's number for a selection.
    pub(crate) async fn nodes(&self, which: u64) -> Result<Vec<NodeFacts>> {
        let report: ClusterReport = self.query(query::Body::Report(Empty {})).await?;
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let mut nodes = Vec::new();
        for node in &report.nodes {
            let (is_dead, duty) = (node.state() == NodeState::Dead, duty(node));
            let is_wanted = match which {
                1 => true,
                2 => !is_dead,
                3 => is_dead,
                4 => duty == 1,
                5 => duty == 3,
                6 => duty == 4,
                _ => throw!(BadArgument, "there is no report of type {which}"),
            };
            let Space { capacity, used, available } = node.space.unwrap_or_default();
            nodes.extend(node.node.as_ref().filter(|_| is_wanted).map(|known| NodeFacts {
                capacity: Some(capacity),
                used: Some(used),
                available: Some(available),
                used_by_pool: Some(used),
                heard_ms: Some(now.saturating_sub(node.silent_ms)),
                duty: Some(duty),
                replicas: node.replicas.try_into().ok(),
                ..self.shared.signer.describe(known)
            }));
        }
        Ok(nodes)
    }

    /// In HDFS anyone may know the totals, and whether it is in safe mode.
    async fn report(&self) -> Result<ClusterReport> {
        Ok(Raw(self.shared.clients.own().await?).query(query::Body::Report(Empty {})).await?)
    }
}

fn duty(node: &NodeReport) -> i32 {
    let is_drained =
        node.drain.as_ref().is_some_and(|drain| drain.blocks == 0 && !drain.incomplete);
    match node.duty() {
        Duty::InService => 0,
        Duty::Decommission => 1 + i32::from(is_drained),
        Duty::Maintenance => 3 + i32::from(is_drained),
    }
}

/// The one that keeps every replica on a disk, under HDFS's name and number.
pub(crate) fn media_policy() -> MediaPolicy {
    MediaPolicy { id: 7, name: "HOT".into(), media: Media { kinds: vec![DISK] } }
}
