//! The leader's plans for compaction, and the moves that complete them.

use keelfs_proto::{BlockId, InodeId};

use super::{DataNodeInfo, Extent, LocatedExtent};

/// Ranges of old blocks that a compactor is to copy into a new block.
#[derive(Clone, Debug, Default)]
pub struct Rewrite {
    /// The replication of the new block.
    pub replication: u32,
    /// The ranges, in the order in which they go into the new block.
    pub pieces: Vec<RewritePiece>,
    /// The references of the first piece, then those of the second, and so on.
    pub references: Vec<PieceReference>,
    /// The blocks of the pieces, whole. A block that cannot be read now is left out.
    pub blocks: Vec<LocatedExtent>,
    /// The nodes that `blocks` name.
    pub nodes: Vec<DataNodeInfo>,
}

/// A range of a block that is copied once, however many files refer to it.
#[derive(Clone, Copy, Debug)]
pub struct RewritePiece {
    /// The old block.
    pub block: BlockId,
    /// Where the range starts in that block.
    pub block_offset: u64,
    /// The length of the range.
    pub length: u64,
    /// The range adjoins the last piece in a file, so no padding goes between the two.
    pub continues: bool,
    /// How many of [`Rewrite::references`] are this piece's.
    pub references: u32,
}

/// An extent of a file that lies within a [`RewritePiece`].
#[derive(Clone, Copy, Debug)]
pub struct PieceReference {
    /// The file.
    pub owner: ExtentOwner,
    /// Where the extent starts in the file.
    pub offset: u64,
    /// The length of the extent.
    pub length: u64,
    /// Where the extent starts in the old block.
    pub block_offset: u64,
}

/// A file as it is now, or an old version of it that snapshots hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExtentOwner {
    /// The file.
    pub inode: InodeId,
    /// The number of the old version.
    pub version: Option<u64>,
}

/// Points a range of a file at a new copy of the same bytes.
#[derive(Clone, Copy, Debug)]
pub struct ExtentMove {
    /// The range, and the old block. Only the parts that still map like this are moved.
    pub from: Extent,
    /// The block that holds the copy.
    pub block: BlockId,
    /// Where the copy starts in that block.
    pub block_offset: u64,
}
