//! A formatted state, with shorthands for the changes that tests make to it.

use bytes::Bytes;
use keelfs_proto::acl::{AclEdit, AclEntry};
use keelfs_proto::wire::{self, Change, OpenMode, Status, Target, change, outcome};
use keelfs_proto::{Error, Result};
use prost::Message;

use crate::schema::{Caller, Edit, Format, Meta, Request, edit};
use crate::state::State;

/// A formatted state, and one client.
#[derive(Clone)]
pub struct World {
    pub state: State,
    pub caller: Caller,
    calls: u64,
}

pub fn at(path: &str) -> Option<Target> {
    Some(Target { path: Bytes::copy_from_slice(path.as_bytes()), ..Target::default() })
}

impl World {
    #[allow(clippy::new_without_default, reason = "a new world has applied an edit")]
    pub fn new() -> World {
        World::at_level(keelfs_proto::level::LEVEL_MAX)
    }

    pub fn at_level(level: u32) -> World {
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

    pub fn edit(&mut self, body: edit::Body) -> outcome::Body {
        let edit = Edit { time: self.state.edits() as i64, body: Some(body) };
        self.state.apply(&edit.encode_to_vec()[..]).unwrap().body.unwrap()
    }

    pub fn change(&mut self, body: change::Body) -> Result<outcome::Body> {
        self.change_with(body, |_| {})
    }

    /// A refusal must change nothing but the record of calls.
    pub fn change_with(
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
                        tree.iter_from(&[]).map(move |(k, v)| (tag, k.joined(), v.joined()))
                    });
                    (rows.collect::<Vec<_>>(), Meta { edits: 0, ..state.header() })
                };
                assert_eq!(rows(&before), rows(&self.state), "{failure:?} changed the state");
                Err(Error::from(failure))
            }
            body => Ok(body),
        }
    }

    pub fn session(&mut self) -> u64 {
        self.change(change::Body::OpenSession(wire::Empty {})).unwrap();
        self.state.header().last_session
    }

    pub fn create(
        &mut self,
        path: &str,
        session: u64,
        open_mode: OpenMode,
        overwrite: bool,
    ) -> Result<u64> {
        let naming = Some(wire::NewFileName { target: at(path), overwrite, ..Default::default() });
        let create = wire::Create {
            naming,
            session,
            open_mode: open_mode.into(),
            mode: 0o644,
            replication: 3,
            block_size: 128 << 20,
            ..Default::default()
        };
        self.change(change::Body::Create(create)).map(|_| self.state.header().last_inode)
    }

    pub fn allocate(&mut self, session: u64, inode: u64, pipeline: &[u32]) -> u64 {
        let allocate = wire::Allocate { session, inode, replication: 3, ..Default::default() };
        self.change_with(change::Body::Allocate(allocate), |request| {
            request.pipeline = pipeline.into()
        })
        .unwrap();
        self.state.header().last_block
    }

    /// Commits pieces of a new pack, as `(offset, length)`, to a file that is open for write, and
    /// seals the pack.
    pub fn write(&mut self, session: u64, inode: u64, pieces: &[(u64, u64)]) -> u64 {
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
    pub fn clone_file(&mut self, from: &str, to: &str) -> u64 {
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

    pub fn set_replication(&mut self, path: &str, replication: u32) -> Result<()> {
        let set = wire::SetReplication { target: at(path), replication };
        self.change(change::Body::SetReplication(set)).map(drop)
    }

    /// Sends moves into a block of the session, which is then sealed at `length` and released.
    pub fn relocate(
        &mut self,
        session: u64,
        (block, length): (u64, u64),
        files: impl IntoIterator<Item = (u64, Vec<wire::Move>)>,
    ) {
        for (inode, moves) in files {
            for moves in moves.chunks(1024).map(Vec::from) {
                let relocate = wire::Relocate { session, inode, moves, ..Default::default() };
                self.change(change::Body::Relocate(relocate)).unwrap();
            }
        }
        let (seals, releases) = (vec![wire::Seal { block, length, holders: vec![1] }], vec![block]);
        let commit = wire::Commit { session, seals, releases, ..Default::default() };
        self.change(change::Body::Commit(commit)).unwrap();
    }

    #[track_caller]
    pub fn assert_sound(&self) {
        assert_eq!(self.state.verify(), [""; 0]);
    }

    pub fn mkdir(&mut self, path: &str, mode: u32) -> Result<outcome::Body> {
        self.change(change::Body::Mkdir(wire::Mkdir {
            target: at(path),
            mode,
            ..Default::default()
        }))
    }

    pub fn delete(&mut self, path: &str, mode: wire::DeleteMode) -> Result<outcome::Body> {
        self.change(change::Body::Delete(wire::Delete {
            target: at(path),
            mode: mode.into(),
            reference_in: 0,
        }))
    }

    pub fn snapshot(&mut self, path: &str, name: &str) -> Result<()> {
        let create = wire::CreateSnapshot { target: at(path), name: name.into(), is_prefix: false };
        self.change(change::Body::CreateSnapshot(create)).map(drop)
    }

    pub fn delete_snapshot(&mut self, path: &str, name: &str) -> Result<()> {
        let delete = wire::DeleteSnapshot { target: at(path), name: name.into() };
        self.change(change::Body::DeleteSnapshot(delete)).map(drop)
    }

    pub fn stat(&self, path: &str) -> Result<Status> {
        self.state.stat(&self.state.credentials(&self.caller), at(path).unwrap())
    }

    pub(crate) fn edit_acl(&mut self, path: &str, edit: AclEdit) -> Result<()> {
        let set = wire::SetAttrs { target: at(path), acl: Some(edit.into()), ..Default::default() };
        self.change(change::Body::SetAttrs(set)).map(drop)
    }

    pub(crate) fn modify_acl(&mut self, path: &str, entries: &str) -> Result<()> {
        self.edit_acl(path, AclEdit::Modify(AclEntry::parse_list(entries)?))
    }

    /// Frees all that the leader would, in time.
    pub fn settle(&mut self) {
        while self.state.has_rows_to_reap() {
            self.edit(edit::Body::Reap(true));
        }
        while self.state.blocks.has_superseded(u64::MAX) {
            self.edit(edit::Body::DropSuperseded(u64::MAX));
        }
    }
}
