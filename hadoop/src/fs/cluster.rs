//! Operations on the cluster as a whole: its defaults, its totals, safe mode, and the reports of
//! `hdfs dfsadmin`.

use std::time::{SystemTime, UNIX_EPOCH};

use keelfs_client_core::{
    ClusterReport, DataNodeReport, Defaults, Duty, InodeId, NodeState, OpenFile, Space,
};
use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::text::printable;

use super::file_system::FileSystem;
use super::path::followed;
use crate::exception::{Result, throw};
use crate::schema::{
    BlockStats, CRC32C, FsServerDefaults, FsStats, HdfsDatanodeInfo, ListOpenFilesRequest,
    OpenFileEntry, OpenFileListing,
};

/// The sizes that clients are advised to use for their packets and their buffers.
const PACKET_BYTES: u32 = 256 * 1024;
const BUFFER_BYTES: u32 = 4096;

// HDFS's types of DataNode report.
const REPORT_ALL: u64 = 1;
const REPORT_LIVE: u64 = 2;
const REPORT_DEAD: u64 = 3;
const REPORT_DECOMMISSIONING: u64 = 4;
const REPORT_ENTERING_MAINTENANCE: u64 = 5;
const REPORT_IN_MAINTENANCE: u64 = 6;

// HDFS's admin states.
const NORMAL: i32 = 0;
const DECOMMISSION_IN_PROGRESS: i32 = 1;
const DECOMMISSIONED: i32 = 2;
const ENTERING_MAINTENANCE: i32 = 3;
const IN_MAINTENANCE: i32 = 4;

/// Which DataNodes a report is to list.
pub(crate) enum NodeFilter {
    /// The nodes in one state, as a `REPORT_` constant gives it.
    ReportType(u64),
    Slow,
}

pub(crate) enum SafeModeAction {
    Leave,
    Enter,
    Get,
}

impl FileSystem {
    pub(crate) async fn defaults(&self) -> Result<FsServerDefaults> {
        let Defaults { block_size, replication, trash_lifetime, .. } =
            self.namenode.defaults().await?;
        Ok(FsServerDefaults {
            block_size,
            replication,
            chunk_bytes: CHUNK_BYTES as u32,
            packet_bytes: PACKET_BYTES,
            buffer_bytes: BUFFER_BYTES,
            trash_minutes: trash_lifetime.unwrap_or_default().as_millis().div_ceil(60_000) as u64,
            crc: CRC32C,
        })
    }

    pub(crate) async fn fs_stats(&self) -> Result<FsStats> {
        let ClusterReport {
            space, under_replicated_blocks, missing_blocks, corrupt_blocks, ..
        } = self.report().await?;
        let Space { capacity, used, available, .. } = space;
        Ok(FsStats {
            capacity,
            used,
            available,
            under_replicated_blocks,
            corrupt_blocks,
            missing_blocks,
        })
    }

    pub(crate) async fn block_stats(&self) -> Result<BlockStats> {
        let FsStats { under_replicated_blocks, corrupt_blocks, missing_blocks, .. } =
            self.fs_stats().await?;
        Ok(BlockStats {
            under_replicated_blocks,
            corrupt_blocks,
            missing_blocks,
            ..BlockStats::default()
        })
    }

    /// One page of the files that are open for writing.
    pub(crate) async fn open_files(&self, op: ListOpenFilesRequest) -> Result<OpenFileListing> {
        const ALL: i32 = 1;
        let path = if op.path.is_empty() { "/" } else { &op.path };
        let after = (op.after > 0).then_some(InodeId(op.after as u64));
        let only_blocking_decommission = !op.kinds.is_empty() && !op.kinds.contains(&ALL);
        let page =
            self.namenode.list_open_files(followed(path)?, after, only_blocking_decommission).await;
        let (files, more) = page.map_err(|error| error.with_path(path))?;
        let describe = |OpenFile { inode, path, session, user }| OpenFileEntry {
            inode: inode.0,
            path: printable(String::from_utf8_lossy(&path).into_owned()),
            client_name: match session {
                None => "being recovered".into(),
                Some(session) => format!("{user}, session {session}"),
            },
            // Sessions do not record where their clients run.
            machine: "-".into(),
        };
        Ok(OpenFileListing { files: files.into_iter().map(describe).collect(), more })
    }

    /// Returns whether the cluster is read-only afterwards.
    pub(crate) async fn safe_mode(&self, action: SafeModeAction) -> Result<bool> {
        if !matches!(action, SafeModeAction::Get) {
            self.namenode.set_safe_mode(matches!(action, SafeModeAction::Enter)).await?;
        }
        Ok(self.report().await?.read_only.is_some())
    }

    pub(crate) async fn datanode_report(
        &self,
        filter: NodeFilter,
    ) -> Result<Vec<HdfsDatanodeInfo>> {
        let report = self.namenode.report().await?;
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let mut nodes = Vec::new();
        for node in &report.datanodes {
            let (is_dead, admin_state) = (node.state == NodeState::Dead, admin_state(node));
            let is_wanted = match filter {
                NodeFilter::ReportType(REPORT_ALL) => true,
                NodeFilter::ReportType(REPORT_LIVE) => !is_dead,
                NodeFilter::ReportType(REPORT_DEAD) => is_dead,
                NodeFilter::ReportType(REPORT_DECOMMISSIONING) => {
                    admin_state == DECOMMISSION_IN_PROGRESS
                }
                NodeFilter::ReportType(REPORT_ENTERING_MAINTENANCE) => {
                    admin_state == ENTERING_MAINTENANCE
                }
                NodeFilter::ReportType(REPORT_IN_MAINTENANCE) => admin_state == IN_MAINTENANCE,
                NodeFilter::ReportType(other) => {
                    throw!(HadoopIllegalArgument, "there is no report of type {other}")
                }
                NodeFilter::Slow => !is_dead && node.slow.is_some(),
            };
            let Space { capacity, used, available, .. } = node.space;
            nodes.extend(is_wanted.then(|| HdfsDatanodeInfo {
                capacity: Some(capacity),
                used: Some(used),
                available: Some(available),
                used_by_pool: Some(used),
                last_update_ms: Some(now.saturating_sub(node.silent_for.as_millis() as u64)),
                admin_state: Some(admin_state),
                replicas: node.replicas.try_into().ok(),
                ..self.context.signer.describe(&node.into())
            }));
        }
        Ok(nodes)
    }

    /// The cluster's report, fetched in the cluster's own name. KeelFS shows it only to
    /// administrators, but in HDFS anyone may know the totals and whether safe mode is on.
    async fn report(&self) -> Result<ClusterReport> {
        Ok(self.context.clients.for_cluster().await?.core().namenode().report().await?)
    }
}

fn admin_state(node: &DataNodeReport) -> i32 {
    match node.duty {
        Duty::Decommission if node.is_safe_to_stop() => DECOMMISSIONED,
        Duty::Decommission => DECOMMISSION_IN_PROGRESS,
        Duty::Maintenance(_) if node.is_safe_to_stop() => IN_MAINTENANCE,
        Duty::Maintenance(_) => ENTERING_MAINTENANCE,
        _ => NORMAL,
    }
}
