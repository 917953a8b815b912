//! Extended attributes. The kernel and `ls` ask for them all the time, and most inodes have none.
//! An inode's status says whether it has any, so the usual answer takes no request to the cluster.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use bytes::Bytes;
use fuser::{Errno, INodeNo, XattrFlags};
use keelfs_client_core::XattrChange;
use keelfs_proto::acl::linux;
use keelfs_proto::xattr::XattrNamespace;

use super::Filesystem;
use super::acls::shown_entries;
use super::inodes::CachedInode;
use crate::{Result, errno};

impl Filesystem {
    pub async fn getxattr(&self, ino: INodeNo, name: &OsStr) -> Result<Vec<u8>> {
        if let Some(scope) = linux::scope_of(name.as_bytes()) {
            return self.acl_value(&*self.inode(ino)?, scope).await;
        }
        let (inode, name) = (self.inode(ino)?, self.xattr_name(name, Errno::NO_XATTR)?);
        if !self.has_xattrs(&inode).await? {
            return Err(Errno::NO_XATTR);
        }
        let value = self.context.cluster.namenode().xattr(self.target(&inode), name).await;
        Ok(value.map_err(errno::of_inode)?.into())
    }

    pub async fn listxattr(&self, ino: INodeNo, caller: u32) -> Result<Vec<OsString>> {
        let inode = self.inode(ino)?;
        let names = match self.has_xattrs(&inode).await? {
            true => self
                .context
                .cluster
                .namenode()
                .xattr_names(self.target(&inode))
                .await
                .map_err(errno::of_inode)?,
            false => Vec::new(),
        };
        let visible = names.iter().filter(|name| {
            caller == 0 || XattrNamespace::of(name) != Some(XattrNamespace::Trusted)
        });
        let acls = linux::XATTRS
            .iter()
            .filter(|(scope, _)| !shown_entries(&inode.state.lock().view, *scope).is_empty());
        let acls = acls.map(|(_, name)| name.into());
        Ok(visible.map(|name| OsStr::from_bytes(name).into()).chain(acls).collect())
    }

    /// Sets an attribute, or without a `value` removes it.
    pub async fn setxattr(
        &self,
        ino: INodeNo,
        name: &OsStr,
        value: Option<Bytes>,
        flags: XattrFlags,
    ) -> Result<()> {
        self.require_writable()?;
        let (inode, name) = (self.inode(ino)?, self.xattr_name(name, Errno::EPERM)?);
        let must_exist = flags.contains(XattrFlags::XATTR_REPLACE);
        let exists = (!flags.is_empty()).then_some(must_exist);
        let (target, requested_at) = (self.target(&inode), Instant::now());
        let change = XattrChange { name, value, exists };
        let changed = self
            .context
            .cluster
            .namenode()
            .change_xattr(target, change)
            .await
            .map_err(errno::of_inode);
        self.inodes
            .observe(&changed.map_err(errno::swap(Errno::EFBIG, Errno::ENOSPC))?, requested_at);
        Ok(())
    }

    /// Removes the file capabilities of an executable that is being written. The kernel does that
    /// by itself only for writes that go through the page cache.
    pub(super) async fn drop_capabilities(&self, inode: &CachedInode) -> Result<()> {
        let (ino, name) = (self.context.kernel_number(inode.id), OsStr::new("security.capability"));
        let removed = async {
            self.getxattr(ino, name).await?;
            self.setxattr(ino, name, None, XattrFlags::empty()).await
        };
        removed.await.or_else(|errno| if errno == Errno::NO_XATTR { Ok(()) } else { Err(errno) })
    }

    pub(super) async fn refresh_for_xattrs(&self, inode: &CachedInode) -> Result<()> {
        // The kernel asks for `security.capability` before each write, which must not have to wait
        // for the cluster.
        if !self.open_file(inode).is_some_and(|file| file.is_being_written()) {
            self.refresh_if_expired(inode).await?;
        }
        Ok(())
    }

    async fn has_xattrs(&self, inode: &CachedInode) -> Result<bool> {
        self.refresh_for_xattrs(inode).await?;
        Ok(inode.state.lock().view.committed().has_xattrs)
    }

    /// Checks the namespace of `name`. One that the token may not use fails with `if_forbidden`.
    fn xattr_name(&self, name: &OsStr, if_forbidden: Errno) -> Result<Bytes> {
        match XattrNamespace::of(name.as_bytes()) {
            None => Err(Errno::EOPNOTSUPP),
            Some(namespace)
                if namespace.is_admin_only() && !self.context.cluster.defaults().admin =>
            {
                Err(if_forbidden)
            }
            Some(_) => Ok(Bytes::copy_from_slice(name.as_bytes())),
        }
    }
}
