//! What an edit means outside the state: for replicas, and for DataNodes.

use keelfs_proto::{BlockId, NodeId};

/// Something that an edit means for replicas or nodes.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// The block has its final length, and these nodes of its pipeline have synced that much.
    Sealed {
        block: BlockId,
        holders: Vec<NodeId>,
    },
    /// Nothing needs the block any more, so its replicas may be deleted.
    Dropped(BlockId),
    /// The block has a new replication.
    Retargeted(BlockId),
    /// A clone or a concat has given bytes of the block to another file.
    Shared(BlockId),
    NodeChanged(NodeId),
    /// Blocks that the log did not know now count as deleted.
    UnknownBlocksDiscarded,
}

/// The edit that is being applied, or between two edits the last one.
#[derive(Clone, Default)]
pub(crate) struct CurrentEdit {
    /// Edits are numbered from 1.
    pub(crate) number: u64,
    /// The effects that the NameNode has not taken yet.
    pub(crate) effects: Vec<Effect>,
}
