//! Deciding which attributes a restore sets.

use keelfs_proto::acl::{Acl, AclEdit};

use crate::types::{AttributeChanges, Defaults, FileKind, InodeStatus};

const SET_USER: u32 = 0o4000;
const SET_GROUP: u32 = 0o2000;

/// The changes that give an inode the attributes of `old`, and what of that the caller may not do.
///
/// Only an administrator can give an inode away, or to a group that they are not in. The bits that
/// were meant for the old owner or group are then withheld from the new one.
pub(super) fn changes(
    caller: &Defaults,
    old: &InodeStatus,
    now: &InodeStatus,
) -> (AttributeChanges, Option<String>) {
    let may_set_owner = old.owner == now.owner || caller.admin;
    let may_set_group =
        old.group == now.group || caller.admin || caller.groups.contains(&old.group);
    let (mut mode, mut shortfall) = (old.mode, None);
    if !may_set_group {
        // The old group's members now count as others, who so get no more than that group had.
        mode &= !(SET_GROUP | 0o077) | (mode >> 3 & 0o7);
        shortfall = Some(format!("its group is {:?}, and not {:?}", now.group, old.group));
    }
    if !may_set_owner {
        mode &= !(SET_USER | SET_GROUP);
        shortfall = Some(format!("its owner is {:?}, and not {:?}", now.owner, old.owner));
    }
    let has_permissions = old.kind != FileKind::Symlink;
    let acl = || Acl::from_stored(mode, old.acl.as_ref().map(|stored| &*stored.0));
    let changes = AttributeChanges {
        mode: (has_permissions && mode != now.mode).then_some(mode),
        acl: (has_permissions && old.acl != now.acl).then(|| AclEdit::Replace(acl())),
        owner: (may_set_owner && old.owner != now.owner).then(|| old.owner.clone()),
        group: (may_set_group && old.group != now.group).then(|| old.group.clone()),
        modified: (old.modified != now.modified).then_some(old.modified),
        accessed: (old.accessed != now.accessed).then_some(old.accessed),
    };
    (changes, shortfall)
}

/// Whether the live inode `now` is the one that `old` was, and has not been written to since.
pub(super) fn is_unwritten(old: &InodeStatus, now: &InodeStatus) -> bool {
    (old.inode.live(), old.overwrites, old.length) == (now.inode, now.overwrites, now.length)
        && !now.is_leased()
}

/// Whether `now` may be what an earlier restore has made of `old`. For a regular file, only its
/// extents can tell.
pub(super) fn resembles(old: &InodeStatus, now: &InodeStatus) -> bool {
    let outline =
        |status: &InodeStatus| (status.kind, status.length, status.modified, status.device);
    outline(old) == outline(now)
        && old.symlink == now.symlink
        && now.links <= old.links
        && !now.is_leased()
}

pub(super) fn has_same_permissions(old: &InodeStatus, now: &InodeStatus) -> bool {
    (old.mode, &old.acl, &old.owner, &old.group) == (now.mode, &now.acl, &now.owner, &now.group)
}
