//! The DataNode's side of a short-circuit read: deciding whether a local reader may have a
//! replica's open files. [`keelfs_net::data::ShortCircuitReplica`] is the reader's side, and its
//! module has the design.
//!
//! A file descriptor cannot be limited to a range, and cannot be taken back. So the files are
//! passed only if all of these hold:
//!
//! - The node's `local_reads` setting is on.
//! - The block is sealed and the replica is closed, so no bytes will be added to the files.
//! - The grant covers the data file from its first byte to its last. A pack holds the files of
//!   several users, and a replica may be longer than its block's sealed length.
//! - The grant is not for a copy between nodes, whose rate the node must be able to limit.

use keelfs_net::data::send_files;
use keelfs_proto::wire::{OpReply, ReplicaState, ShortCircuitRequest};
use keelfs_proto::{BlockId, Result};
use tracing::debug;

use crate::node::DataNode;
use crate::store::CachedReader;

/// Passes the replica's two files to the reader, and replies with their layout. A reply without a
/// layout declines, and the reader then reads through the data port.
pub(super) fn pass_files(node: &DataNode, request: &ShortCircuitRequest) -> Result<OpReply> {
    let grant = node.config.secret.verify_grant(&request.grant)?;
    let block = BlockId(grant.block);
    let is_closed = node.store.report(block).state() == ReplicaState::Closed;
    if !(node.config.local_reads && is_closed && grant.sealed) || grant.start > 0 || grant.paced {
        return Ok(OpReply::default());
    }
    // The files are opened for this reader alone. A passed descriptor shares its flags with ours,
    // so the reader could otherwise change them under a descriptor that the node still uses.
    let files = &mut CachedReader::default();
    let reader = node.store.reader(block, files)?;
    let is_passed = reader.data.size()? <= grant.end
        && send_files(request, reader.files())
            .inspect_err(|error| debug!(%block, %error, "cannot start a short-circuit read"))
            .is_ok();
    if is_passed {
        node.traffic.count_short_circuit_read(reader.readable.length);
    }
    let short_circuit = is_passed.then(|| reader.short_circuit_layout());
    Ok(OpReply { short_circuit, ..OpReply::default() })
}
