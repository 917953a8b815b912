//! Extended attributes. That an inode has none is cached with its status, since the kernel and `ls`
//! keep asking.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use bytes::Bytes;
use fuser::{Errno, INodeNo, XattrFlags};
use keelfs_client_core::XattrChange;

use super::Filesystem;
use super::acls::shown_entries;
use super::nodes::Node;
use crate::{Result, acl_xattr, errno};

const TRUSTED: &[u8] = b"trusted.";

impl Filesystem {
    pub async fn getxattr(&self, inode: INodeNo, name: &OsStr) -> Result<Vec<u8>> {
        if let Some(scope) = acl_xattr::scope_of(name) {
            return self.acl_value(&*self.node(inode)?, scope).await;
        }
        let (node, name) = (self.node(inode)?, self.xattr_name(name, Errno::NO_XATTR)?);
        if !self.has_xattrs(&node).await? {
            return Err(Errno::NO_XATTR);
        }
        let value = self.cluster.namenode().xattr(self.target(&node), name).await;
        Ok(value.map_err(errno::of_inode)?.into())
    }

    pub async fn listxattr(&self, inode: INodeNo, caller: u32) -> Result<Vec<OsString>> {
        let node = self.node(inode)?;
        let names = match self.has_xattrs(&node).await? {
            true => self
                .cluster
                .namenode()
                .xattr_names(self.target(&node))
                .await
                .map_err(errno::of_inode)?,
            false => Vec::new(),
        };
        let visible = names.iter().filter(|name| caller == 0 || !name.starts_with(TRUSTED));
        let acls = acl_xattr::NAMES
            .iter()
            .filter(|(scope, _)| !shown_entries(&node.state.lock().view, *scope).is_empty());
        let acls = acls.map(|(_, name)| name.into());
        Ok(visible.map(|name| OsStr::from_bytes(name).into()).chain(acls).collect())
    }

    /// No value removes the attribute.
    pub async fn setxattr(
        &self,
        inode: INodeNo,
        name: &OsStr,
        value: Option<Bytes>,
        flags: XattrFlags,
    ) -> Result<()> {
        self.require_writable()?;
        let (node, name) = (self.node(inode)?, self.xattr_name(name, Errno::EPERM)?);
        let must_exist = flags.contains(XattrFlags::XATTR_REPLACE);
        let exists = (!flags.is_empty()).then_some(must_exist);
        let (target, asked) = (self.target(&node), Instant::now());
        let change = XattrChange { name, value, exists };
        let changed =
            self.cluster.namenode().change_xattr(target, change).await.map_err(errno::of_inode);
        self.nodes.observe(&changed.map_err(errno::swap(Errno::EFBIG, Errno::ENOSPC))?, asked);
        Ok(())
    }

    /// A program that is changed loses its capabilities. The kernel sees to that only in its pages.
    pub(super) async fn drop_capabilities(&self, node: &Node) -> Result<()> {
        let (inode, name) = (self.kernel_number(node.id), OsStr::new("security.capability"));
        let removed = async {
            self.getxattr(inode, name).await?;
            self.setxattr(inode, name, None, XattrFlags::empty()).await
        };
        removed.await.or_else(|errno| if errno == Errno::NO_XATTR { Ok(()) } else { Err(errno) })
    }

    pub(super) async fn refresh_for_xattrs(&self, node: &Node) -> Result<()> {
        // The kernel asks before a write, which need not wait for the cluster on that account.
        if !self.open_file(node).is_some_and(|file| file.is_being_written()) {
            self.refresh_if_expired(node).await?;
        }
        Ok(())
    }

    async fn has_xattrs(&self, node: &Node) -> Result<bool> {
        self.refresh_for_xattrs(node).await?;
        Ok(node.state.lock().view.committed().has_xattrs)
    }

    fn xattr_name(&self, name: &OsStr, if_forbidden: Errno) -> Result<Bytes> {
        let name = Bytes::copy_from_slice(name.as_bytes());
        if name.starts_with(TRUSTED) || name.starts_with(b"security.") {
            return if self.cluster.defaults().admin { Ok(name) } else { Err(if_forbidden) };
        }
        if name.starts_with(b"user.") { Ok(name) } else { Err(Errno::EOPNOTSUPP) }
    }
}
