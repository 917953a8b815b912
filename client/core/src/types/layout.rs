//! Where a file's bytes are, and where a writer's next bytes go.

use bytes::Bytes;
use keelfs_proto::{BlockId, InodeId, NodeId, SessionId};

use super::{DataNodeInfo, InodeStatus, Target};

/// A range of a file that is a range of one block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// Where the range starts in the file.
    pub offset: u64,
    /// The length of the range.
    pub length: u64,
    /// The block that holds the bytes.
    pub block: BlockId,
    /// Where the range starts in the block.
    pub block_offset: u64,
}

/// An extent, and the way to read it.
#[derive(Clone, Debug, Default)]
pub struct LocatedExtent {
    /// The range of the file, and of its block.
    pub extent: Extent,
    /// The grant, signed by the NameNode, that DataNodes require for reading the range.
    pub grant: Bytes,
    /// The nodes with a good replica, nearest first.
    pub nodes: Vec<NodeId>,
    /// Nodes with a damaged replica, or that count as dead: worth a try when the others fail.
    pub fallback_nodes: Vec<NodeId>,
    /// How many replicas the block should have.
    pub replication: u32,
}

/// One page of a file's extents. Whatever they leave out between the offset that was asked for and
/// `end` is a hole.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The file, at the same instant as the extents.
    pub status: InodeStatus,
    /// The extents, in order.
    pub extents: Vec<LocatedExtent>,
    /// The offset at which the page ends.
    pub end: u64,
    /// The uncommitted part of the block that a streaming writer has open. Its length is 0, since
    /// only the DataNodes know how much was flushed.
    pub tail: Option<LocatedExtent>,
    /// The nodes that the extents name.
    pub nodes: Vec<DataNodeInfo>,
}

/// A request for a new block.
#[derive(Clone, Debug, Default)]
pub struct Allocate {
    /// The leased file that the block continues. Without one, the block is a pack.
    pub file: Option<InodeId>,
    /// How many replicas are wanted. `None` leaves that to the NameNode.
    pub replication: Option<u32>,
    /// Nodes to leave out, unless there are no others.
    pub excluded: Vec<NodeId>,
    /// Nodes to put first where possible, each as `host:port`.
    pub favoured: Vec<String>,
    /// How far from the writer the replicas should be, where possible.
    pub distance_min: WriterDistance,
}

/// The least distance between a writer and the replicas of its block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum WriterDistance {
    /// The writer's own machine may have a replica.
    #[default]
    Any,
    /// The writer's machine is passed over.
    OtherHost,
    /// The writer's whole rack is passed over.
    OtherRack,
}

/// An open block, and the nodes that it is written to.
#[derive(Clone, Debug)]
pub struct Allocation {
    /// The block.
    pub block: BlockId,
    /// The block's generation, by which DataNodes fence a writer that has lost the block.
    pub generation: u64,
    /// The nodes, in the order in which the bytes pass through them.
    pub pipeline: Vec<DataNodeInfo>,
    /// The grant, signed by the NameNode, that DataNodes require for writing the block.
    pub grant: Bytes,
    /// The block's replication. A writer whose pipeline is shorter watches for more nodes.
    pub replication: u32,
}

/// How a writer names the file whose [`StreamState`] it wants.
#[derive(Clone, Debug)]
pub enum StreamOf {
    /// The file itself.
    File(Target),
    /// The open block that continues the file.
    Block(BlockId),
}

/// The state of a file that is being written. It is for Hadoop's writers, whose calls do not carry
/// all that a commit needs.
#[derive(Clone, Debug)]
pub struct StreamState {
    /// The file.
    pub status: InodeStatus,
    /// The session that asked, if it holds the file's lease.
    pub lease_holder: Option<SessionId>,
    /// The block that the session has open for the file, without a grant.
    pub open: Option<Allocation>,
    /// How many bytes of the open block are committed.
    pub committed: u64,
    /// The extent that ends the file.
    pub last: Option<Extent>,
}

/// A named file that is open for writing.
#[derive(Clone, Debug)]
pub struct OpenFile {
    /// The file.
    pub inode: InodeId,
    /// One of its paths.
    pub path: Bytes,
    /// The session of one of its writers, or `None` during lease recovery.
    pub session: Option<SessionId>,
    /// That session's user.
    pub user: String,
}
