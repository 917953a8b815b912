//! From a path to an inode, or to the place where one would go.

use bytes::Bytes;
use keelfs_proto::limits::{NAME_BYTES_MAX, PATH_BYTES_MAX, PATH_DEPTH_MAX, SYMLINK_HOPS_MAX};
use keelfs_proto::paths::SYSTEM_DIR;
use keelfs_proto::wire::{Kind, OpenMode, Target};
use keelfs_proto::{Error, ErrorKind, InodeId, Result, SessionId, fail};

use super::history::is_system_dir;
use crate::namespace::{Credentials, LoadedInode, SEARCH};
use crate::snapshots::View;
use crate::state::State;

/// The most levels that an operation climbs towards the root. Renames can build a tree that is
/// deeper than any path.
const CLIMB_MAX: usize = 4 * PATH_DEPTH_MAX;

/// Where a path ends.
pub(crate) struct ResolvedPath {
    /// The last directory on the way that exists.
    pub(crate) directory: LoadedInode,
    /// The names of the directories on the way that do not exist.
    pub(crate) missing: Vec<Bytes>,
    /// The path's last name. It is empty if the path ends without one: the root, `.`, `..` or a
    /// bare inode.
    pub(crate) name: Bytes,
    pub(crate) found: Option<LoadedInode>,
}

impl ResolvedPath {
    pub(crate) fn existing(&self) -> Result<LoadedInode> {
        self.found.ok_or_else(not_found)
    }

    /// The inode that the path names, for a caller that will remove or move the name. Fails if the
    /// path does not end in a name.
    pub(crate) fn existing_entry(&self) -> Result<LoadedInode> {
        if self.name.is_empty() {
            fail!(
                InvalidInput,
                "the root, `.`, `..` and what lies behind `LINK/` cannot be removed, moved or replaced"
            );
        }
        self.existing()
    }
}

pub(crate) fn not_found() -> Error {
    Error::new(ErrorKind::NotFound, "No such file or directory")
}

/// The most directory entries that are searched to find an inode's path. An inode does not store
/// its name, so the search must read its parents' entries.
const NAMES_SEARCHED_MAX: usize = 50_000;

impl State {
    pub(crate) fn lookup(&self, who: &Credentials, target: &Option<Target>) -> Result<LoadedInode> {
        self.resolve(who, target)?.existing()
    }

    pub(crate) fn resolve(
        &self,
        who: &Credentials,
        target: &Option<Target>,
    ) -> Result<ResolvedPath> {
        let place = self.follow_path(who, target, |_| ())?;
        if who.is_changing {
            require_live(place.found.unwrap_or(place.directory).id)?;
        }
        Ok(place)
    }

    /// `meet` is shown each inode to which a name on the way leads.
    pub(super) fn follow_path(
        &self,
        who: &Credentials,
        target: &Option<Target>,
        mut meet: impl FnMut(InodeId),
    ) -> Result<ResolvedPath> {
        let Some(target) = target else { fail!(InvalidInput, "the request names no path") };
        let mut ahead = names_in_reverse(&target.path)?;
        let mut here = match target.base == 0 || target.path.starts_with(b"/") {
            true => self.find(InodeId::ROOT).ok_or_else(not_found)?,
            false if self.is_open_by(who, target) => self.inode(InodeId(target.base)),
            false => self.by_id(who, InodeId(target.base))?,
        };
        let mut hops = 0;
        while let Some(name) = ahead.pop() {
            here.require_directory()?;
            who.require(SEARCH, &here)?;
            if is_dots(&name) {
                here = if name == ".." { self.inode(InodeId(here.parent)) } else { here };
                continue;
            }
            if is_hidden_system_dir(who, here.id, &name) {
                return Err(system_dir_denied());
            }
            let Some(id) = self.entry(who, here.id, &name) else {
                if ahead.iter().any(is_dots) {
                    return Err(not_found());
                }
                let mut missing: Vec<Bytes> =
                    [name].into_iter().chain(ahead.into_iter().rev()).collect();
                let name = missing.pop().expect("it starts with one name");
                return Ok(ResolvedPath { directory: here, missing, name, found: None });
            };
            meet(id);
            let next = self.inode(id);
            if next.kind() == Kind::Symlink && (target.follow || !ahead.is_empty()) {
                hops += 1;
                if hops > SYMLINK_HOPS_MAX {
                    fail!(TooManySymlinks, "Too many levels of symbolic links");
                }
                let points_to = self.symlink_target(next.id).expect("a link has a target");
                ahead.extend(names_in_reverse(&points_to)?);
                if points_to.starts_with(b"/") {
                    here = self.inode(InodeId::ROOT);
                }
            } else if ahead.is_empty() {
                return Ok(ResolvedPath {
                    directory: here,
                    missing: Vec::new(),
                    name,
                    found: Some(next),
                });
            } else {
                here = next;
            }
        }
        Ok(ResolvedPath {
            directory: here,
            missing: Vec::new(),
            name: Bytes::new(),
            found: Some(here),
        })
    }

    /// Looks up an inode by number. Numbers are easy to guess, so the caller must be able to reach
    /// the inode by some path too. An open file that has lost its names can be reached only by its
    /// owner.
    pub(crate) fn by_id(&self, who: &Credentials, id: InodeId) -> Result<LoadedInode> {
        let inode = self.find(id).ok_or_else(not_found)?;
        if id.is_in_snapshot() {
            return self.require_reachable_in_snapshot(who, id).map(|()| inode);
        }
        // A caller who logged in by name alone could claim to be an administrator, or the owner of
        // the cluster's own files. So the modes of those files are not enough to protect them.
        if !who.is_trusted()
            && let Some(system) = self.directories.get(InodeId::ROOT, SYSTEM_DIR.as_bytes())
            && self.inodes.upwards(Some(id)).any(|above| above == system)
        {
            return Err(system_dir_denied());
        }
        if inode.open_count > 0 && who.owns(&inode) {
            return Ok(inode);
        }
        let mut refusal = not_found();
        let first = (inode.links > 0).then_some(InodeId(inode.parent));
        for parent in first.into_iter().chain(self.directories.other_parents_of(id)) {
            let search = |directory: &LoadedInode| who.require(SEARCH, directory);
            match self.climb(parent, search) {
                Ok(()) => return Ok(inode),
                Err(error) => refusal = error,
            }
        }
        Err(refusal)
    }

    /// Checks that the snapshot covers the inode, and that the caller can reach it: with the rights
    /// of today as far as the snapshot's root, and from there with those that it recorded.
    fn require_reachable_in_snapshot(&self, who: &Credentials, id: InodeId) -> Result<()> {
        let Some(epoch) = self.epoch_of(id) else {
            // It is a `.snapshot` directory.
            return who.require(SEARCH, &*self.by_id(who, id.live())?);
        };
        if !self.is_shown_to(who, epoch) {
            return Err(not_found());
        }
        let view = View::of(epoch, &self.snapshots.get(epoch));
        who.require(SEARCH, &*self.by_id(who, view.root)?)?;
        if id.live() == view.root {
            return Ok(());
        }
        let mut outcome = Err(not_found());
        for parent in self.parents_in(&view, id.live()) {
            let above = |id: &InodeId| {
                (*id != view.root).then(|| self.parents_in(&view, *id).pop()).flatten()
            };
            let way = Vec::from_iter(std::iter::successors(Some(parent), above).take(CLIMB_MAX));
            if way.last() == Some(&view.root) {
                let mut rows = way.iter().flat_map(|directory| self.inode_at(*directory, epoch));
                outcome = rows.try_for_each(|row| who.require(SEARCH, &row));
            }
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// A path of a live inode. If the search for one gives up, the result names the inode by its
    /// number, in the form that HDFS uses.
    pub(crate) fn path_of(&self, inode: InodeId) -> Bytes {
        let (mut path, mut budget) = (Vec::new(), NAMES_SEARCHED_MAX);
        for id in self.inodes.upwards(Some(inode)).filter(|id| *id != InodeId::ROOT) {
            let entries = self.directories.list(InodeId(self.inode(id).parent)).take(budget);
            let found = entries.enumerate().find(|(_, (_, child))| *child == id);
            let Some((searched, (name, _))) = found.filter(|_| path.len() < PATH_BYTES_MAX) else {
                return [format!("/.reserved/.inodes/{id}").as_bytes(), &path].concat().into();
            };
            (path, budget) = ([b"/", name, &path].concat(), budget - searched - 1);
        }
        if path.is_empty() { "/".into() } else { path.into() }
    }

    /// Whether the target is a file that the caller has open for writing.
    pub(crate) fn is_open_for_write(&self, who: &Credentials, target: &Option<Target>) -> bool {
        target.as_ref().is_some_and(|target| self.is_opened_with(who, target, OpenMode::Write))
    }

    pub(crate) fn is_open_by(&self, who: &Credentials, target: &Target) -> bool {
        [OpenMode::Write, OpenMode::Reference]
            .into_iter()
            .any(|open_mode| self.is_opened_with(who, target, open_mode))
    }

    fn is_opened_with(&self, who: &Credentials, target: &Target, open_mode: OpenMode) -> bool {
        let Some(session) = target.opened_in.filter(|_| target.path.is_empty()) else {
            return false;
        };
        self.open_files.is_open(SessionId(session), InodeId(target.base), open_mode)
            && self.own_session(who, session).is_ok()
    }

    /// Checks that the session in a request is alive and is the caller's.
    pub(crate) fn own_session(&self, who: &Credentials, field: u64) -> Result<SessionId> {
        self.sessions.require_own(who.name(), SessionId(field))
    }

    /// Runs `check` on each directory from `id` up to the root. Fails with `NotFound` if the
    /// directory is in a deleted tree.
    pub(crate) fn climb(
        &self,
        mut id: InodeId,
        check: impl Fn(&LoadedInode) -> Result<()>,
    ) -> Result<()> {
        for _ in 0..CLIMB_MAX {
            let directory = self.find(id).filter(|found| found.links > 0).ok_or_else(not_found)?;
            check(&directory)?;
            if id == InodeId::ROOT {
                return Ok(());
            }
            id = InodeId(directory.parent);
        }
        fail!(NameTooLong, "the directory is more than {CLIMB_MAX} levels deep")
    }
}

/// Whether a name is that of the directory of the cluster's own files, which this caller may not
/// see.
pub(crate) fn is_hidden_system_dir(who: &Credentials, directory: InodeId, name: &[u8]) -> bool {
    is_system_dir(directory, name) && !who.is_trusted()
}

/// Fails if an inode that is to be changed is in a snapshot.
pub(crate) fn require_live(id: InodeId) -> Result<()> {
    if id.is_in_snapshot() {
        fail!(ReadOnlySnapshot, "Read-only file system: a snapshot cannot be changed");
    }
    Ok(())
}

fn system_dir_denied() -> Error {
    let message = format!("Permission denied: /{SYSTEM_DIR} takes an administrator's token");
    Error::new(ErrorKind::PermissionDenied, message)
}

fn is_dots(name: &Bytes) -> bool {
    name == "." || name == ".."
}

fn names_in_reverse(path: &Bytes) -> Result<Vec<Bytes>> {
    if path.len() > PATH_BYTES_MAX {
        fail!(NameTooLong, "the path is longer than the limit of {PATH_BYTES_MAX} bytes");
    }
    if path.contains(&0) {
        fail!(InvalidInput, "a path cannot hold a NUL byte");
    }
    let names = path.rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty());
    let names: Vec<Bytes> = names.map(|name| path.slice_ref(name)).collect();
    if names.len() > PATH_DEPTH_MAX {
        fail!(NameTooLong, "the path is deeper than the limit of {PATH_DEPTH_MAX} levels");
    }
    if names.iter().any(|name| name.len() > NAME_BYTES_MAX) {
        fail!(NameTooLong, "a name is longer than the limit of {NAME_BYTES_MAX} bytes");
    }
    Ok(names)
}
