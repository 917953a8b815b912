//! The ACLs and extended attributes of this machine's files, and the names of its accounts.
//!
//! Linux passes an ACL as two extended attributes, whose format is in [`keelfs_proto::acl::linux`].
//! What a file system cannot hold is an error of the kind `Unsupported`. Every call here blocks.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Bytes;
use keelfs_client::{Acl, AclEntry, AclScope};
use keelfs_proto::acl::linux::{ACCESS_XATTR, AccountKind, DEFAULT_XATTR, LinuxAcl};
use keelfs_proto::xattr::is_user_name;
use nix::unistd::{Group, User};
use rustix::fs::{self as sys, XattrFlags};
use rustix::io::Errno;

use crate::rights::Rights;

/// The names and values of a file's extended attributes.
pub(crate) type Xattrs = Vec<(OsString, Bytes)>;

/// Linux's limit on a value, and on a list of names.
const VALUE_BYTES_MAX: usize = 64 << 10;

/// A local file or directory, by its path or by an open descriptor.
#[derive(Clone, Copy)]
pub(crate) enum LocalFile<'a> {
    /// A link is followed.
    Named(&'a Path),
    Open(&'a File),
}

impl LocalFile<'_> {
    /// The file's mode and ACL. If KeelFS cannot express the ACL, the rights are
    /// [private](Rights::private), and come with the reason.
    pub(crate) fn rights(self, found: &Metadata) -> io::Result<(Rights, Option<String>)> {
        let mode = found.mode() & 0o7777;
        let has_acls = found.is_file() || found.is_dir();
        let access = if has_acls { self.get(ACCESS_XATTR.as_ref())? } else { None };
        let default = if found.is_dir() { self.get(DEFAULT_XATTR.as_ref())? } else { None };
        if access.is_none() && default.is_none() {
            return Ok((Rights::plain(mode), None));
        }
        let read = || {
            let mut entries = match access {
                Some(value) => decode(&value, AclScope::Access)?,
                None => Acl::from_mode(mode).entries().collect(),
            };
            if let Some(value) = default {
                entries.extend(decode(&value, AclScope::Default)?);
            }
            Acl::from_entries(entries).map_err(unsupported)
        };
        Ok(match read() {
            Ok(acl) => (Rights::new(mode, acl), None),
            Err(error) => (Rights::private(mode), Some(error.to_string())),
        })
    }

    /// Gives the file exactly this ACL, and with that the nine permission bits. On a file system
    /// without ACLs, rights that have no ACL change nothing.
    pub(crate) fn set_acl(self, rights: &Rights, is_directory: bool) -> io::Result<()> {
        let acl = rights.whole_acl();
        let (access, default) = (encode(&acl, AclScope::Access)?, encode(&acl, AclScope::Default)?);
        let set = || {
            if is_directory {
                self.put(DEFAULT_XATTR.as_ref(), default.as_deref())?;
            }
            self.put(ACCESS_XATTR.as_ref(), access.as_deref())
        };
        match set() {
            // `EINVAL` is the answer to an id that this user namespace lacks.
            Err(Errno::NOTSUP | Errno::INVAL) if rights.acl().is_none() => Ok(()),
            Err(Errno::NOTSUP | Errno::INVAL) => Err(unsupported("the file system cannot hold it")),
            set => Ok(set?),
        }
    }

    /// The attributes in `user.`, or `None` if the file system has no extended attributes. The
    /// other namespaces describe one machine, and are not copied.
    pub(crate) fn xattrs(self) -> io::Result<Option<Xattrs>> {
        let mut names = Vec::with_capacity(VALUE_BYTES_MAX);
        let room = rustix::buffer::spare_capacity(&mut names);
        match match self {
            LocalFile::Named(path) => sys::listxattr(path, room),
            LocalFile::Open(file) => sys::flistxattr(file, room),
        } {
            Err(Errno::NOTSUP) => return Ok(None),
            listed => listed?,
        };
        let mut xattrs = Vec::new();
        for name in names.split(|byte| *byte == 0).filter(|name| is_user_name(name)) {
            let name = OsStr::from_bytes(name);
            xattrs.extend(self.get(name)?.map(|value| (name.into(), value)));
        }
        Ok(Some(xattrs))
    }

    /// Sets an attribute in `user.`, or removes it if `value` is `None`.
    pub(crate) fn set_xattr(self, name: &OsStr, value: Option<&[u8]>) -> io::Result<()> {
        if !is_user_name(name.as_bytes()) {
            return Err(unsupported("only those in user. are set on local files"));
        }
        match self.put(name, value) {
            Err(Errno::NOTSUP) => Err(unsupported("the file system has none")),
            // ext4 has one block for all of a file's attributes.
            Err(Errno::NOSPC | Errno::TOOBIG | Errno::RANGE) => {
                Err(unsupported("the file system has no room for it"))
            }
            set => Ok(set?),
        }
    }

    fn get(self, name: &OsStr) -> io::Result<Option<Bytes>> {
        let get = |value: &mut [u8]| match self {
            LocalFile::Named(path) => sys::getxattr(path, name, value),
            LocalFile::Open(file) => sys::fgetxattr(file, name, value),
        };
        // Most files have none, and asking for the length takes no buffer.
        let value = get(&mut []).and_then(|_| {
            let mut value = vec![0; VALUE_BYTES_MAX];
            get(&mut value).map(|length| Bytes::copy_from_slice(&value[..length]))
        });
        match value {
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            value => Ok(Some(value?)),
        }
    }

    fn put(self, name: &OsStr, value: Option<&[u8]>) -> Result<(), Errno> {
        let flags = XattrFlags::empty();
        let put = match (self, value) {
            (LocalFile::Named(path), Some(value)) => sys::setxattr(path, name, value, flags),
            (LocalFile::Open(file), Some(value)) => sys::fsetxattr(file, name, value, flags),
            (LocalFile::Named(path), None) => sys::removexattr(path, name),
            (LocalFile::Open(file), None) => sys::fremovexattr(file, name),
        };
        if put == Err(Errno::NODATA) { Ok(()) } else { put }
    }
}

fn decode(value: &[u8], scope: AclScope) -> io::Result<Vec<AclEntry>> {
    let acl = LinuxAcl::decode(value).ok_or_else(|| unsupported("its format is unknown"))?;
    acl.to_entries(scope, |kind, id| {
        let name = if kind == AccountKind::User { user_name(id) } else { group_name(id) };
        name.ok_or_else(|| {
            unsupported(format_args!("the name of the id {id} could not be looked up"))
        })
    })
}

/// Returns `None` if the scope has no entries.
fn encode(acl: &Acl, scope: AclScope) -> io::Result<Option<Vec<u8>>> {
    let entries = acl.entries().filter(|entry| entry.scope == scope);
    let acl = LinuxAcl::from_entries(entries, |kind, name| {
        let id = if kind == AccountKind::User { user_id(name)? } else { group_id(name)? };
        id.ok_or_else(|| unsupported(format_args!("this machine has no user or group {name:?}")))
    })?;
    Ok((!acl.is_empty()).then(|| acl.encode()))
}

fn unsupported(cause: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, cause.to_string())
}

/// The name of a user. An id without an account is named by its number. Returns `None` if the
/// lookup fails, since a number that stood in for a name would stay on the copy for good.
pub(crate) fn user_name(uid: u32) -> Option<String> {
    Some(User::from_uid(uid.into()).ok()?.map_or_else(|| uid.to_string(), |user| user.name))
}

pub(crate) fn group_name(gid: u32) -> Option<String> {
    Some(Group::from_gid(gid.into()).ok()?.map_or_else(|| gid.to_string(), |group| group.name))
}

pub(crate) fn user_id(name: &str) -> io::Result<Option<u32>> {
    Ok(User::from_name(name)?.map(|user| user.uid.as_raw()).or_else(|| name.parse().ok()))
}

pub(crate) fn group_id(name: &str) -> io::Result<Option<u32>> {
    Ok(Group::from_name(name)?.map(|group| group.gid.as_raw()).or_else(|| name.parse().ok()))
}
