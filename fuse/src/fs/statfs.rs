//! `statfs`, which is what `df` shows: a directory's quota if one applies, and else the cluster.
//!
//! The cluster shows how much a limit still allows to whoever may list the directory that is asked
//! about. The limit itself also reveals what is used, so it is for those who may write in the
//! directory that has it, or list all of that tree. The cluster applies these rules to the mount's
//! token. In a shared mount that is usually an administrator's, and the kernel checks no permission
//! on the inode for `statfs`. So the mount applies the rules again to each local user but root,
//! leaving out the case of listing a whole tree, which would take a walk.

use fuser::INodeNo;
use fuser::asynchronous::StatfsResponse;
use keelfs_client_core::{FileKind, InodeId, InodeStatus, Space};
use keelfs_proto::acl::Acl;
use keelfs_proto::acl::linux::{AccountKind, account_of};
use keelfs_proto::limits::NAME_BYTES_MAX;

use super::Filesystem;
use super::quota_cache::QuotaLimit;
use crate::quota::Allowance;
use crate::{Result, errno};

/// The unit in which `statfs` counts space.
const BLOCK_BYTES: u32 = 4096;
const LIST: u32 = (libc::R_OK | libc::X_OK) as u32;
const CHANGE_ENTRIES: u32 = (libc::W_OK | libc::X_OK) as u32;

impl Filesystem {
    /// The space and names that the local user `uid` has at `ino`. Space is in bytes of files at
    /// the default replication. `is_member` tells whether the user is in the group of a number.
    pub async fn statfs(
        &self,
        ino: INodeNo,
        uid: u32,
        is_member: impl Fn(u32) -> bool,
    ) -> Result<StatfsResponse> {
        let namenode = self.context.cluster.namenode();
        // The defaults are fetched anew, since files get more replicas as a small cluster grows.
        let cluster = async { Ok((namenode.space().await?, namenode.defaults().await?)) };
        let (cluster, [space, names]) =
            tokio::join!(cluster, self.allowances(ino, uid, &is_member));
        let (Space { capacity, used, available, .. }, defaults) =
            cluster.map_err(errno::of_name)?;
        let blocks = |bytes: u64, replicas: u32| bytes / u64::from(BLOCK_BYTES * replicas.max(1));

        let mut statfs = StatfsResponse::default();
        (statfs.bsize, statfs.frsize) = (BLOCK_BYTES, BLOCK_BYTES);
        statfs.namelen = NAME_BYTES_MAX as u32;
        statfs.blocks = blocks(capacity, defaults.replica_target);
        statfs.bfree = blocks(capacity.saturating_sub(used), defaults.replica_target);
        statfs.bavail = blocks(available, defaults.replica_target);
        if let Some(Allowance { total, free }) = space {
            // A quota is charged a file's whole replication, even if there are fewer DataNodes.
            statfs.blocks = blocks(total, defaults.replication);
            statfs.bfree = blocks(free, defaults.replication);
            statfs.bavail = statfs.bavail.min(statfs.bfree);
        }
        if let Some(Allowance { total, free }) = names {
            (statfs.files, statfs.ffree) = (total, free);
        }
        Ok(statfs)
    }

    /// What the tightest quotas on space and on names allow at `ino`, as far as `uid` may know.
    async fn allowances(
        &self,
        ino: INodeNo,
        uid: u32,
        is_member: &impl Fn(u32) -> bool,
    ) -> [Option<Allowance>; 2] {
        let (directory, mut allowances) = (self.directory_of(ino), [None; 2]);
        let Some(quotas) = self.quotas.get(&self.context, directory).await else {
            return allowances;
        };
        let has_tokens_rights = !self.shared || uid == 0;
        if !has_tokens_rights {
            let Some(inode) = self.inodes.get(directory) else { return allowances };
            let status = inode.state.lock().view.status();
            if !self.permits(&status, LIST, uid, is_member).await {
                return allowances;
            }
        }
        for (allowance, limit) in allowances.iter_mut().zip([&quotas.space, &quotas.names]) {
            let Some(QuotaLimit { headroom, own_use, set_on }) = limit else { continue };
            let sees_limit = match set_on {
                _ if has_tokens_rights => true,
                Some(status) => self.permits(status, CHANGE_ENTRIES, uid, is_member).await,
                None => false,
            };
            let limit = headroom.limit.filter(|_| sees_limit);
            let own_use = own_use.filter(|_| has_tokens_rights);
            *allowance = Some(Allowance::new(headroom.left, limit, own_use));
        }
        allowances
    }

    /// The directory whose quotas apply to `ino`: the inode itself, or the directory in which it
    /// was last seen, or for a file that never had a name the mount's root.
    fn directory_of(&self, ino: INodeNo) -> InodeId {
        let directory = self.inode(ino).ok().and_then(|inode| {
            let state = inode.state.lock();
            match state.view.committed().kind {
                FileKind::Directory => Some(inode.id),
                _ => state.dentries.newest().map(|name| name.parent),
            }
        });
        directory.unwrap_or(self.context.root)
    }

    /// Whether an inode's mode and ACL give the local user `uid` all the `wanted` rights.
    async fn permits(
        &self,
        status: &InodeStatus,
        wanted: u32,
        uid: u32,
        is_member: &impl Fn(u32) -> bool,
    ) -> bool {
        if self.accounts.number(AccountKind::User, status.owner.clone()).await == uid {
            return status.mode >> 6 & wanted == wanted;
        }
        let acl = status.whole_acl().unwrap_or_else(|| Acl::from_mode(status.mode));
        // The ACL has names, so find out which of them stand for this user and for their groups.
        let (mut user, mut groups) = (String::new(), Vec::new());
        for entry in Vec::from_iter(acl.entries()) {
            let Some((kind, name)) = account_of(&entry.tag) else { continue };
            let id = self.accounts.number_in_acl(kind, name.into()).await;
            match kind {
                AccountKind::User if id == uid => user = name.into(),
                AccountKind::Group if is_member(id) => groups.push(name.into()),
                _ => {}
            }
        }
        let owning_group = self.accounts.number(AccountKind::Group, status.group.clone()).await;
        acl.grants(wanted, &user, &groups, is_member(owning_group))
    }
}
