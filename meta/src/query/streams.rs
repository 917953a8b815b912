//! The state of a leased file, for writers such as Hadoop's that keep no record of their own.

use keelfs_proto::wire::{Allocation, DataNodeInfo, GetStreamState, OpenMode, StreamState, Target};
use keelfs_proto::{BlockId, InodeId, Result, SessionId, fail};

use crate::namespace::Credentials;
use crate::optional::non_zero;
use crate::state::State;

impl State {
    /// The named session that holds a file's lease.
    pub fn named_holder(&self, who: &Credentials, target: &Option<Target>) -> Option<SessionId> {
        let lease = self.open_files.lease(self.lookup(who, target).ok()?.id)?;
        lease.holder().filter(|session| self.sessions.is_named(*session))
    }

    /// The state of a file that is being written, found by its target or by its open block. The
    /// reply names the pipeline's nodes by id alone.
    pub fn stream_state(&self, who: &Credentials, op: &GetStreamState) -> Result<StreamState> {
        let session = self.own_session(who, op.session).ok();
        let holds = |inode: &InodeId| {
            session.is_some_and(|session| self.open_files.is_open(session, *inode, OpenMode::Lease))
        };
        let by_id = op.target.as_ref().filter(|target| target.path.is_empty());
        let known = match non_zero(op.block) {
            None => by_id.map(|target| InodeId(target.base)),
            Some(block) => self.blocks.get_open(BlockId(block)).and_then(|open| open.stream_of()),
        };
        let file = match known.filter(holds) {
            Some(inode) => self.inode(inode),
            None if op.block == 0 => self.lookup(who, &op.target)?,
            None => fail!(SessionExpired, "the session is not writing block {}", op.block),
        };
        file.require_file()?;
        let held = holds(&file.id);
        let open =
            self.open_files.stream_block(file.id).filter(|_| held).map(|id| (id, self.block(id)));
        Ok(StreamState {
            status: Some(self.status(&file)),
            held,
            committed: open.map_or(0, |(_, block)| block.length),
            open: open.map(|(id, block)| {
                let nodes = self.blocks.get_open(id).expect("a lease's block is open").pipeline;
                let pipeline = nodes
                    .into_iter()
                    .map(|id| DataNodeInfo { id, ..DataNodeInfo::default() })
                    .collect();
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
}
