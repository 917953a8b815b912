//! The state that all of a node's Hadoop connections share.

use keelfs_net::token::Secret;
use keelfs_net::transport::Transport;
use tokio::runtime::Handle;

use crate::block_token::Signer;
use crate::client_cache::ClientCache;
use crate::config::{Config, Logins};
use crate::limits::ResourceLimits;

/// What all of one node's Hadoop connections share. It holds only settings, caches and limits, so
/// nothing is lost when the node restarts.
pub(crate) struct NodeContext {
    pub(crate) logins: Logins,
    pub(crate) secret: Secret,
    /// For connections to DataNodes.
    pub(crate) transport: Transport,
    pub(crate) signer: Signer,
    pub(crate) clients: ClientCache,
    pub(crate) limits: ResourceLimits,
    /// Runs connections' tasks, and lets a data operation's thread wait for a future.
    pub(crate) runtime: Handle,
}

impl NodeContext {
    pub(crate) fn new(Config { cluster, secret, logins }: Config) -> NodeContext {
        NodeContext {
            logins,
            transport: keelfs_client_core::config::transport(&cluster).clone(),
            signer: Signer::new(&secret),
            clients: ClientCache::new(cluster, secret.clone()),
            secret,
            limits: ResourceLimits::default(),
            runtime: Handle::current(),
        }
    }
}
