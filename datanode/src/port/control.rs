//! The operations that carry no block data: closing a replica, asking about one, and key rotation.

use keelfs_net::transport::Peer;
use keelfs_net::{audit, grpc};
use keelfs_proto::wire::{BlockRange, KeyRequest, OpReply, key_order};
use keelfs_proto::{BlockId, Result, fail};

use crate::node::DataNode;

/// Takes one step of a key rotation, for an administrator.
pub(super) fn change_keys(
    node: &DataNode,
    KeyRequest { token, order }: &KeyRequest,
    peer: Peer,
) -> Result<OpReply> {
    let secret = &node.config.secret;
    let who = grpc::authenticate_token(secret, peer, "keys", Some(token))?;
    let keys = who.require_admin().and_then(|()| secret.apply_key_order(order));
    if keys.is_err() || !matches!(order.body, Some(key_order::Body::Show(_))) {
        audit::record(&who, "keys", format_args!("step={order}"), keys.as_ref().err());
    }
    Ok(OpReply { keys: Some(keys?), ..OpReply::default() })
}

/// The block of a request whose grant must be one for writing.
fn written_block(node: &DataNode, request: &BlockRange) -> Result<BlockId> {
    let grant = node.config.secret.verify_grant(&request.grant)?;
    if grant.pipeline.is_empty() {
        fail!(PermissionDenied, "the grant for block {} is for reading", grant.block);
    }
    Ok(BlockId(grant.block))
}

/// Closes a replica for a client whose pipeline has broken, and replies with its synced length.
pub(super) fn finish(node: &DataNode, request: &BlockRange) -> Result<OpReply> {
    let replica = node.store.finish(written_block(node, request)?)?;
    Ok(OpReply { length: Some(replica.synced), ..OpReply::default() })
}

/// Replies with how much of a replica readers may see, which for an open block only its DataNodes
/// know.
pub(super) fn visible(node: &DataNode, request: &BlockRange) -> Result<OpReply> {
    let grant = node.config.secret.verify_grant(&request.grant)?;
    let replica = node.store.get(BlockId(grant.block))?;
    let (length, interrupted) = (Some(replica.visible), Some(replica.is_interrupted()));
    Ok(OpReply { length, interrupted, synced: Some(replica.synced), ..OpReply::default() })
}

/// Replies with the reason for which this node recently refused the block's writer, if it did.
pub(super) fn refusal(node: &DataNode, request: &BlockRange) -> Result<OpReply> {
    Ok(OpReply { refusal: node.refusals.of(written_block(node, request)?), ..OpReply::default() })
}
