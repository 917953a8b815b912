//! Permission checks: what a caller may do with an inode, by its owner, group, mode and ACL.

use keelfs_proto::acl::Acl;
use keelfs_proto::wire::{self, Ownership, Target};
use keelfs_proto::{Result, fail};

use super::acls::Acls;
use super::inode::{SET_GROUP, SET_USER, STICKY};
use super::principals::{Principals, check_principal};
use crate::schema::{Caller, Inode};
use crate::store::Table;

pub(crate) const READ: u32 = 4;
pub(crate) const WRITE: u32 = 2;
pub(crate) const SEARCH: u32 = 1;
/// What it takes to list a directory, and so to have it counted in a total.
pub(crate) const LIST: u32 = READ | SEARCH;

/// A caller, with its names turned into the numbers that inodes hold.
#[derive(Clone)]
pub struct Credentials<'a> {
    caller: &'a Caller,
    user: Option<u32>,
    groups: Vec<u32>,
    /// A copy of the ACLs. It is current for all of an edit's checks, since an edit checks
    /// before it changes anything.
    acls: Table<u64, wire::Acl>,
    /// The caller will change what it looks up, so a path that ends in a snapshot is refused. That
    /// is the one place where snapshots are made read-only.
    pub(crate) is_changing: bool,
}

impl<'a> Credentials<'a> {
    pub(crate) fn new(caller: &'a Caller, principals: &Principals, acls: &Acls) -> Self {
        Credentials {
            caller,
            user: principals.id_of(&caller.user),
            groups: caller.groups.iter().filter_map(|name| principals.id_of(name)).collect(),
            acls: acls.acls().clone(),
            is_changing: false,
        }
    }

    /// The same caller, for a path that a change only reads.
    pub(crate) fn for_reading(&self) -> Credentials<'a> {
        Credentials { is_changing: false, ..self.clone() }
    }

    /// Clears the set-id bits, unless the caller is the file's owner or an administrator. Nobody
    /// else may change a program and have it still run with the owner's rights.
    pub(crate) fn clear_setid_bits(&self, file: &mut Inode) {
        if !self.owns(file) {
            file.mode &= !(SET_USER | SET_GROUP);
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.caller.user
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.caller.admin
    }

    /// Whether the caller may reach the cluster's own files, in `/.keelfs`. That takes an
    /// administrator with a token, and not just a login by name. Anyone with access there could put
    /// back the record of a job that has ended, and so run the job again.
    pub(crate) fn is_trusted(&self) -> bool {
        self.caller.admin && !self.caller.unproven
    }

    pub(crate) fn is_in_group(&self, group: &str) -> bool {
        self.is_admin() || self.caller.groups.iter().any(|own| own == group)
    }

    pub(crate) fn owns(&self, inode: &Inode) -> bool {
        self.is_admin() || self.user == Some(inode.owner)
    }

    /// Whether the caller has the `wanted` rights to `inode`. Every check of a mode or an ACL comes
    /// here.
    pub(crate) fn may(&self, wanted: u32, inode: &Inode) -> bool {
        let in_group = self.groups.contains(&inode.group);
        let shift = match self.user == Some(inode.owner) {
            _ if self.is_admin() => return true,
            true => 6,
            false if inode.acl_id().is_some() => {
                let stored = self.acls.get(inode.acl).expect("an ACL outlives its inodes");
                let acl = Acl::from_stored(inode.mode, Some(&stored));
                return acl.grants(wanted, self.name(), &self.caller.groups, in_group);
            }
            false if in_group => 3,
            false => 0,
        };
        inode.mode >> shift & wanted == wanted
    }

    pub(crate) fn require(&self, wanted: u32, inode: &Inode) -> Result<()> {
        if self.may(wanted, inode) { Ok(()) } else { self.deny(wanted, inode) }
    }

    /// Whether the caller may add and remove names in `directory`. As in HDFS, the rights to enter
    /// and to write may come from different groups of an ACL.
    pub(crate) fn require_changeable(&self, directory: &Inode) -> Result<()> {
        let may = self.may(SEARCH, directory) && self.may(WRITE, directory);
        if may { Ok(()) } else { self.deny(WRITE | SEARCH, directory) }
    }

    fn deny(&self, wanted: u32, inode: &Inode) -> Result<()> {
        let verb = match wanted {
            SEARCH => "enter a directory on the way",
            _ if wanted & WRITE == 0 => "read it",
            _ if inode.is_directory() => "change the directory",
            _ => "write to it",
        };
        let (user, mode) = (self.name(), inode.mode);
        let acl = if inode.acl_id().is_none() { "" } else { ", with an ACL" };
        fail!(
            PermissionDenied,
            "Permission denied: user {user:?} may not {verb} (mode {mode:04o}{acl})"
        )
    }

    /// Requires the `wanted` rights, unless the caller owns the file and has it open. Such an owner
    /// need not be checked again, since they could change the mode anyway.
    pub(crate) fn require_if_closed(
        &self,
        wanted: u32,
        inode: &Inode,
        target: &Option<Target>,
    ) -> Result<()> {
        let is_open = target.as_ref().is_some_and(|target| target.opened_in.is_some());
        if is_open && self.owns(inode) { Ok(()) } else { self.require(wanted, inode) }
    }

    pub(crate) fn require_owner(&self, inode: &Inode) -> Result<()> {
        if !self.owns(inode) {
            fail!(PermissionDenied, "Permission denied: user {:?} is not the owner", self.name());
        }
        Ok(())
    }

    /// Whether the caller may take the name of `inode` out of `directory`.
    pub(crate) fn require_removable(&self, directory: &Inode, inode: &Inode) -> Result<()> {
        self.require_changeable(directory)?;
        if directory.mode & STICKY != 0 && !self.owns(directory) && !self.owns(inode) {
            let user = self.name();
            fail!(
                PermissionDenied,
                "Permission denied: the directory is sticky, and user {user:?} is not the owner"
            );
        }
        Ok(())
    }
}

pub(crate) fn check_mode(mode: u32) -> Result<()> {
    if mode > 0o7777 {
        fail!(InvalidInput, "mode {mode:o} has bits beyond 7777");
    }
    Ok(())
}

pub(crate) fn check_ownership(who: &Credentials, ownership: &Option<Ownership>) -> Result<()> {
    let Some(Ownership { owner, group }) = ownership else { return Ok(()) };
    check_principal(owner).and(check_principal(group))?;
    if owner != who.name() && !who.is_admin() {
        fail!(PermissionDenied, "Permission denied: only an administrator may choose the owner");
    }
    Ok(())
}
