//! The holder's copy of a leased directory.
//!
//! It is a [`State`] that has only the leased tree, beneath stand-ins for its parent and the root.
//! Queries and changes run through the same code as on a NameNode, so no rule about names, modes or
//! ACLs is written twice. [`crate::sessions::DirectoryLeases`] has the design.

use std::ops::Range;

use keelfs_proto::acl::Acl;
use keelfs_proto::wire::{InodeNumbers, Kind, Status, Target, change, outcome, query};
use keelfs_proto::{BlockId, ErrorKind, InodeId, Result, SessionId};

use crate::apply::directory_leases::makes_inode;
use crate::namespace::LoadedInode;
use crate::query::directory_leases::is_one_step;
use crate::schema::{Caller, Inode, OpenBlock, Request};
use crate::state::State;

/// What a `Mkdir` that has got a lease tells its holder.
pub struct Grant {
    pub caller: Caller,
    pub session: SessionId,
    /// The cluster's feature level.
    pub level: u32,
    /// The directory's parent, and its name there.
    pub place: Target,
    pub status: Status,
    pub numbers: InodeNumbers,
}

pub struct Shadow {
    state: State,
    /// Has only the caller.
    request: Request,
    session: SessionId,
    directory: InodeId,
    place: Target,
    /// The numbers that have been set aside for the tree's inodes. The last range is in use.
    numbers: Vec<Range<u64>>,
}

/// A change that a [`Shadow`] has made.
pub struct Made {
    pub answer: outcome::Body,
    /// The inodes that it has changed.
    pub touched: Vec<InodeId>,
}

impl Shadow {
    pub fn new(Grant { caller, session, level, place, status, numbers }: Grant) -> Shadow {
        let mut state = State { level, ..State::default() };
        state.edit.number = status.as_of;
        state.sessions.skip_ids(session.0 - 1);
        state.sessions.open(&caller.user);

        // The holder could reach the directory when it made it, and can until the lease ends.
        let kind = Kind::Directory.into();
        let parent = InodeId::ROOT.0;
        let stand_in = Inode { kind, mode: 0o111, links: 2, parent, ..Inode::default() };
        state.inodes.create_root(&stand_in);
        let mut parent = LoadedInode::new(InodeId(place.base), stand_in);
        let row = Inode {
            kind,
            mode: status.mode,
            owner: state.principals.intern(&status.owner),
            group: state.principals.intern(&status.group),
            modified: status.modified,
            ..Inode::default()
        };
        let mut directory = LoadedInode::new(InodeId(status.inode), row);
        state.acls.set_acl(&mut directory, &Acl::from_stored(status.mode, status.acl.as_deref()));
        state.directories.attach(&mut parent, &place.path, &mut directory, status.changed);
        state.inodes.save(&parent);
        state.inodes.save(&directory);

        let request = Request { caller: Some(caller), ..Request::default() };
        let directory = directory.id;
        let mut shadow = Shadow { state, request, session, directory, place, numbers: Vec::new() };
        shadow.add_numbers(numbers);
        shadow
    }

    /// Whether the inode is in the tree, or was, or will be.
    pub fn owns(&self, id: InodeId) -> bool {
        id == self.directory || self.numbers.iter().any(|numbers| numbers.contains(&id.0))
    }

    /// The numbers of all the inodes that the shadow [`Shadow::owns`].
    pub fn inode_numbers(&self) -> Vec<Range<u64>> {
        let directory = self.directory.0..self.directory.0 + 1;
        self.numbers.iter().cloned().chain([directory]).collect()
    }

    /// Whether a path starts in the tree, or at the leased directory's own name.
    pub fn is_start_of(&self, target: &Target) -> bool {
        let first = target.path.split(|byte| *byte == b'/').next();
        let is_named = target.base == self.place.base && first == Some(&self.place.path[..]);
        is_named || (self.owns(InodeId(target.base)) && !target.path.starts_with(b"/"))
    }

    /// The `as_of` of the tree's statuses. It never passes that which the NameNodes will give once
    /// they have made the same changes, but may if changes are lost.
    pub fn position(&self) -> u64 {
        self.state.edits()
    }

    /// Whether `change` must wait for [`Shadow::add_numbers`].
    pub fn lacks_number_for(&self, change: &change::Body) -> bool {
        let next = self.state.inodes.last_id().0 + 1;
        makes_inode(change) && self.numbers.last().is_none_or(|numbers| !numbers.contains(&next))
    }

    /// Numbers the next inodes from `first` on.
    pub fn add_numbers(&mut self, InodeNumbers { first, end }: InodeNumbers) {
        self.state.inodes.number_after(first - 1);
        self.numbers.push(first..end);
    }

    /// Answers a query, or returns `None` if that is for a NameNode to do.
    pub fn query(&self, query: &query::Body) -> Option<Result<outcome::Body>> {
        use outcome::Body::{Listing, Status, Xattrs};
        let state = &self.state;
        let who = state.credentials(self.request.caller.as_ref()?);
        let inside =
            |target: &Option<Target>| target.as_ref().is_some_and(|it| self.stays_inside(it));
        unless_denied(match query {
            query::Body::Stat(target) if self.stays_inside(target) => {
                state.stat(&who, target.clone()).map(Status)
            }
            query::Body::Access(op) if inside(&op.target) => state.access(&who, op).map(Status),
            query::Body::List(op) if inside(&op.target) => state.list(&who, op).map(Listing),
            query::Body::GetXattrs(op) if inside(&op.target) => {
                state.get_xattrs(&who, op).map(Xattrs)
            }
            _ => return None,
        })
    }

    /// Makes or refuses a change, or returns `None` if that is for a NameNode to do.
    pub fn change(
        &mut self,
        change: &change::Body,
        describe: bool,
        time: i64,
    ) -> Option<Result<Made>> {
        let closes_other_file = matches!(change, change::Body::Commit(commit)
            if commit.closes.iter().any(|close| !self.owns(InodeId(close.inode))));
        if closes_other_file
            || !self.state.may_be_queued(change, self.session, |id| self.owns(id))
            || self.lacks_number_for(change)
        {
            return None;
        }
        if let change::Body::Commit(commit) = change {
            commit.extents.iter().for_each(|extent| self.assume_held(BlockId(extent.block)));
        }
        let (position, state) = (self.state.edits(), &mut self.state);
        state.begin_edit();
        state.touched = Some(Vec::new());
        let answer = state.change(&self.request, change.clone(), time);
        let touched = state.touched.iter().flatten().map(|(id, _)| *id).collect();
        state.touched.take_if(|_| !describe);
        let answer = state.describe(answer);
        match answer {
            Ok(_) => state.finish_change(),
            // A refused change is not sent, and so takes no edit.
            Err(_) => state.edit.number = position,
        }
        state.edit.effects.clear();
        unless_denied(answer.map(|answer| Made { answer, touched }))
    }

    /// Blocks are allocated at the leader, which checks that the session holds them.
    fn assume_held(&mut self, block: BlockId) {
        if self.state.blocks.get(block).is_none() {
            self.state.blocks.create(block, self.session, 1, &OpenBlock::default());
        }
    }

    /// Whether a path starts in the tree, and meets no `..` and no link that could lead out of it.
    fn stays_inside(&self, target: &Target) -> bool {
        let mut names = target.path.split(|byte| *byte == b'/');
        if !self.is_start_of(target) || names.clone().any(|name| name == b"..") {
            return false;
        }
        let mut here = InodeId(target.base);
        while let Some(name) = names.next().filter(|_| !is_one_step(target)) {
            if matches!(name, b"" | b".") {
                continue;
            }
            let Some(next) = self.state.directories.get(here, name) else { break };
            let is_followed = target.follow || names.clone().next().is_some();
            if is_followed && self.state.inode(next).kind() == Kind::Symlink {
                return false;
            }
            here = next;
        }
        true
    }
}

/// A refusal for lack of rights belongs in the audit log, so a NameNode must give it.
fn unless_denied<T>(answer: Result<T>) -> Option<Result<T>> {
    let is_denied = answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    (!is_denied).then_some(answer)
}
