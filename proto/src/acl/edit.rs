//! Changing an ACL, with the results of `setfacl` and of HDFS.

use super::{Acl, AclEntry, AclScope, AclTag, Entries};
use crate::limits::{ACL_ENTRIES_MAX, ACL_NAME_BYTES_MAX, NAME_BYTES_MAX, is_principal_name};
use crate::{Result, fail};

/// The entries without which an ACL is not whole.
const BASE: [AclTag; 3] = [AclTag::Owner, AclTag::OwningGroup, AclTag::Other];

/// A change to an ACL. Unless it gives a mask, a scope that it changes gets the narrowest mask that
/// limits no entry. A default ACL takes the owner's, group's and others' entries that it lacks from
/// the access ACL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AclEdit {
    /// Replaces each scope for which it has entries, as `setfacl --set` does.
    Set(Vec<AclEntry>),
    /// Adds entries or changes their rights, as `setfacl -m` does.
    Modify(Vec<AclEntry>),
    /// Removes these entries, whatever their rights, as `setfacl -x` does.
    Remove(Vec<AclEntry>),
    /// Removes the default ACL, as `setfacl -k` does.
    RemoveDefault,
    /// Leaves only the entries of the owner, the owning group and others, as `removeAcl` does in
    /// HDFS. The group gets all the rights of its entry, also those that the mask held back.
    RemoveAll,
    /// Makes the ACL exactly this one, in both scopes.
    Replace(Acl),
}

impl Acl {
    /// What `edit` makes of it, or why the result would not be valid.
    pub fn edited(&self, edit: &AclEdit) -> Result<Acl> {
        let mut acl = self.clone();
        let given = match edit {
            AclEdit::Replace(whole) => return Ok(whole.clone()),
            AclEdit::Set(given) | AclEdit::Modify(given) | AclEdit::Remove(given) => &given[..],
            AclEdit::RemoveDefault => return Ok(Acl { default: Entries::new(), ..acl }),
            AclEdit::RemoveAll => {
                acl.access.retain(|tag, _| BASE.contains(tag));
                return Ok(Acl { default: Entries::new(), ..acl });
            }
        };
        for scope in [AclScope::Access, AclScope::Default] {
            let (given, access) = (in_scope(given, scope)?, acl.access.clone());
            let entries = acl.scope_mut(scope);
            let count = entries.len();
            let gives_mask = given.contains_key(&AclTag::Mask);
            match edit {
                _ if given.is_empty() => continue,
                AclEdit::Set(_) => *entries = given,
                AclEdit::Modify(_) => entries.extend(given),
                _ => entries.retain(|tag, _| !given.contains_key(tag)),
            }
            let is_removal = matches!(edit, AclEdit::Remove(_));
            if is_removal && entries.len() == count {
                continue;
            }
            if scope == AclScope::Default && !entries.is_empty() {
                BASE.into_iter()
                    .for_each(|tag| _ = entries.entry(tag.clone()).or_insert(access[&tag]));
            }
            let needs_mask = entries.keys().any(|tag| tag.name().is_some());
            if gives_mask && is_removal && needs_mask {
                fail!(
                    InvalidInput,
                    "Invalid ACL: the mask is needed while it names users or groups"
                );
            }
            if !gives_mask && (needs_mask || entries.contains_key(&AclTag::Mask)) {
                let masked = entries.iter().filter(|(tag, _)| tag.is_masked());
                entries.insert(AclTag::Mask, masked.fold(0, |all, (_, rights)| all | rights));
            }
            if scope == AclScope::Access || !entries.is_empty() {
                check_scope(entries)?;
            }
        }
        Ok(acl)
    }

    /// The ACL of these entries, which must include the owner's, the owning group's and the
    /// others'.
    pub fn from_entries(entries: impl IntoIterator<Item = AclEntry>) -> Result<Acl> {
        let entries = Vec::from_iter(entries);
        if entries.iter().all(|entry| entry.scope != AclScope::Access) {
            check_scope(&Entries::new())?;
        }
        Acl::from_mode(0).edited(&AclEdit::Set(entries))
    }
}

fn in_scope(given: &[AclEntry], scope: AclScope) -> Result<Entries> {
    let mut entries = Entries::new();
    for entry in given.iter().filter(|entry| entry.scope == scope) {
        // A colon or a comma would make the text of the ACL say something else.
        let is_name = |name: &str| is_principal_name(name) && !name.contains([':', ',']);
        if !entry.tag.name().is_none_or(is_name) {
            fail!(
                InvalidInput,
                "Invalid ACL: a name is 1 to {NAME_BYTES_MAX} bytes, without colons, commas or \
                 control characters"
            );
        } else if entry.rights > 7 {
            fail!(InvalidInput, "Invalid ACL: rights are 0 to 7, not {}", entry.rights);
        } else if entries.insert(entry.tag.clone(), entry.rights).is_some() {
            fail!(InvalidInput, "Invalid ACL: it has two entries for {}", entry.subject());
        }
        check_count(&entries)?;
    }
    Ok(entries)
}

fn check_scope(entries: &Entries) -> Result<()> {
    if !BASE.iter().all(|tag| entries.contains_key(tag)) {
        fail!(InvalidInput, "Invalid ACL: the entries user::, group:: and other:: are required");
    }
    if entries.keys().filter_map(AclTag::name).map(str::len).sum::<usize>() > ACL_NAME_BYTES_MAX {
        fail!(LimitExceeded, "Invalid ACL: its names take more than {ACL_NAME_BYTES_MAX} bytes");
    }
    check_count(entries)
}

fn check_count(entries: &Entries) -> Result<()> {
    if entries.len() > ACL_ENTRIES_MAX {
        fail!(
            LimitExceeded,
            "Invalid ACL: it has at most {ACL_ENTRIES_MAX} access entries and as many defaults"
        );
    }
    Ok(())
}
