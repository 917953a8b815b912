//! The change by which a session puts synced bytes into a file, and gives up what it holds.

use keelfs_proto::{BlockId, InodeId, NodeId};

use super::{AttributeChanges, Extent, NewFileName, OpenMode};

/// A commit is made wholly or not at all. Every byte that it names must be synced on the DataNodes.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// The change to a file, if there is one.
    pub file: Option<FileCommit>,
    /// Open blocks that get their final length.
    pub seals: Vec<Seal>,
    /// Sealed blocks that the session will not name again.
    pub releases: Vec<BlockId>,
    /// Other files that the session closes, each with the mode in which it was open.
    pub closes: Vec<(InodeId, OpenMode)>,
}

/// The part of a [`Commit`] that concerns one open file.
#[derive(Clone, Debug)]
pub struct FileCommit {
    /// The file.
    pub inode: InodeId,
    /// How the session holds the file.
    pub open_mode: OpenMode,
    /// The new bytes. Where extents overlap, the later wins.
    pub extents: Vec<Extent>,
    /// The offsets of the extents count from the file's end.
    pub append: bool,
    /// Attributes that are set after the extents are in.
    pub attributes: Option<AttributeChanges>,
    /// The name that a file which was made without one takes.
    pub publish: Option<NewFileName>,
    /// Whether the session closes the file.
    pub close: bool,
}

impl FileCommit {
    /// A commit that leaves the file open and unchanged.
    pub fn new(inode: InodeId, open_mode: OpenMode) -> FileCommit {
        let (extents, append, attributes, publish, close) = Default::default();
        FileCommit { inode, open_mode, extents, append, attributes, publish, close }
    }
}

impl From<FileCommit> for Commit {
    fn from(file: FileCommit) -> Commit {
        Commit { file: Some(file), ..Commit::default() }
    }
}

/// Ends an open block. Only sealed blocks are repaired, moved or deleted.
#[derive(Clone, Debug)]
pub struct Seal {
    /// The block.
    pub block: BlockId,
    /// The block's final length.
    pub length: u64,
    /// The nodes that have synced `length` bytes.
    pub holders: Vec<NodeId>,
}
