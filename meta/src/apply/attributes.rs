//! Modes, ACLs, owners, times and extended attributes.

use keelfs_proto::limits::{XATTR_VALUE_BYTES_MAX, XATTRS_MAX};
use keelfs_proto::wire::{SetAttrs, SetXattr};
use keelfs_proto::{Result, fail, xattr};

use super::context::EditContext;
use crate::namespace::{
    Credentials, LoadedInode, WRITE, check_mode, check_principal, no_such_attribute,
};
use crate::state::State;

impl State {
    pub(crate) fn set_attrs(&mut self, context: &EditContext, op: SetAttrs) -> Result<()> {
        let mut inode = self.lookup(&context.who, &op.target)?;
        self.check_attrs(&context.who, &inode, &op)?;
        if !context.who.owns(&inode) {
            context.who.require(WRITE, &inode)?;
        }
        self.apply_attrs(context, &mut inode, op);
        self.save(&inode);
        Ok(())
    }

    /// Checks all of `op` but the right to set the times, which is left to the caller.
    pub(crate) fn check_attrs(
        &self,
        who: &Credentials,
        inode: &LoadedInode,
        op: &SetAttrs,
    ) -> Result<()> {
        op.mode.map(check_mode).transpose()?;
        op.owner.iter().chain(&op.group).try_for_each(|name| check_principal(name))?;
        if op.mode.is_some() || op.owner.is_some() || op.group.is_some() || op.acl.is_some() {
            who.require_owner(inode)?;
        }
        self.acls.edited_acl(inode, op)?;
        if op.owner.as_ref().is_some_and(|owner| owner != who.name()) && !who.is_admin() {
            fail!(
                PermissionDenied,
                "Permission denied: only an administrator may change the owner"
            );
        }
        if let Some(group) = &op.group
            && !who.is_in_group(group)
            && *group != self.principals.name_of(inode.group)
        {
            fail!(PermissionDenied, "Permission denied: user {:?} is not in {group:?}", who.name());
        }
        Ok(())
    }

    /// Sets attributes that have passed [`State::check_attrs`]. The caller saves the inode.
    pub(crate) fn apply_attrs(
        &mut self,
        context: &EditContext,
        inode: &mut LoadedInode,
        op: SetAttrs,
    ) {
        // The old ACL may be released below, before the inode is saved.
        self.keep(inode.id);
        let before = **inode;
        let acl = self.acls.edited_acl(inode, &op).expect("the edit was checked");
        inode.mode = op.mode.unwrap_or(inode.mode);
        if let Some(acl) = &acl {
            self.acls.set_acl(inode, acl);
        }
        inode.owner = op.owner.map_or(inode.owner, |owner| self.principals.intern(&owner));
        inode.group = op.group.map_or(inode.group, |group| self.principals.intern(&group));
        let modified = op.modified.unwrap_or(inode.modified);
        let accessed = op.accessed.unwrap_or(inode.accessed());
        inode.set_times(modified, accessed, context.time);
        if op.mode.is_some() || acl.is_some() {
            self.limit_set_group(&context.who, inode);
        }
        self.note_attributes(&before, inode);
    }

    pub(crate) fn set_xattr(&mut self, context: &EditContext, op: SetXattr) -> Result<()> {
        let mut inode = self.lookup(&context.who, &op.target)?;
        xattr::check_name(&op.name, context.who.is_admin())?;
        context.who.require(WRITE, &inode)?;
        let exists = self.xattrs.contains((inode.id, &op.name));
        match (op.exists, exists) {
            (Some(true), false) => return Err(no_such_attribute()),
            (Some(false), true) => fail!(AlreadyExists, "the attribute exists"),
            _ => {}
        }
        match &op.value {
            Some(value) if value.len() > XATTR_VALUE_BYTES_MAX => {
                fail!(LimitExceeded, "a value is limited to {XATTR_VALUE_BYTES_MAX} bytes")
            }
            Some(_) if !exists && self.xattrs.names(inode.id).count() >= XATTRS_MAX => {
                fail!(LimitExceeded, "an inode has at most {XATTRS_MAX} extended attributes")
            }
            None if !exists => return Err(no_such_attribute()),
            _ => self.change_xattr(inode.id, &op.name, op.value),
        }
        inode.touch_attributes(context.time);
        self.save(&inode);
        Ok(())
    }
}
