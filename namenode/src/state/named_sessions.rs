//! Writers that keep no account of their own, as Hadoop's are. They know their session only by a
//! name, ask where their file stands, and take an open block on to other nodes.

use std::collections::BTreeSet;

use bytes::Bytes;
use keelfs_proto::limits::REPLICATION_MAX;
use keelfs_proto::wire::{
    self, Allocation, AskStream, Node, OpenMode, Reroute, StreamState, Target,
};
use keelfs_proto::{BlockId, InodeId, NodeId, Result, SessionId, fail};

use super::access::Who;
use super::{Context, State};
use crate::stored::OpenBlock;

impl State {
    pub(super) fn open_named_session(&mut self, context: &Context, name: &[u8]) -> wire::Session {
        let key = key(&context.who, name);
        let id = self.named_sessions.get(key).unwrap_or_else(|| {
            let id = self.open_session(context).id;
            self.named_sessions.insert(key, &id);
            self.session_names.insert(SessionId(id), &Bytes::copy_from_slice(&key));
            id
        });
        wire::Session { id }
    }

    pub(crate) fn named_session(&self, who: &Who, name: &[u8]) -> Option<SessionId> {
        self.named_sessions.get(key(who, name)).map(SessionId)
    }

    pub(super) fn drop_session_name(&mut self, session: SessionId) {
        if let Some(key) = self.session_names.get(session) {
            self.named_sessions.remove(key[..].try_into().expect("a digest has 16 bytes"));
            self.session_names.remove(session);
        }
    }

    /// The named session that holds a file's lease.
    pub(crate) fn named_holder(&self, who: &Who, target: &Option<Target>) -> Option<SessionId> {
        let lease = self.leases.get(self.lookup(who, target).ok()?.id)?;
        Some(SessionId(lease.session)).filter(|session| self.session_names.contains(*session))
    }

    /// The reply names the nodes by id alone.
    pub(crate) fn stream_state(&self, who: &Who, op: &AskStream) -> Result<StreamState> {
        let session = self.own_session(who, op.session).unwrap_or_default();
        let holds = |inode: &InodeId| self.has_hold(session, *inode, OpenMode::Lease);
        let by_id = op.target.as_ref().filter(|target| target.path.is_empty());
        let known = match op.block {
            0 => by_id.map(|target| target.base),
            block => self.open_blocks.get(BlockId(block)).map(|open| open.inode),
        };
        let file = match known.map(InodeId).filter(holds) {
            Some(inode) => self.inode(inode),
            None if op.block == 0 => self.lookup(who, &op.target)?,
            None => fail!(SessionExpired, "the session is not writing block {}", op.block),
        };
        file.require_file()?;
        let held = holds(&file.id);
        let lease = self.leases.get(file.id).filter(|lease| held && lease.block != 0);
        let open = lease.map(|lease| (BlockId(lease.block), self.block(BlockId(lease.block))));
        Ok(StreamState {
            status: Some(self.status(&file)),
            held,
            committed: open.map_or(0, |(_, block)| block.length),
            open: open.map(|(id, block)| {
                let nodes = self.open_blocks.get(id).expect("a lease's block is open").pipeline;
                let pipeline = nodes.into_iter().map(|id| Node { id, ..Node::default() }).collect();
                Allocation {
                    block: id.0,
                    generation: block.generation,
                    pipeline,
                    ..Allocation::default()
                }
            }),
            last: self.extents_from(file.id, file.length.saturating_sub(1)).next(),
        })
    }

    pub(super) fn reroute(&mut self, context: &Context, op: Reroute) -> Result<()> {
        let session = self.own_session(&context.who, op.session)?;
        self.held_block(session, op.block)?;
        let Some(open) = self.open_blocks.get(BlockId(op.block)) else {
            fail!(InvalidInput, "block {} is sealed", op.block);
        };
        let known = op.pipeline.iter().filter(|node| self.nodes.contains(NodeId(**node)));
        let count = BTreeSet::from_iter(known).len();
        if count != op.pipeline.len() || !(1..=REPLICATION_MAX as usize).contains(&count) {
            fail!(InvalidInput, "a pipeline is 1 to {REPLICATION_MAX} different DataNodes");
        }
        self.open_blocks.insert(BlockId(op.block), &OpenBlock { pipeline: op.pipeline, ..open });
        Ok(())
    }
}

/// A user's name holds no NUL, so no two pairs have the same input.
fn key(who: &Who, name: &[u8]) -> [u8; 16] {
    let digest = blake3::hash(&[who.name().as_bytes(), name].join(&0));
    *digest.as_bytes().first_chunk().expect("a digest has 32 bytes")
}
