//! A block's row, and the stages of its life.

use keelfs_proto::{InodeId, NodeId, SessionId};

use crate::optional::non_zero;
use crate::schema::{Block, OpenBlock};

/// Where a block is in its life. It starts `Open`, and ends `Settled`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockState {
    /// The session is writing the block.
    Open(SessionId),
    /// The writer has gone, and lease recovery has yet to find the block's length.
    Recovering,
    /// The length is final, but the session may still commit extents of the block.
    Sealed(SessionId),
    /// The length is final, and no session holds the block.
    Settled,
}

impl Block {
    pub fn state(&self) -> BlockState {
        match (self.open, self.session()) {
            (true, Some(session)) => BlockState::Open(session),
            (true, None) => BlockState::Recovering,
            (false, Some(session)) => BlockState::Sealed(session),
            (false, None) => BlockState::Settled,
        }
    }

    /// The session that may still commit extents of the block.
    pub fn session(&self) -> Option<SessionId> {
        non_zero(self.session).map(SessionId)
    }

    /// Whether the block's length is final.
    pub fn is_sealed(&self) -> bool {
        !self.open
    }

    /// Whether a writer, a file or a backup still needs the block.
    pub fn is_needed(&self) -> bool {
        self.state() != BlockState::Settled || self.refcount > 0 || self.kept_until != 0
    }
}

impl OpenBlock {
    /// The file that the block continues. A pack, which may serve many files, has none.
    pub fn stream_of(&self) -> Option<InodeId> {
        non_zero(self.inode).map(InodeId)
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.pipeline.iter().copied().map(NodeId)
    }

    pub fn is_on(&self, node: NodeId) -> bool {
        self.pipeline.contains(&node.0)
    }
}

/// Why bytes leave a file, which decides how soon a block that nothing uses is dropped.
#[derive(Clone, Copy)]
pub(crate) enum ReleaseCause {
    Deleted,
    /// The file lives on, and its readers may still be using the old bytes.
    Superseded,
}
