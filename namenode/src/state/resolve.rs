//! From a path to an inode, or to the place where one would go.

use bytes::Bytes;
use keelfs_proto::limits::{NAME_BYTES_MAX, PATH_BYTES_MAX, PATH_DEPTH_MAX, SYMLINK_HOPS_MAX};
use keelfs_proto::paths::SYSTEM_DIR;
use keelfs_proto::wire::{Kind, Target};
use keelfs_proto::{Error, ErrorKind, InodeId, Result, fail};

use super::State;
use super::access::{SEARCH, Who};
use super::inode::Found;

/// Renames can build a tree deeper than any path. No operation climbs further than this.
const CLIMB_MAX: usize = 4 * PATH_DEPTH_MAX;

/// Where a path ends.
pub(super) struct Place {
    /// The last directory on the way that exists.
    pub(super) directory: Found,
    /// The directories on the way that do not.
    pub(super) missing: Vec<Bytes>,
    /// Empty if the path ends without a name: the root, `.`, `..` or a bare inode.
    pub(super) name: Bytes,
    pub(super) found: Option<Found>,
}

impl Place {
    pub(super) fn existing(&self) -> Result<Found> {
        self.found.ok_or_else(not_found)
    }

    /// What the path names, where the name itself is to be removed.
    pub(super) fn existing_entry(&self) -> Result<Found> {
        if self.name.is_empty() {
            fail!(
                InvalidInput,
                "the root, `.`, `..` and what lies behind `LINK/` cannot be removed, moved or replaced"
            );
        }
        self.existing()
    }
}

pub(super) fn not_found() -> Error {
    Error::new(ErrorKind::NotFound, "No such file or directory")
}

impl State {
    pub(crate) fn lookup(&self, who: &Who, target: &Option<Target>) -> Result<Found> {
        self.resolve(who, target)?.existing()
    }

    pub(super) fn resolve(&self, who: &Who, target: &Option<Target>) -> Result<Place> {
        let Some(target) = target else { fail!(InvalidInput, "the request names no path") };
        let mut ahead = names_in_reverse(&target.path)?;
        let mut here = match target.base == 0 || target.path.starts_with(b"/") {
            true => self.find(InodeId::ROOT).ok_or_else(not_found)?,
            false if self.is_held(who, target) => self.inode(InodeId(target.base)),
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
            if is_closed(who, here.id, &name) {
                return Err(closed());
            }
            let Some(id) = self.entries.get((here.id, &name)) else {
                if ahead.iter().any(is_dots) {
                    return Err(not_found());
                }
                let mut missing: Vec<Bytes> =
                    [name].into_iter().chain(ahead.into_iter().rev()).collect();
                let name = missing.pop().expect("it starts with one name");
                return Ok(Place { directory: here, missing, name, found: None });
            };
            let next = self.inode(InodeId(id));
            if next.kind() == Kind::Symlink && (target.follow || !ahead.is_empty()) {
                hops += 1;
                if hops > SYMLINK_HOPS_MAX {
                    fail!(TooManySymlinks, "Too many levels of symbolic links");
                }
                let points_to = self.symlinks.get(next.id).expect("a link has a target");
                ahead.extend(names_in_reverse(&points_to)?);
                if points_to.starts_with(b"/") {
                    here = self.inode(InodeId::ROOT);
                }
            } else if ahead.is_empty() {
                return Ok(Place { directory: here, missing: Vec::new(), name, found: Some(next) });
            } else {
                here = next;
            }
        }
        Ok(Place { directory: here, missing: Vec::new(), name: Bytes::new(), found: Some(here) })
    }

    /// An inode by number. Numbers are easy to guess, so the caller must be able to reach it by
    /// some path too. An open file that has lost its names is its owner's alone.
    pub(super) fn by_id(&self, who: &Who, id: InodeId) -> Result<Found> {
        let inode = self.find(id).ok_or_else(not_found)?;
        // Modes would let in whoever gives an administrator's name, or that of its owner.
        if !who.is_trusted()
            && let Some(system) = self.entries.get((InodeId::ROOT, SYSTEM_DIR.as_bytes()))
            && self.upwards(id).any(|above| above.0 == system)
        {
            return Err(closed());
        }
        if inode.holds > 0 && who.owns(&inode) {
            return Ok(inode);
        }
        let mut refusal = not_found();
        let first = (inode.links > 0).then_some(InodeId(inode.parent));
        for parent in first.into_iter().chain(self.other_parents.keys_under(id)) {
            let search = |directory: &Found| who.require(SEARCH, directory);
            match self.climb(parent, search) {
                Ok(()) => return Ok(inode),
                Err(error) => refusal = error,
            }
        }
        Err(refusal)
    }

    /// Checks each directory from `id` up to the root. One in a deleted tree is not found.
    pub(super) fn climb(
        &self,
        mut id: InodeId,
        check: impl Fn(&Found) -> Result<()>,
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

/// Whether it is the directory of the cluster's own files, and not for this caller.
pub(super) fn is_closed(who: &Who, directory: InodeId, name: &[u8]) -> bool {
    directory == InodeId::ROOT && name == SYSTEM_DIR.as_bytes() && !who.is_trusted()
}

fn closed() -> Error {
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
