//! The mode, ACL and group that a new output takes over from the one that it replaces.

use keelfs_client::{Acl, AclEdit, Attributes, Status};

/// The set-id and sticky bits.
const SPECIAL_BITS: u32 = 0o7000;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rights {
    acl: Acl,
    special_bits: u32,
    /// `None` if the rights hold for any group.
    group: Option<String>,
}

impl Rights {
    pub(super) fn of(status: &Status) -> Rights {
        Rights {
            acl: status.acl.clone().unwrap_or_else(|| Acl::from_mode(status.mode)),
            special_bits: if status.is_dir() { status.mode & SPECIAL_BITS } else { 0 },
            group: Some(status.group.clone()),
        }
    }

    /// What a new file would get from the default ACL of a directory with these rights, if it has
    /// one.
    pub(super) fn for_new_file(&self) -> Option<Rights> {
        let acl = self.acl.inherited(0o666, false)?;
        Some(Rights { acl, special_bits: 0, group: self.group.clone() })
    }

    /// Rights that give nobody more than either of the two. A job's part files have nothing to do
    /// with the old ones of the same names, so if one old file was private, all new ones are.
    pub(super) fn common(self, other: Rights) -> Rights {
        if self == other {
            return self;
        }
        let (one, other) = match self.group == other.group {
            true => (self, other),
            false => (self.for_any_group(), other.for_any_group()),
        };
        let acl = Acl::from_mode(one.acl.narrowed_mode() & other.acl.narrowed_mode());
        Rights { acl, special_bits: one.special_bits & other.special_bits, group: one.group }
    }

    /// Rights that are safe whichever group the file gets. Under another group, any user could be a
    /// member or not, so the group and the others both get only the bits that both had.
    fn for_any_group(self) -> Rights {
        let mode = self.acl.narrowed_mode();
        let shared = mode >> 3 & mode & 7;
        Rights { acl: Acl::from_mode(mode & 0o700 | shared << 3 | shared), group: None, ..self }
    }

    /// The change that gives `new` these rights, or `None` if it has them. `may_choose` says
    /// whether the submitter may give a file to a group.
    pub(super) fn change_for(
        &self,
        new: &Status,
        may_choose: impl Fn(&str) -> bool,
    ) -> Option<Attributes> {
        let is_possible = |group: &String| *group == new.group || may_choose(group);
        let wanted = match self.group.as_ref().is_none_or(is_possible) {
            true => self.clone(),
            false => self.clone().for_any_group(),
        };
        if wanted == Rights::of(new) {
            return None;
        }
        let mut change = Attributes::new().mode(wanted.special_bits | wanted.acl.mode());
        // A cluster whose upgrade is unfinished has no ACLs, and refuses any edit of one.
        if wanted.acl.is_extended() || new.acl.is_some() {
            change = change.acl(AclEdit::Replace(wanted.acl));
        }
        Some(wanted.group.into_iter().fold(change, Attributes::group))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rights(mode: u32, group: Option<&str>) -> Rights {
        Rights { acl: Acl::from_mode(mode), special_bits: 0, group: group.map(Into::into) }
    }

    #[test]
    fn common_rights_give_nobody_more_than_either() {
        let [staff, sales] = [Some("staff"), Some("sales")];
        for (one, other, common) in [
            (rights(0o664, staff), rights(0o664, staff), rights(0o664, staff)),
            (rights(0o664, staff), rights(0o640, staff), rights(0o640, staff)),
            (rights(0o640, staff), rights(0o640, sales), rights(0o600, None)),
            (rights(0o604, staff), rights(0o644, sales), rights(0o600, None)),
            (rights(0o664, staff), rights(0o644, sales), rights(0o644, None)),
        ] {
            assert_eq!(one.common(other), common);
        }
    }
}
