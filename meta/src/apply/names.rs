//! Giving, moving and taking away names.

use keelfs_proto::limits::{LINKS_MAX, SYMLINK_BYTES_MAX};
use keelfs_proto::paths::HOMES;
use keelfs_proto::wire::{
    Delete, DeleteMode, Kind, Link, MakeSpecial, Mkdir, NewFileName, OpenMode, Rename, RenameMode,
    Symlink, Target,
};
use keelfs_proto::{InodeId, Operand, Result, SessionId, fail};

use super::context::EditContext;
use super::tree_removal::RemovalCheck;
use crate::namespace::{
    Charge, Credentials, LoadedInode, NewMode, WRITE, check_mode, check_ownership,
};
use crate::optional::non_zero;
use crate::query::resolve::{ResolvedPath, not_found};
use crate::state::State;

/// The mode of a directory that is made on the way to a file, unless the caller chooses one.
const PARENT_MODE: u32 = 0o755;

impl State {
    pub(crate) fn mkdir(&mut self, context: &EditContext, op: Mkdir) -> Result<()> {
        check_mode(op.mode)?;
        check_ownership(&context.who, &op.ownership)?;
        let place = self.resolve(&context.who, &op.target)?;
        if op.parents && place.found.is_some_and(|found| found.is_directory()) {
            return Ok(());
        }
        check_vacant(&context.who, &place, op.parents)?;
        self.require_inode_numbers()?;
        self.check_room_at(&place, Charge::default())?;
        let mode = NewMode { masked: op.mode, unmasked: op.unmasked_mode };
        let parent = self.make_parents(context, &place, mode.for_parents());
        let directory =
            self.new_inode(context, Kind::Directory, mode, &place.directory, &op.ownership);
        self.attach(parent, &place.name, directory, context.time);
        Ok(())
    }

    pub(crate) fn symlink(&mut self, context: &EditContext, op: Symlink) -> Result<()> {
        if op.points_to.len() > SYMLINK_BYTES_MAX {
            fail!(NameTooLong, "a link's target is limited to {SYMLINK_BYTES_MAX} bytes");
        }
        if op.points_to.is_empty() || op.points_to.contains(&0) {
            fail!(InvalidInput, "a link's target cannot be empty or hold a NUL byte");
        }
        check_ownership(&context.who, &op.ownership)?;
        let place = self.vacant_place(&context.who, &op.target)?;
        let mode = NewMode::exact(0o777);
        let mut link =
            self.new_inode(context, Kind::Symlink, mode, &place.directory, &op.ownership);
        self.inodes.set_symlink_target(&mut link, &op.points_to);
        self.attach(place.directory.id, &place.name, link, context.time);
        Ok(())
    }

    pub(crate) fn make_special(&mut self, context: &EditContext, op: MakeSpecial) -> Result<()> {
        check_mode(op.mode)?;
        check_ownership(&context.who, &op.ownership)?;
        let device = match op.kind() {
            Kind::Fifo | Kind::Socket => 0,
            Kind::CharacterDevice | Kind::BlockDevice if context.who.is_admin() => op.device,
            Kind::CharacterDevice | Kind::BlockDevice => {
                fail!(
                    PermissionDenied,
                    "Permission denied: only an administrator may make a device"
                )
            }
            _ => fail!(InvalidInput, "a special file is a FIFO, a socket or a device"),
        };
        let place = self.vacant_place(&context.who, &op.target)?;
        let mode = NewMode { masked: op.mode, unmasked: op.unmasked_mode };
        let mut special = self.new_inode(context, op.kind(), mode, &place.directory, &op.ownership);
        special.device = device;
        self.attach(place.directory.id, &place.name, special, context.time);
        Ok(())
    }

    pub(crate) fn link(&mut self, context: &EditContext, op: Link) -> Result<()> {
        let (source, destination) = (Operand::SOURCE.at_fault(), Operand::Destination.at_fault());
        let inode = self.linkable_inode(&context.who, &op.existing).map_err(source)?;
        let place = self.resolve(&context.who, &op.target).map_err(destination)?;
        check_vacant(&context.who, &place, false).map_err(destination)?;
        self.check_link(&inode, &place).map_err(destination)?;
        self.attach(place.directory.id, &place.name, inode, context.time);
        Ok(())
    }

    /// The inode at `target`, if it can have one more name.
    fn linkable_inode(&self, who: &Credentials, target: &Option<Target>) -> Result<LoadedInode> {
        let inode = self.lookup(who, target)?;
        if inode.is_directory() {
            fail!(IsADirectory, "a directory cannot have a second name");
        }
        if inode.links >= LINKS_MAX {
            fail!(LimitExceeded, "a file has at most {LINKS_MAX} names");
        }
        Ok(inode)
    }

    pub(crate) fn rename(
        &mut self,
        context: &EditContext,
        op: Rename,
        checked_by_leader: RemovalCheck,
    ) -> Result<()> {
        let who = &context.who;
        let (source, destination) = (Operand::SOURCE.at_fault(), Operand::Destination.at_fault());
        let from = self.resolve(who, &op.from).map_err(source)?;
        let mut to = self.resolve(who, &op.to).map_err(destination)?;
        let moved = from.existing_entry().map_err(source)?;
        who.require_removable(&from.directory, &moved).map_err(source)?;
        if op.to_trash {
            self.require_no_snapshots(&moved).map_err(source)?;
            self.require_removable_tree(who, (&moved, &op.from), checked_by_leader)
                .map_err(source)?;
        }
        let checks_moved = op.checks_moved_directory && self.is_at_level(2);
        let check_moved =
            |inode: &LoadedInode, to: &ResolvedPath| match checks_moved && inode.is_directory() {
                true if inode.parent() != Some(to.directory.id) => who.require(WRITE, inode),
                _ => Ok(()),
            };
        if op.mode() == RenameMode::Exchange {
            to.existing_entry()
                .and_then(|other| check_moved(&other, &from))
                .map_err(destination)?;
            check_moved(&moved, &to).map_err(source)?;
            return self.exchange(context, &from, &to);
        }
        let referrer = self.referrer(who, op.reference_in)?;
        if op.mode() == RenameMode::Into {
            if let Some(directory) = to.found.filter(|found| found.is_directory()) {
                let inside =
                    Target { base: directory.id.0, path: from.name.clone(), ..Target::default() };
                to = self.resolve(who, &Some(inside)).map_err(destination)?;
            }
            if to.found.is_some() && (to.directory.id, &to.name) == (from.directory.id, &from.name)
            {
                return Ok(());
            }
        }
        if to.found.is_none() || op.mode() != RenameMode::Replace {
            check_vacant(who, &to, false).map_err(destination)?;
        }
        self.check_not_beneath(&moved, &to).map_err(destination)?;
        check_moved(&moved, &to).map_err(source)?;
        if to.found.is_some() {
            let replaced = to.existing_entry().map_err(destination)?;
            if replaced.id == moved.id {
                return Ok(());
            }
            who.require_removable(&to.directory, &replaced).map_err(destination)?;
            let mode =
                if moved.is_directory() { DeleteMode::EmptyDirectory } else { DeleteMode::File };
            check_deletable(&replaced, mode).map_err(destination)?;
            self.require_no_snapshots(&replaced).map_err(destination)?;
        }
        let charge = self.quotas.charge_of(&moved);
        let mut charges = vec![(from.directory.id, -charge), (to.directory.id, charge)];
        charges.extend(to.found.iter().flat_map(|old| self.refunds(to.directory.id, old)));
        self.check_room(&charges).map_err(destination)?;
        if let Some(replaced) = to.found {
            self.reference_if_last_name(referrer, replaced);
            self.unlink(to.directory.id, &to.name, replaced.id, Some(context.time));
        }
        self.note_move(&moved, to.directory.id);
        let moved = self.detach(from.directory.id, &from.name, moved.id, Some(context.time));
        self.attach(to.directory.id, &to.name, moved, context.time);
        Ok(())
    }

    fn exchange(
        &mut self,
        context: &EditContext,
        from: &ResolvedPath,
        to: &ResolvedPath,
    ) -> Result<()> {
        let (one, other) = (from.existing_entry()?, to.existing_entry()?);
        let (source, destination) = (Operand::SOURCE.at_fault(), Operand::Destination.at_fault());
        context.who.require_removable(&to.directory, &other).map_err(destination)?;
        self.check_not_beneath(&one, to).map_err(destination)?;
        self.check_not_beneath(&other, from).map_err(source)?;
        if one.id != other.id {
            let difference = self.quotas.charge_of(&one) + -self.quotas.charge_of(&other);
            self.check_room(&[(from.directory.id, -difference), (to.directory.id, difference)])?;
            let time = context.time;
            self.note_move(&one, to.directory.id);
            self.note_move(&other, from.directory.id);
            let other = self.detach(to.directory.id, &to.name, other.id, Some(time));
            self.save(&other);
            let one = self.detach(from.directory.id, &from.name, one.id, Some(time));
            self.attach(to.directory.id, &to.name, one, time);
            self.attach(from.directory.id, &from.name, other, time);
        }
        Ok(())
    }

    fn check_not_beneath(&self, moved: &LoadedInode, to: &ResolvedPath) -> Result<()> {
        if !moved.is_directory() {
            return Ok(());
        }
        self.climb(to.directory.id, |above| match above.id == moved.id {
            true => fail!(InvalidInput, "a directory cannot be moved into itself"),
            false => Ok(()),
        })
    }

    /// The session, if any, that wants an open reference to a file whose last name is removed.
    fn referrer(&self, who: &Credentials, session: u64) -> Result<Option<SessionId>> {
        non_zero(session).map(|session| self.own_session(who, session)).transpose()
    }

    fn reference_if_last_name(&mut self, referrer: Option<SessionId>, mut file: LoadedInode) {
        if let Some(session) = referrer.filter(|_| file.kind() == Kind::File && file.links == 1) {
            self.open_files.open(session, &mut file, OpenMode::Reference);
            self.save(&file);
        }
    }

    /// Removes a name. This takes the same time however large the tree is, apart from checking the
    /// permissions of a small tree, since `reap` frees the contents later.
    pub(crate) fn delete(
        &mut self,
        context: &EditContext,
        op: Delete,
        checked_by_leader: RemovalCheck,
    ) -> Result<()> {
        let place = self.resolve(&context.who, &op.target)?;
        let inode = place.existing_entry()?;
        context.who.require_removable(&place.directory, &inode)?;
        check_deletable(&inode, op.mode())?;
        self.require_no_snapshots(&inode)?;
        self.require_removable_tree(&context.who, (&inode, &op.target), checked_by_leader)?;
        let referrer = self.referrer(&context.who, op.reference_in)?;
        self.reference_if_last_name(referrer, inode);
        self.unlink(place.directory.id, &place.name, inode.id, Some(context.time));
        Ok(())
    }

    /// Checks that a file can be given a name, and finds the place.
    pub(crate) fn check_naming(
        &self,
        who: &Credentials,
        naming: &NewFileName,
    ) -> Result<ResolvedPath> {
        let place = self.resolve(who, &naming.target)?;
        match place.found {
            Some(old) if naming.overwrite => {
                check_deletable(&old, DeleteMode::File)?;
                place.existing_entry()?;
                who.require(WRITE, &old)?;
                who.require_removable(&place.directory, &old)?;
            }
            _ => check_vacant(who, &place, naming.parents)?,
        }
        Ok(place)
    }

    /// Gives an unnamed file the name that [`State::check_naming`] checked, and saves the file.
    pub(crate) fn name_file(
        &mut self,
        context: &EditContext,
        place: &ResolvedPath,
        naming: &Option<NewFileName>,
        file: LoadedInode,
    ) {
        let chosen = naming.as_ref().and_then(|naming| naming.parent_mode);
        let masked = chosen.filter(|_| self.is_at_level(2)).unwrap_or(PARENT_MODE) & 0o777;
        let unmasked = naming.as_ref().and_then(|naming| naming.unmasked_parent_mode);
        let parent = self.make_parents(context, place, NewMode { masked, unmasked }.for_parents());
        if let Some(old) = place.found {
            self.unlink(parent, &place.name, old.id, Some(context.time));
        }
        self.attach(parent, &place.name, file, context.time);
    }

    /// Removes a name, and queues the inode's delete if nothing else reaches it. If `time` is
    /// `None`, no timestamps change.
    pub(crate) fn unlink(
        &mut self,
        directory: InodeId,
        name: &[u8],
        id: InodeId,
        time: Option<i64>,
    ) {
        let mut inode = self.detach(directory, name, id, time);
        if inode.is_directory() {
            inode.links = 0;
        }
        self.save_or_queue_delete(&inode);
    }

    fn vacant_place(&self, who: &Credentials, target: &Option<Target>) -> Result<ResolvedPath> {
        let place = self.resolve(who, target)?;
        check_vacant(who, &place, false)?;
        self.require_inode_numbers()?;
        self.check_room_at(&place, Charge::default()).map(|()| place)
    }

    fn make_parents(
        &mut self,
        context: &EditContext,
        place: &ResolvedPath,
        mode: NewMode,
    ) -> InodeId {
        place.missing.iter().fold(place.directory.id, |parent, name| {
            // A trash is made with a private mode, and its first use may also have to make `/user`.
            // With that mode, `/user` would shut all other users out of their homes.
            let is_homes = parent == InodeId::ROOT && name == HOMES.trim_start_matches('/');
            let mode = if is_homes { NewMode::exact(PARENT_MODE) } else { mode };
            let directory = self.new_inode(context, Kind::Directory, mode, &place.directory, &None);
            self.attach(parent, name, directory, context.time);
            directory.id
        })
    }

    /// Enters `inode` in a directory, and saves both.
    fn attach(&mut self, directory: InodeId, name: &[u8], mut inode: LoadedInode, time: i64) {
        let mut directory = self.inode(directory);
        self.note_new_name(&directory);
        self.change_name((directory.id, name), &mut inode, |state, inode| {
            state.directories.attach(&mut directory, name, inode, time);
        });
        self.quotas.add_name(directory.id, &inode);
        self.save(&directory);
        self.save(&inode);
    }

    /// Takes a name out of a directory. The caller saves the inode that it returns.
    fn detach(
        &mut self,
        directory: InodeId,
        name: &[u8],
        id: InodeId,
        time: Option<i64>,
    ) -> LoadedInode {
        let (mut directory, mut inode) = (self.inode(directory), self.inode(id));
        self.change_name((directory.id, name), &mut inode, |state, inode| {
            state.directories.detach(&mut directory, name, inode, time);
        });
        self.quotas.remove_name(directory.id, &inode);
        self.save(&directory);
        inode
    }
}

fn check_vacant(who: &Credentials, place: &ResolvedPath, parents: bool) -> Result<()> {
    if place.found.is_some() {
        fail!(AlreadyExists, "File exists");
    }
    if !parents && !place.missing.is_empty() {
        return Err(not_found());
    }
    who.require_changeable(&place.directory)
}

fn check_deletable(inode: &LoadedInode, mode: DeleteMode) -> Result<()> {
    match mode {
        DeleteMode::File if inode.is_directory() => fail!(IsADirectory, "Is a directory"),
        DeleteMode::EmptyDirectory | DeleteMode::FileOrEmptyDirectory
            if inode.is_directory() && inode.length > 0 =>
        {
            fail!(DirectoryNotEmpty, "Directory is not empty")
        }
        DeleteMode::EmptyDirectory => inode.require_directory(),
        DeleteMode::File | DeleteMode::FileOrEmptyDirectory | DeleteMode::Tree => Ok(()),
    }
}
