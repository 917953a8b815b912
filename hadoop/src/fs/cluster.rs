//! Questions about the whole cluster.

use std::time::{SystemTime, UNIX_EPOCH};

use keelfs_client_core::{
    ClusterReport, DataNodeReport, Defaults, Duty, InodeId, NodeState, OpenFile, Space,
};
use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::text::printable;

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
        let Defaults { block_size, replication, trash_lifetime, .. } =
            self.namenode.defaults().await?;
        Ok(ClusterDefaults {
            block_size,
            replication,
            chunk_bytes: CHUNK_BYTES as u32,
            packet_bytes: PACKET_BYTES,
            buffer_bytes: BUFFER_BYTES,
            trash_minutes: trash_lifetime.unwrap_or_default().as_millis().div_ceil(60_000) as u64,
            crc: CRC32C,
        })
    }

    pub(crate) async fn cluster_totals(&self) -> Result<ClusterTotals> {
        let ClusterReport {
            space,
            under_replicated_blocks: short_blocks,
            missing_blocks,
            corrupt_blocks,
            ..
        } = self.report().await?;
        let Space { capacity, used, available, .. } = space;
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
        let after = (op.after > 0).then_some(InodeId(op.after as u64));
        let holding_up_drains = !op.kinds.is_empty() && !op.kinds.contains(&ALL);
        let page = self.namenode.list_open_files(followed(path)?, after, holding_up_drains).await;
        let (files, more) = page.map_err(|error| error.at(path))?;
        let describe = |OpenFile { inode, path, session, user }| OpenFileFacts {
            inode: inode.0,
            path: printable(String::from_utf8_lossy(&path).into_owned()),
            writer: match session {
                None => "being recovered".into(),
                Some(session) => format!("{user}, session {session}"),
            },
            // Sessions do not record where their clients run.
            machine: "-".into(),
        };
        Ok(OpenFilePage { files: files.into_iter().map(describe).collect(), more })
    }

    /// Returns whether the cluster is read-only afterwards.
    pub(crate) async fn safe_mode(&self, order: SafeMode) -> Result<bool> {
        if !matches!(order, SafeMode::Get) {
            self.namenode.set_safe_mode(matches!(order, SafeMode::Enter)).await?;
        }
        Ok(self.report().await?.read_only.is_some())
    }

    pub(crate) async fn nodes(&self, selection: Selection) -> Result<Vec<NodeFacts>> {
        let report = self.namenode.report().await?;
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let mut nodes = Vec::new();
        for node in &report.datanodes {
            let (is_dead, admin_state) = (node.state == NodeState::Dead, admin_state(node));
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
                Selection::Slow => !is_dead && node.slow.is_some(),
            };
            let Space { capacity, used, available, .. } = node.space;
            nodes.extend(is_wanted.then(|| NodeFacts {
                capacity: Some(capacity),
                used: Some(used),
                available: Some(available),
                used_by_pool: Some(used),
                heard_ms: Some(now.saturating_sub(node.silent_for.as_millis() as u64)),
                admin_state: Some(admin_state),
                replicas: node.replicas.try_into().ok(),
                ..self.shared.signer.describe(&node.into())
            }));
        }
        Ok(nodes)
    }

    /// In HDFS anyone may know the totals, and whether it is in safe mode.
    async fn report(&self) -> Result<ClusterReport> {
        Ok(self.shared.clients.own().await?.core().namenode().report().await?)
    }
}

fn admin_state(node: &DataNodeReport) -> i32 {
    match node.duty {
        Duty::Decommission => 1 + i32::from(node.is_safe_to_stop()),
        Duty::Maintenance(_) => 3 + i32::from(node.is_safe_to_stop()),
        _ => 0,
    }
}
