//! The random model's streaming writers: leases, open blocks, and recovery when a writer goes away.

use keelfs_proto::Result;
use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{self, Extent, OpenMode, Target};
use rand::Rng;

use super::model::paint;
use super::run::{ModelRun, Stream};
use super::world::at;
use crate::schema::{Recovered, edit};

impl ModelRun {
    /// `node` is the file, if the model expects it to open.
    pub(crate) fn open_stream(&mut self, path: &str, node: Option<usize>) -> Result<()> {
        let session = self.world.session();
        let open = wire::Open { target: at(path), session, open_mode: OpenMode::Lease.into() };
        let opened = self.world.change(Body::Open(open));
        let Some(node) = node.filter(|_| opened.is_ok()) else {
            self.world.change(Body::CloseSession(session)).unwrap();
            return opened.map(drop);
        };
        let inode = self.world.stat(path).unwrap().inode;
        let block = self.world.allocate(session, inode, &[1, 2]);
        self.model.leased.insert(node);
        self.streams.push(Stream { node, inode, session, block, committed: 0, has_gone: false });
        Ok(())
    }

    /// Commits some more bytes. A writer that has gone must be refused.
    pub(crate) fn write_stream(&mut self, close: bool) {
        let index = self.random.random_range(0..self.streams.len());
        let length = self.random.random_range(1..30);
        let extent = self.tail(index, length);
        let Stream { node, inode, session, block, committed, has_gone } = self.streams[index];
        let seal = wire::Seal { block, length: committed + length, holders: vec![1, 2] };
        let commit = wire::Commit {
            session,
            inode,
            extents: vec![extent],
            seals: Vec::from_iter(close.then_some(seal)),
            open_mode: OpenMode::Lease.into(),
            close,
            ..Default::default()
        };
        assert_eq!(self.world.change(Body::Commit(commit)).is_err(), has_gone);
        if !has_gone {
            paint(self.model.bytes(node), &extent);
            self.streams[index].committed += length;
            if close {
                self.end_stream(index);
            }
        }
    }

    /// Takes a file from its writer in one of the three ways, or recovers it if that has happened.
    pub(crate) fn break_stream(&mut self) {
        let index = self.random.random_range(0..self.streams.len());
        let Stream { node, inode, session, block, committed, has_gone } = self.streams[index];
        if has_gone {
            let flushed = self.random.random_range(0..3) * 10;
            let tail = self.tail(index, flushed);
            let recovered = Recovered { block, length: committed + flushed, holders: vec![1] };
            self.world.edit(edit::Body::Recovered(recovered));
            if flushed > 0 {
                paint(self.model.bytes(node), &tail);
            }
            return self.end_stream(index);
        }
        match self.random.random_range(0..3) {
            0 => Ok(self.world.edit(edit::Body::ExpireSession(session))),
            1 => self.world.change(Body::Abandon(wire::Abandon { session, inode })),
            _ => self.world.change(Body::RecoverLease(Target { base: inode, ..Target::default() })),
        }
        .unwrap();
        self.streams[index].has_gone = true;
    }

    fn tail(&mut self, index: usize, length: u64) -> Extent {
        let Stream { node, block, committed, .. } = self.streams[index];
        Extent {
            offset: self.model.bytes(node).len() as u64,
            length,
            block,
            block_offset: committed,
        }
    }

    fn end_stream(&mut self, index: usize) {
        let Stream { node, session, .. } = self.streams.remove(index);
        self.model.leased.remove(&node);
        self.world.change(Body::CloseSession(session)).unwrap();
    }
}
