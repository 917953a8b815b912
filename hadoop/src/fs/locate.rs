//! `getBlockLocations`: a file's [virtual blocks](crate::virtual_block), with their nodes and block
//! tokens.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use keelfs_client_core::{DataNodeInfo, InodeStatus, Layout, NodeId, Target};
use tokio::task::coop::consume_budget;

use super::file_system::FileSystem;
use super::path::followed;
use crate::block_token::Access;
use crate::exception::{Result, throw};
use crate::schema::{
    DISK, ExtendedBlock, HadoopToken, HdfsDatanodeInfo, LocatedBlock, LocatedBlocks,
};
use crate::virtual_block::{LocatedVirtualBlock, VirtualLayout};

/// A call for more blocks than this fails. A shortened answer would be worse: some clients ask for
/// a whole file at once, and would silently skip whatever was left out.
const BLOCKS_MAX: u64 = 100_000;

impl FileSystem {
    pub(crate) async fn block_locations(
        &self,
        path: &str,
        offset: u64,
        length: u64,
    ) -> Result<LocatedBlocks> {
        let map = self.locate_range(followed(path)?, offset..offset.saturating_add(length)).await;
        map.map(|(_, blocks)| blocks).map_err(|error| error.with_path(path))
    }

    /// The blocks that hold some of `range`, and the status of the version that they belong to.
    pub(super) async fn locate_range(
        &self,
        target: Target,
        range: Range<u64>,
    ) -> Result<(InodeStatus, LocatedBlocks)> {
        let mut page = self.layout(target, range.clone()).await?;
        let (virtual_layout, tail) = (VirtualLayout::of(&page), page.tail.take());
        let status = page.status.clone();
        let mut cover = virtual_layout.cover(range.clone());
        if virtual_layout.count(&cover) > BLOCKS_MAX {
            throw!(Io, "one call locates at most {BLOCKS_MAX} blocks; ask for a part of the file");
        }
        let (mut nodes, mut virtual_blocks) = (BTreeMap::new(), Vec::<LocatedVirtualBlock>::new());
        loop {
            nodes.extend(
                page.nodes.iter().map(|node| (node.id, self.context.signer.describe(node))),
            );
            virtual_blocks.extend(virtual_layout.locate(cover.clone(), &page));
            cover.start = virtual_blocks
                .last()
                .map_or(cover.end, |last| last.virtual_block.offset + last.virtual_block.length);
            if cover.is_empty() {
                break;
            }
            page = self.layout(Target::inode(status.inode), cover.clone()).await?;
        }
        let mut for_holes = Vec::new();
        if virtual_blocks.iter().any(|located| located.nodes.is_none()) {
            let any = self.suggest(status.replication, Vec::new(), false).await?;
            for_holes.extend(any.iter().map(|node| self.context.signer.describe(node)));
        }
        let describe = |LocatedVirtualBlock { virtual_block, nodes: ids }: LocatedVirtualBlock| {
            let known =
                |ids: Vec<NodeId>| ids.iter().filter_map(|id| nodes.get(id).cloned()).collect();
            let token = self.context.signer.token(&self.user, Access::Read(virtual_block));
            located_block(
                virtual_layout.to_hadoop(&virtual_block),
                virtual_block.offset,
                ids.map_or_else(|| for_holes.clone(), known),
                token,
            )
        };
        let mut blocks = Vec::with_capacity(virtual_blocks.len());
        for located in virtual_blocks {
            // Signing the tokens of a huge sparse file takes long enough to hold up other tasks.
            consume_budget().await;
            blocks.push(describe(located));
        }
        let open = tail.as_ref().map(|tail| describe(virtual_layout.locate_open_block(tail)));
        blocks.extend(
            open.clone().filter(|open| open.block.length > 0 && range.end > virtual_layout.end),
        );
        // Clients need the file's last block only while it is open. A closed last block is named if
        // the range happens to include it.
        let ends_file = |last: &&LocatedBlock| last.offset + last.block.length == status.length;
        let last = open.or_else(|| blocks.last().filter(ends_file).cloned());
        let map = LocatedBlocks {
            length: virtual_layout.end,
            blocks,
            under_construction: status.is_leased(),
            last,
            is_last_block_complete: tail.is_none(),
        };
        Ok((status, map))
    }

    async fn layout(&self, target: Target, Range { start, end }: Range<u64>) -> Result<Layout> {
        self.namenode.locate(target, start, Some(end)).await
    }

    /// The nodes that have the file's byte at `offset`, the best first, and a grant to read it
    /// there.
    pub(crate) async fn holders(
        &self,
        path: &str,
        offset: u64,
    ) -> Result<(Vec<DataNodeInfo>, Bytes)> {
        let layout = self.layout(followed(path)?, offset..offset.saturating_add(1)).await;
        let Layout { status, extents, tail, nodes, .. } =
            layout.map_err(|error| error.with_path(path))?;
        let length = status.length;
        if offset > length && tail.is_none() {
            throw!(Io, "the offset {offset} is past the file's end, which is at {length}");
        }
        let first = extents.into_iter().next().unwrap_or_default();
        let holders = first.nodes.iter().filter_map(|id| nodes.iter().find(|node| node.id == *id));
        Ok((holders.cloned().collect(), first.grant))
    }
}

/// A block with its locations, each of which is reported as an uncached replica on a disk.
pub(super) fn located_block(
    block: ExtendedBlock,
    offset: u64,
    nodes: Vec<HdfsDatanodeInfo>,
    token: HadoopToken,
) -> LocatedBlock {
    LocatedBlock {
        block,
        offset,
        token,
        corrupt: false,
        cached: vec![false; nodes.len()],
        storage_types: vec![DISK; nodes.len()],
        storage_ids: nodes.iter().map(|node| node.name.uuid.clone()).collect(),
        nodes,
    }
}
