//! Where a file's blocks are.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use keelfs_client_core::{DataNodeInfo, InodeStatus, Layout, NodeId, Target};
use keelfs_proto::limits::REPLICATION_MAX;
use tokio::task::coop::consume_budget;

use super::{Fs, followed};
use crate::blocks::{Grid, Placed};
use crate::exception::{Result, throw};
use crate::schema::{Block, BlockMap, NodeFacts, PlacedBlock, Token, ticket};

/// Some clients ask for a whole file at once, and would skip whatever a reply left out.
const BLOCKS_MAX: u64 = 100_000;
/// Hadoop's number for a disk, among the kinds of storage.
pub(super) const DISK: i32 = 1;

impl Fs {
    pub(crate) async fn blocks(&self, path: &str, offset: u64, length: u64) -> Result<BlockMap> {
        let map = self.map(followed(path)?, offset..offset.saturating_add(length)).await;
        map.map(|(_, blocks)| blocks).map_err(|error| error.at(path))
    }

    /// The blocks that hold some of `range`, and the status that goes with them.
    pub(super) async fn map(
        &self,
        target: Target,
        range: Range<u64>,
    ) -> Result<(InodeStatus, BlockMap)> {
        let mut page = self.layout(target, range.clone()).await?;
        let (grid, tail) = (Grid::of(&page), page.tail.take());
        let status = page.status.clone();
        let mut cover = grid.cover(range.clone());
        if grid.count(&cover) > BLOCKS_MAX {
            throw!(Io, "one call locates at most {BLOCKS_MAX} blocks; ask for a part of the file");
        }
        let (mut nodes, mut placed) = (BTreeMap::new(), Vec::<Placed>::new());
        loop {
            nodes
                .extend(page.nodes.iter().map(|node| (node.id, self.shared.signer.describe(node))));
            placed.extend(grid.place(cover.clone(), &page));
            cover.start =
                placed.last().map_or(cover.end, |last| last.window.offset + last.window.length);
            if cover.is_empty() {
                break;
            }
            page = self.layout(Target::inode(status.inode), cover.clone()).await?;
        }
        let mut for_holes = Vec::new();
        if placed.iter().any(|placed| placed.nodes.is_none()) {
            let any = self.suggest(status.replication, Vec::new(), false).await?;
            for_holes.extend(any.iter().map(|node| self.shared.signer.describe(node)));
        }
        let describe = |Placed { window, nodes: ids }: Placed| {
            let known =
                |ids: Vec<NodeId>| ids.iter().filter_map(|id| nodes.get(id).cloned()).collect();
            let token = self.shared.signer.token(&self.user, ticket::Body::Read(window));
            place(
                grid.name(&window),
                window.offset,
                ids.map_or_else(|| for_holes.clone(), known),
                token,
            )
        };
        let mut blocks = Vec::with_capacity(placed.len());
        for one in placed {
            // Signing the tokens of a huge sparse file takes long enough to hold up other tasks.
            consume_budget().await;
            blocks.push(describe(one));
        }
        let open = tail.as_ref().map(|tail| describe(grid.place_tail(tail)));
        blocks.extend(open.clone().filter(|open| open.block.length > 0 && range.end > grid.end));
        // Clients need the last block only while it is open.
        let ends_file = |last: &&PlacedBlock| last.offset + last.block.length == status.length;
        let last = open.or_else(|| blocks.last().filter(ends_file).cloned());
        let map = BlockMap {
            length: grid.end,
            blocks,
            being_written: status.is_leased(),
            last,
            last_is_closed: tail.is_none(),
        };
        Ok((status, map))
    }

    async fn layout(&self, target: Target, Range { start, end }: Range<u64>) -> Result<Layout> {
        self.namenode.locate(target, start, Some(end)).await
    }

    /// Live nodes, the best first.
    pub(crate) async fn suggest(
        &self,
        count: u32,
        excluded: Vec<NodeId>,
        for_writing: bool,
    ) -> Result<Vec<DataNodeInfo>> {
        self.namenode.suggest_nodes(count.min(REPLICATION_MAX), excluded, for_writing).await
    }

    /// The nodes that have a file's bytes at `offset`, the best first, and the grant to read there.
    pub(crate) async fn holders(
        &self,
        path: &str,
        offset: u64,
    ) -> Result<(Vec<DataNodeInfo>, Bytes)> {
        let layout = self.layout(followed(path)?, offset..offset.saturating_add(1)).await;
        let Layout { status, extents, tail, nodes, .. } = layout.map_err(|error| error.at(path))?;
        let length = status.length;
        if offset > length && tail.is_none() {
            throw!(Io, "the offset {offset} is past the file's end, which is at {length}");
        }
        let first = extents.into_iter().next().unwrap_or_default();
        let holders = first.nodes.iter().filter_map(|id| nodes.iter().find(|node| node.id == *id));
        Ok((holders.cloned().collect(), first.grant))
    }
}

pub(super) fn place(block: Block, offset: u64, nodes: Vec<NodeFacts>, token: Token) -> PlacedBlock {
    PlacedBlock {
        block,
        offset,
        token,
        corrupt: false,
        cached: vec![false; nodes.len()],
        media: vec![DISK; nodes.len()],
        volumes: nodes.iter().map(|node| node.name.uuid.clone()).collect(),
        nodes,
    }
}
