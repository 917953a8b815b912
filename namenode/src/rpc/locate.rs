//! Telling a reader where a file's extents are, with a grant for each.

use std::collections::BTreeSet;

use keelfs_os::clock;
use keelfs_proto::limits::BLOCK_BYTES_MAX;
use keelfs_proto::wire::{Extent, Grant, Layout, Locate, LocatedExtent};
use keelfs_proto::{BlockId, Error, NodeId, Result};

use super::connection::Connection;

impl Connection {
    pub(super) async fn locate(&self, op: &Locate) -> Result<Layout> {
        let (reader, now) = (self.client_location().await, clock::now());
        let mut sealed = Vec::new();
        let mut layout = self.node.with_replicas(|state, manager| {
            let page = state.extent_page(&state.credentials(&self.caller), op)?;
            let mut named = BTreeSet::new();
            let mut locate = |extent: Extent| {
                let block = BlockId(extent.block);
                let [nodes, fallback_nodes] = manager.locate(state, block, reader, now)?;
                named.extend(nodes.iter().chain(&fallback_nodes).copied());
                let row = state.block(block);
                sealed.push(row.is_sealed());
                Ok::<_, Error>(LocatedExtent {
                    extent: Some(extent),
                    nodes,
                    fallback_nodes,
                    replication: row.replication,
                    ..LocatedExtent::default()
                })
            };
            let extents = page.extents.into_iter().map(&mut locate).collect::<Result<_>>()?;
            let tail = page.tail.map(locate).transpose()?;
            let nodes = named.into_iter().map(|id| manager.describe(NodeId(id))).collect();
            Ok::<_, Error>(Layout {
                status: Some(page.status),
                extents,
                end: page.end,
                tail,
                nodes,
            })
        })?;
        for (located, sealed) in layout.extents.iter_mut().chain(&mut layout.tail).zip(sealed) {
            let Extent { block, block_offset: start, length, .. } =
                located.extent.unwrap_or_default();
            // Only the tail, which is still being written, has no length. Its grant can cover the
            // rest of the block, because no other file has bytes there.
            let end = if length == 0 { BLOCK_BYTES_MAX } else { start + length };
            let grant = Grant { block, start, end, sealed, ..Grant::default() };
            located.grant = self.node.config.secret.sign_grant_for(&self.claims, grant);
        }
        Ok(layout)
    }
}
