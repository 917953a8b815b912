//! Questions about the whole cluster.

use std::time::{SystemTime, UNIX_EPOCH};

use keelfs_client::internal::Raw;
use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::text::printable;
use keelfs_proto::wire::{
    self, AdminState, ClusterReport, Command, Defaults, Empty, ListOpenFiles, NodeReport,
    NodeState, OpenFile, OpenFiles, Space, command, query,
};

use super::{Fs, followed};
use crate::exception::{Result, throw};
use crate::schema::{
    AskOpenFiles, BlockTotals, ClusterDefaults, ClusterTotals, NodeFacts, OpenFileFacts,
    OpenFilePage,
};

/// Hadoop's number for our checksum.
pub(crate) const CRC32C: i32 = 2;
const PACKET_BYTES: u32 = 256 * 1024;
const BUFFER_BYTES: u32 = 4096;

/// Which DataNodes a report is to list.
pub(crate) enum Selection {
    /// Hadoop's number for one by state.
    Numbered(u64),
    Slow,
}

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

    pub(crate) async fn block_totals(&self) -> Result<BlockTotals> {
        let ClusterTotals { short_blocks, corrupt_blocks, missing_blocks, .. } =
            self.cluster_totals().await?;
        Ok(BlockTotals { short_blocks, corrupt_blocks, missing_blocks, ..BlockTotals::default() })
    }

    pub(crate) async fn open_files(&self, op: AskOpenFiles) -> Result<OpenFilePage> {
        const ALL: i32 = 1;
        let path = if op.path.is_empty() { "/" } else { &op.path };
        let list = ListOpenFiles {
            target: Some(followed(path)?),
            after: op.after.max(0) as u64,
            holding_up_drains: !op.kinds.is_empty() && !op.kinds.contains(&ALL),
        };
        let page = self.query(query::Body::ListOpenFiles(list)).await;
        let OpenFiles { files, more } = page.map_err(|error| error.at(path))?;
        let describe = |OpenFile { inode, path, session, user }| OpenFileFacts {
            inode,
            path: printable(String::from_utf8_lossy(&path).into_owned()),
            writer: match session {
                0 => "being recovered".into(),
                _ => format!("{user}, session {session}"),
            },
            // Sessions do not record where their clients run.
            machine: "-".into(),
        };
        Ok(OpenFilePage { files: files.into_iter().map(describe).collect(), more })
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

    pub(crate) async fn nodes(&self, selection: Selection) -> Result<Vec<NodeFacts>> {
        let report: ClusterReport = self.query(query::Body::Report(Empty {})).await?;
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let mut nodes = Vec::new();
        for node in &report.nodes {
            let (is_dead, admin_state) = (node.state() == NodeState::Dead, admin_state(node));
            let is_wanted = match selection {
                Selection::Numbered(1) => true,
                Selection::Numbered(2) => !is_dead,
                Selection::Numbered(3) => is_dead,
                Selection::Numbered(4) => admin_state == 1,
                Selection::Numbered(5) => admin_state == 3,
                Selection::Numbered(6) => admin_state == 4,
                Selection::Numbered(other) => {
                    throw!(BadArgument, "there is no report of type {other}")
                }
                Selection::Slow => !is_dead && !node.slow.is_empty(),
            };
            let Space { capacity, used, available } = node.space.unwrap_or_default();
            nodes.extend(node.node.as_ref().filter(|_| is_wanted).map(|known| NodeFacts {
                capacity: Some(capacity),
                used: Some(used),
                available: Some(available),
                used_by_pool: Some(used),
                heard_ms: Some(now.saturating_sub(node.silent_ms)),
                admin_state: Some(admin_state),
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

fn admin_state(node: &NodeReport) -> i32 {
    let is_drained =
        node.drain.as_ref().is_some_and(|drain| drain.blocks == 0 && !drain.incomplete);
    match node.admin_state() {
        AdminState::InService => 0,
        AdminState::Decommission => 1 + i32::from(is_drained),
        AdminState::Maintenance => 3 + i32::from(is_drained),
    }
}
