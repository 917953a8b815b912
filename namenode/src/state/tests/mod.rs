//! The state machine, driven by edits alone.

mod acls;
mod backups;
mod bounds;
mod locks;
mod model;
mod mounts;
mod quotas;
mod random;
mod removal;
mod rules;
mod streams;
mod verify;

use bytes::Bytes;
use keelfs_proto::wire::{self, Change, OpenMode, Status, Target, change, outcome};
use keelfs_proto::{Error, ErrorKind, Result};
use prost::Message;

use super::State;
use crate::stored::{Caller, Edit, Format, Request, edit};

/// A formatted state, and one client.
#[derive(Clone)]
pub(crate) struct World {
    pub(crate) state: State,
    pub(crate) caller: Caller,
    calls: u64,
}

pub(crate) fn at(path: &str) -> Option<Target> {
    Some(Target { path: Bytes::copy_from_slice(path.as_bytes()), ..Target::default() })
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

const DENIED: Option<ErrorKind> = Some(ErrorKind::PermissionDenied);

impl World {
    pub(crate) fn new() -> World {
        World::at_level(keelfs_proto::level::LEVEL_MAX)
    }

    pub(crate) fn at_level(level: u32) -> World {
        let caller =
            Caller { user: "root".into(), groups: Vec::new(), admin: true, unproven: false };
        let mut world = World { state: State::default(), caller, calls: 0 };
        world.edit(edit::Body::Format(Format {
            namespace: vec![7; 16].into(),
            level,
            founders: vec![],
        }));
        world
    }

    pub(crate) fn edit(&mut self, body: edit::Body) -> outcome::Body {
        let edit = Edit { time: self.state.meta.edits as i64, body: Some(body) };
        self.state.apply(&edit.encode_to_vec()).unwrap().body.unwrap()
    }

    pub(crate) fn change(&mut self, body: change::Body) -> Result<outcome::Body> {
        self.change_with(body, |_| {})
    }

    /// A refusal must change nothing but the record of calls.
    pub(crate) fn change_with(
        &mut self,
        body: change::Body,
        amend: impl FnOnce(&mut Request),
    ) -> Result<outcome::Body> {
        self.calls += 1;
        let mut request = Request {
            caller: Some(self.caller.clone()),
            client: vec![1; 16].into(),
            call: self.calls,
            settled_below: self.calls.saturating_sub(3),
            change: Change { body: Some(body), ..Change::default() }.encode_to_vec().into(),
            ..Request::default()
        };
        amend(&mut request);
        let before = self.state.clone();
        match self.edit(edit::Body::Request(request)) {
            outcome::Body::Failure(failure) => {
                let rows = |state: &State| {
                    let tables =
                        state.sections().into_iter().filter(|(tag, _)| ![18, 19].contains(tag));
                    let rows = tables.flat_map(|(tag, tree)| {
                        tree.iter_from(&[]).map(move |(k, v)| (tag, k.to_vec(), v.to_vec()))
                    });
                    (
                        rows.collect::<Vec<_>>(),
                        crate::stored::Meta { edits: 0, ..state.meta.clone() },
                    )
                };
                assert_eq!(rows(&before), rows(&self.state), "{failure:?} changed the state");
                Err(Error::from(failure))
            }
            body => Ok(body),
        }
    }

    pub(crate) fn session(&mut self) -> u64 {
        self.change(change::Body::OpenSession(wire::Empty {})).unwrap();
        self.state.meta.last_session
    }

    pub(crate) fn create(
        &mut self,
        path: &str,
        session: u64,
        open_mode: OpenMode,
        overwrite: bool,
    ) -> Result<u64> {
        let naming = Some(wire::Naming { target: at(path), overwrite, ..Default::default() });
        let create = wire::Create {
            naming,
            session,
            open_mode: open_mode.into(),
            mode: 0o644,
            replication: 3,
            block_size: 128 << 20,
            ..Default::default()
        };
        self.change(change::Body::Create(create)).map(|_| self.state.meta.last_inode)
    }

    pub(crate) fn allocate(&mut self, session: u64, inode: u64, pipeline: &[u32]) -> u64 {
        let allocate = wire::Allocate { session, inode, replication: 3, ..Default::default() };
        self.change_with(change::Body::Allocate(allocate), |request| {
            request.pipeline = pipeline.into()
        })
        .unwrap();
        self.state.meta.last_block
    }

    /// Commits pieces of a new pack, as `(offset, length)`, to a pinned file, and seals the pack.
    pub(crate) fn write(&mut self, session: u64, inode: u64, pieces: &[(u64, u64)]) -> u64 {
        let (block, mut end) = (self.allocate(session, 0, &[1]), 0);
        let extent = |&(offset, length): &(u64, u64)| {
            let block_offset = end;
            end = (end + length).next_multiple_of(512);
            wire::Extent { offset, length, block, block_offset }
        };
        let extents = pieces.iter().map(extent).collect();
        let commit = wire::Commit {
            session,
            inode,
            extents,
            seals: vec![wire::Seal { block, length: end, holders: vec![1] }],
            releases: vec![block],
            open_mode: OpenMode::Write.into(),
            ..Default::default()
        };
        self.change(change::Body::Commit(commit)).unwrap();
        block
    }

    /// Makes a file that shares all the bytes of another.
    pub(crate) fn clone_file(&mut self, from: &str, to: &str) -> u64 {
        let Status { length, replication, .. } = self.stat(from).unwrap();
        let (inode, mut offset) = (self.create(to, 0, OpenMode::None, true).unwrap(), 0);
        self.set_replication(to, replication).unwrap();
        while offset < length {
            let clone = wire::CloneRange {
                from: at(from),
                from_offset: offset,
                to: at(to),
                to_offset: offset,
                length,
            };
            let Ok(outcome::Body::Changed(changed)) = self.change(change::Body::CloneRange(clone))
            else {
                panic!("cannot clone {from}");
            };
            offset += changed.cloned;
        }
        inode
    }

    pub(crate) fn set_replication(&mut self, path: &str, replication: u32) -> Result<()> {
        let set = wire::SetReplication { target: at(path), replication };
        self.change(change::Body::SetReplication(set)).map(drop)
    }

    /// Sends moves into a block of the session, which is then sealed at `length` and released.
    pub(crate) fn relocate(
        &mut self,
        session: u64,
        (block, length): (u64, u64),
        files: impl IntoIterator<Item = (u64, Vec<wire::Move>)>,
    ) {
        for (inode, moves) in files {
            for moves in moves.chunks(1024).map(Vec::from) {
                let relocate = wire::Relocate { session, inode, moves, replication: 0 };
                self.change(change::Body::Relocate(relocate)).unwrap();
            }
        }
        let (seals, releases) = (vec![wire::Seal { block, length, holders: vec![1] }], vec![block]);
        let commit = wire::Commit { session, seals, releases, ..Default::default() };
        self.change(change::Body::Commit(commit)).unwrap();
    }

    #[track_caller]
    pub(crate) fn assert_sound(&self) {
        assert_eq!(self.state.verify(), [""; 0]);
    }

    fn acting_as(&mut self, user: &str) -> &mut World {
        self.caller = Caller {
            user: user.into(),
            groups: vec!["staff".into()],
            admin: false,
            unproven: false,
        };
        self
    }

    pub(crate) fn mkdir(&mut self, path: &str, mode: u32) -> Result<outcome::Body> {
        self.change(change::Body::Mkdir(wire::Mkdir {
            target: at(path),
            mode,
            ..Default::default()
        }))
    }

    pub(crate) fn delete(&mut self, path: &str, mode: wire::DeleteMode) -> Result<outcome::Body> {
        self.change(change::Body::Delete(wire::Delete {
            target: at(path),
            mode: mode.into(),
            keep_in: 0,
        }))
    }

    pub(crate) fn stat(&self, path: &str) -> Result<Status> {
        self.state.stat(&self.state.who(&self.caller), at(path).unwrap())
    }

    /// Frees all that the leader would, in time.
    pub(crate) fn settle(&mut self) {
        while self.state.has_rows_to_reap() {
            self.edit(edit::Body::Reap(true));
        }
        while self.state.has_superseded(u64::MAX) {
            self.edit(edit::Body::DropSuperseded(u64::MAX));
        }
    }
}
