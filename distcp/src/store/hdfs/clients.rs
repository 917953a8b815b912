//! The clients through which a copy reaches one HDFS cluster.

use hdfs_native::Client;

use super::datanodes::DataNodes;
use super::ipc::NameNodes;

/// The store of one HDFS cluster.
pub(crate) struct Hdfs {
    pub(super) client: Client,
    pub(super) namenodes: NameNodes,
    pub(super) datanodes: DataNodes,
    pub(super) umask: u32,
    /// The replication and block size of new files, as in Hadoop's client. Without them, the
    /// NameNode's defaults apply.
    pub(super) replication: Option<u32>,
    pub(super) block_size: Option<u64>,
}
