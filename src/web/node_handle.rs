//! The node, of either role, that the HTTP server reports on.

use keelfs_scheduler::Scheduler;

#[derive(Clone)]
pub(crate) enum NodeHandle {
    NameNode(keelfs_namenode::NameNodeHandle, Scheduler),
    DataNode(keelfs_datanode::DataNodeHandle),
}

impl NodeHandle {
    pub(super) async fn why_not_ready(&self) -> Option<&'static str> {
        match self {
            NodeHandle::NameNode(handle, _) => handle.why_not_ready().await,
            NodeHandle::DataNode(handle) => handle.why_not_ready(),
        }
    }
}
