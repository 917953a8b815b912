//! What the clones of a client share with its sessions, readers and writers.

use keelfs_proto::Result;
use tokio::runtime::Handle;

use crate::config::Config;
use crate::datanodes::{DataNodePool, Hedging, ShortCircuitCache};
use crate::rpc::{LeaderRpc, NameNodeClient};
use crate::types::Defaults;

/// What the clones of a client share: its connections to the cluster's nodes, and the cluster's
/// settings.
pub(crate) struct ClusterContext {
    pub(crate) namenode: NameNodeClient<LeaderRpc>,
    pub(crate) nodes: DataNodePool,
    pub(crate) short_circuit: ShortCircuitCache,
    pub(crate) hedging: Hedging,
    /// The cluster's settings when the client connected.
    pub(crate) defaults: Defaults,
    /// Where background tasks run, also those that a `Drop` on a plain thread starts.
    pub(crate) runtime: Handle,
}

impl ClusterContext {
    pub(crate) async fn connect(config: Config) -> Result<ClusterContext> {
        config.validate()?;
        let transport = config.transport.clone();
        let namenode = NameNodeClient::new(LeaderRpc::new(config));
        let (defaults, runtime) = (namenode.defaults().await?, Handle::current());
        Ok(ClusterContext {
            namenode,
            nodes: DataNodePool::new(transport, defaults.io_timeout),
            short_circuit: ShortCircuitCache::new(runtime.clone()),
            hedging: Hedging::new(defaults.hedge_after),
            defaults,
            runtime,
        })
    }

    pub(crate) fn config(&self) -> &Config {
        self.namenode.channel().config()
    }
}
