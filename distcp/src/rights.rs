//! Who may use a copy. The job and the in-process copy both follow these rules.
//!
//! With an ACL, a mode's group bits are the mask: the most that any named user or group gets. On a
//! file without that ACL they would be the rights of its whole group. So a mode never travels
//! alone. It goes with its ACL, or is [narrowed](Rights::narrowed) first.

use std::io;

use keelfs_client::{Acl, AclEntry, AclScope, AclTag, Status};

pub(crate) const OWNER_BITS: u32 = 0o700;
const GROUP_BITS: u32 = 0o070;
pub(crate) const PERMISSION_BITS: u32 = 0o777;
const SET_USER_ID: u32 = 0o4000;
pub(crate) const SET_GROUP_ID: u32 = 0o2000;
pub(crate) const OWNER_WRITES: u32 = 0o200;
/// The mode bits that are safe under another owner: all but set-user-id and set-group-id.
pub(crate) const PORTABLE_BITS: u32 = 0o1777;

/// `mode` without the rights that the group and others lack in `limit`.
pub fn no_more_open(mode: u32, limit: u32) -> u32 {
    mode & (limit | OWNER_BITS)
}

/// A mode and the ACL that goes with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rights {
    mode: u32,
    /// The ACL, or `None` if it has only the three entries of the mode.
    acl: Option<Acl>,
}

impl Rights {
    pub(crate) fn plain(mode: u32) -> Rights {
        Rights { mode, acl: None }
    }

    /// The permission bits come from `acl`, and only the set-id and sticky bits from `mode`.
    pub(crate) fn new(mode: u32, acl: Acl) -> Rights {
        Rights { mode: mode & !PERMISSION_BITS | acl.mode(), acl: acl.is_extended().then_some(acl) }
    }

    /// The rights of a file or directory in KeelFS.
    pub fn of(status: &Status) -> Rights {
        Rights { mode: status.mode, acl: status.acl.clone() }
    }

    /// What is safe to assume of a file whose ACL could not be read: that only its owner may use
    /// it.
    pub(crate) fn private(mode: u32) -> Rights {
        Rights::plain(mode & (!PERMISSION_BITS | OWNER_BITS))
    }

    /// The rights of a file that is copied without its attributes into `directory`. `asked` is the
    /// mode that the copy asks for.
    ///
    /// Under a new name, the copy gets what `open(2)` would give it. If it replaces a file, the
    /// copy takes that file's ACL, as it would if `cp` wrote into the file, and gives nobody but
    /// the owner a right that the file did not.
    pub(crate) fn of_copy(
        asked: u32,
        umask: u32,
        directory: &Rights,
        replaced: Option<&Rights>,
    ) -> Rights {
        match (replaced, directory.passed_on(asked, false)) {
            (None, inherited) => inherited.unwrap_or(Rights::plain(asked & !umask)),
            (Some(old), inherited) => {
                let umask = if inherited.is_some() || old.acl.is_some() { 0 } else { umask };
                old.with_mode(asked & !umask & (old.mode | OWNER_BITS))
            }
        }
    }

    /// The mode that a copy of a file with these rights asks for. It is the narrowed mode, unless
    /// the copy is to get an ACL for the same users and groups that gives none of them more. A copy
    /// within a team's directory thus stays open to the team.
    pub(crate) fn asked_in(&self, directory: &Rights, replaced: Option<&Rights>) -> u32 {
        let shared = |acl: &Acl| {
            let entries = acl.entries().filter(|entry| entry.scope == AclScope::Access);
            Vec::from_iter(entries.map(|entry| (acl.effective(&entry), entry.tag)))
        };
        let copy = Rights::of_copy(self.mode, 0, directory, replaced);
        let is_no_wider = self.acl.as_ref().zip(copy.acl.as_ref()).is_some_and(|(own, copy)| {
            let (own, copy) = (shared(own), shared(copy));
            let mut pairs = own.iter().zip(&copy);
            own.len() == copy.len()
                && pairs.all(|(own, copy)| own.1 == copy.1 && copy.0 & !own.0 == 0)
        });
        if is_no_wider { self.mode } else { self.narrowed() }
    }

    /// The rights that this directory's default ACL gives a new entry that asks for `mode`.
    fn passed_on(&self, mode: u32, is_directory: bool) -> Option<Rights> {
        Some(Rights::new(mode, self.acl.as_ref()?.inherited(mode, is_directory)?))
    }

    pub(crate) fn mode(&self) -> u32 {
        self.mode
    }

    pub(crate) fn acl(&self) -> Option<&Acl> {
        self.acl.as_ref()
    }

    /// The ACL, which for plain rights has the three entries of the mode.
    pub(crate) fn whole_acl(&self) -> Acl {
        self.acl.clone().unwrap_or_else(|| Acl::from_mode(self.mode))
    }

    /// The most open mode that, without the ACL, gives nobody more than these rights do.
    pub fn narrowed(&self) -> u32 {
        self.acl
            .as_ref()
            .map_or(self.mode, |acl| self.mode & !PERMISSION_BITS | acl.narrowed_mode())
    }

    /// Fails if these rights would give someone more on a local disk. Linux ignores an ACL whose
    /// mask is empty, so the users whom it names get the rights of others. KeelFS and HDFS give
    /// them none.
    pub(crate) fn require_same_on_linux(&self) -> io::Result<()> {
        if self.mode & GROUP_BITS == 0 && self.narrowed() != self.mode {
            let cause = "Linux does not enforce an ACL whose mask is empty";
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        }
        Ok(())
    }

    /// The rights for a copy that has another owner than its source. The copy must not run as that
    /// owner, so it loses the set-user-id bit.
    pub(crate) fn under_another_owner(&self) -> Rights {
        self.with_mode(self.mode & !SET_USER_ID)
    }

    /// The rights for a copy that has another group than its source. The new group's members may
    /// have been others or in a named group, and the old group's members become others. So the
    /// group and others get only what all of those had: 640 becomes 600, and 664 becomes 644.
    pub(crate) fn under_another_group(&self) -> Rights {
        let acl = self.whole_acl();
        let is_shared = |tag: &AclTag| matches!(tag, AclTag::OwningGroup | AclTag::Other);
        let narrow = |entry: AclEntry| {
            let peers = acl.entries().filter(|peer| {
                peer.scope == entry.scope
                    && (is_shared(&peer.tag)
                        || matches!(
                            (&entry.tag, &peer.tag),
                            (AclTag::OwningGroup, AclTag::Group(_))
                        ))
            });
            let common = peers.fold(0o7, |common, peer| common & acl.effective(&peer));
            if is_shared(&entry.tag) { AclEntry { rights: common, ..entry } } else { entry }
        };
        let narrowed = Acl::from_entries(acl.entries().map(narrow)).expect("only rights change");
        Rights::new(self.mode & !SET_GROUP_ID, narrowed)
    }

    /// These rights as `chmod` to `mode` would leave them.
    #[must_use]
    pub(crate) fn with_mode(&self, mode: u32) -> Rights {
        let stored = self.acl.as_ref().and_then(Acl::to_stored);
        Rights::new(mode, Acl::from_stored(mode, stored.as_ref()))
    }

    /// The line in a report for a copy that has the narrowed mode in place of these rights.
    pub(crate) fn loss(&self, cause: impl std::fmt::Display) -> String {
        format!("the ACL was not kept, and the mode is {:03o}: {cause}", self.narrowed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rights(text: &str) -> Rights {
        Rights::new(0, text.parse().unwrap())
    }

    #[test]
    fn a_new_name_inherits_and_an_old_one_keeps_its_acl() {
        let (bare, team) = (rights("u::7,g::5,o::5"), rights("u::7,g::0,o::0,d:u:bob:7"));
        let (closed, shared) = (rights("u::6,g::4,o::0"), rights("u::6,u:eve:6,g::0,o::0"));
        for (asked, directory, replaced, expected) in [
            (0o666, &bare, None, "u::6,g::4,o::4"),
            (0o666, &team, None, "u::6,u:bob:7,g::0,m::6,o::0"),
            (0o600, &team, None, "u::6,u:bob:7,g::0,m::0,o::0"),
            (0o777, &team, Some(&closed), "u::7,g::4,o::0"),
            (0o666, &bare, Some(&shared), "u::6,u:eve:6,g::0,m::6,o::0"),
            (0o644, &team, Some(&shared), "u::6,u:eve:6,g::0,m::4,o::0"),
        ] {
            assert_eq!(Rights::of_copy(asked, 0o022, directory, replaced), rights(expected));
        }
    }
}
