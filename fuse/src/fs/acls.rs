//! Reading and setting ACLs. An inode's ACL comes with its status, so reading one takes no request
//! to the cluster, and neither do the kernel's checks in a shared mount.

use std::time::{Duration, Instant};

use fuser::{Errno, INodeNo};
use keelfs_client_core::{AttributeChanges, InodeStatus};
use keelfs_proto::acl::linux::AccountKind;
use keelfs_proto::acl::{Acl, AclEdit, AclEntry, AclScope};

use super::Filesystem;
use super::inodes::{CachedInode, InodeState};
use crate::inode_view::InodeView;
use crate::write_batch::plain_acl;
use crate::{Result, acl_xattr, errno};

/// The kernel asks for an ACL right after it has refreshed the attributes. Even where nothing is
/// cached, a status that is no older than this will do.
const CHECK_TIME_MAX: Duration = Duration::from_millis(100);

impl Filesystem {
    /// The value of the extended attribute that holds one scope of an ACL.
    pub(super) async fn acl_value(&self, inode: &CachedInode, scope: AclScope) -> Result<Vec<u8>> {
        if !is_younger(inode, self.context.options.cache_timeout + CHECK_TIME_MAX) {
            self.refresh_for_xattrs(inode).await?;
        }
        let entries = {
            let mut state = inode.state.lock();
            let entries = shown_entries(&state.view, scope);
            if self.shared && scope == AclScope::Access {
                state.kernel_acl = Some(entries[..].into());
            }
            entries
        };
        if entries.is_empty() {
            return Err(Errno::NO_XATTR);
        }
        Ok(acl_xattr::encode(entries, &self.accounts).await)
    }

    /// Makes the kernel forget its cached ACL if the ACL has changed, and returns whether it has.
    /// The kernel does not always refetch an ACL with the attributes: a lookup by a new name renews
    /// only those.
    pub(super) fn drop_stale_acl(&self, inode: &CachedInode) -> bool {
        let is_stale = {
            let InodeState { kernel_acl, view, .. } = &mut *inode.state.lock();
            kernel_acl.take_if(|told| **told != shown_entries(view, AclScope::Access)).is_some()
        };
        if let Some(kernel) = self.context.kernel.get().filter(|_| is_stale) {
            // The invalidation fails if the kernel does not have the inode, and so has nothing to
            // drop.
            let _ = kernel.inval_inode(self.context.kernel_number(inode.id), -1, 0);
        }
        is_stale
    }

    /// Sets one scope of an ACL to the attribute's `value`, or without a value removes it. The call
    /// arrived at `called`. `is_member` tells whether the local caller is in the group of a number,
    /// or is privileged.
    pub(crate) async fn set_acl(
        &self,
        ino: INodeNo,
        scope: AclScope,
        value: Option<&[u8]>,
        called: Instant,
        is_member: impl FnOnce(u32) -> bool,
    ) -> Result<()> {
        self.require_writable()?;
        let inode = self.inode(ino)?;
        let entries = match value {
            Some(value) => acl_xattr::decode(value, scope, &self.accounts).await?,
            None => Vec::new(),
        };
        if entries.is_empty() && !is_younger(&inode, called.elapsed()) {
            // Another client may just have added what is to be removed.
            self.refresh(&inode).await?;
        }
        let (status, has_scope) = {
            let view = &inode.state.lock().view;
            (view.status(), !shown_entries(view, scope).is_empty())
        };
        let edit =
            |acl: AclEdit| AttributeChanges { acl: Some(acl), ..AttributeChanges::default() };
        let attrs = match scope {
            _ if entries.is_empty() && !has_scope => return Ok(()),
            AclScope::Default if entries.is_empty() => edit(AclEdit::RemoveDefault),
            AclScope::Default => edit(AclEdit::Set(entries)),
            // As on ext4, the mode stays, and so the mask becomes the group's rights.
            AclScope::Access if entries.is_empty() => edit(plain_acl(status.mode)),
            AclScope::Access => {
                let acl = Acl::from_entries(entries).map_err(acl_errno)?;
                let special = self.special_bits_kept(&status, is_member).await;
                let mode = Some(special | acl.mode());
                // `cp -p` sets even a plain mode as an ACL. That must also work in a cluster below
                // feature level 2, which has no ACLs.
                match acl.is_extended() || has_scope || self.context.cluster.defaults().level >= 2 {
                    true => {
                        AttributeChanges { mode, ..edit(AclEdit::Set(acl.entries().collect())) }
                    }
                    false => AttributeChanges { mode, ..AttributeChanges::default() },
                }
            }
        };
        self.set_attrs(&inode, attrs).await.map_err(errno::swap(Errno::EFBIG, Errno::ENOSPC))
    }

    /// The set-id and sticky bits that remain when an ACL is set. As with `chmod`, a caller who is
    /// not in the file's group clears its set-group-id bit.
    async fn special_bits_kept(
        &self,
        status: &InodeStatus,
        is_member: impl FnOnce(u32) -> bool,
    ) -> u32 {
        let is_in_group = match self.shared {
            _ if status.mode & libc::S_ISGID == 0 => true,
            true => is_member(self.accounts.number(AccountKind::Group, status.group.clone()).await),
            false => self.token_is_in(&status.group),
        };
        status.mode & !0o777 & if is_in_group { !0 } else { !libc::S_ISGID }
    }
}

/// The entries of a scope. There are none if Linux shows no attribute for it.
pub(super) fn shown_entries(view: &InodeView, scope: AclScope) -> Vec<AclEntry> {
    if view.committed().acl.is_none() {
        return Vec::new();
    }
    // A `chmod` that is not committed yet has changed the mask already.
    let status = view.status();
    let acl = status.whole_acl().unwrap_or_else(|| Acl::from_mode(status.mode));
    let entries = Vec::from_iter(acl.entries().filter(|entry| entry.scope == scope));
    // Three access entries say no more than the mode.
    if scope == AclScope::Access && entries.len() == 3 { Vec::new() } else { entries }
}

/// Whether the cluster was asked for the inode's status less than `age` ago.
fn is_younger(inode: &CachedInode, age: Duration) -> bool {
    !inode.state.lock().view.time_left(age, Instant::now()).is_zero()
}

/// Local file systems report too long an ACL as a lack of space.
fn acl_errno(error: keelfs_proto::Error) -> Errno {
    errno::swap(Errno::EFBIG, Errno::ENOSPC)(errno::of_inode(error))
}
