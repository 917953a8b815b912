//! Giving one node a step of a rotation of the cluster's keys.
//!
//! Keys go straight to each node, and no node can ask for one. So they are in no log or backup.

use keelfs_net::data::{Connection, Op};
use keelfs_proto::Result;
use keelfs_proto::wire::{KeyOrder, KeyRequest, KeyRing, query};

use super::Admin;

/// Returns the keys that the NameNode at `address` has afterwards.
pub async fn order_namenode_keys(admin: &Admin, address: &str, order: KeyOrder) -> Result<KeyRing> {
    admin.namenode_at(address).control(query::Control::Keys(order)).await
}

/// The same for a DataNode.
pub async fn order_datanode_keys(admin: &Admin, address: &str, order: KeyOrder) -> Result<KeyRing> {
    let config = admin.config();
    let mut connection = Connection::open(&config.transport, address, config.timeout).await?;
    let reply =
        connection.call(Op::Keys, &KeyRequest { token: config.fresh_token(), order }).await?;
    Ok(reply.keys.unwrap_or_default())
}
