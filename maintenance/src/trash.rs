//! The trash emptier: it expires every user's trash, on the NameNode that leads.
//!
//! It deletes without being asked, and so takes two precautions that a user's `expunge` does not:
//!
//! - A user can rename a tree into their trash that they may not delete. So each trash is emptied
//!   with its own user's rights, and not with the cluster's.
//! - A checkpoint's name gives its age by the time of day. Were the leader's clock a day ahead, a
//!   day's trash would go at once. So a checkpoint must also be old by the cluster's uptime, which
//!   the emptier stamps on it when it first sees it.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use keelfs_client_core::config::acting_as;
use keelfs_client_core::error_context::doing;
use keelfs_client_core::{
    Admin, Config, CoreClient, FileKind, ListedEntry, Target, XattrChange, trash,
};
use keelfs_net::token::Secret;
use keelfs_proto::paths::{HOMES, TRASH_DIR};
use keelfs_proto::wire::Claims;
use keelfs_proto::{ErrorKind, InodeId, Result};
use tokio::sync::watch;
use tracing::{info, warn};

/// The attribute of a checkpoint that holds the cluster's uptime, in milliseconds, when the emptier
/// first saw it. Only an administrator can set it.
const FIRST_SEEN: &str = "trusted.keelfs.first_seen";
/// A trash is checkpointed this many times in a lifetime. Things stay for up to about one such
/// period longer than the lifetime.
const PERIODS: u32 = 24;
const PAUSE_MIN: Duration = Duration::from_millis(500);
const PAUSE_MAX: Duration = Duration::from_secs(300);

/// By user: all that their valid tokens allow together.
type Rights = HashMap<String, Claims>;

/// Empties every user's trash.
pub struct TrashEmptier {
    /// The way to the NameNodes. Its token is not used.
    pub cluster: Config,
    /// Signs the tokens with which the emptier acts for each user.
    pub secret: Secret,
    /// How long things stay in a trash. Zero means that the cluster has no trash.
    pub lifetime: Duration,
    /// Hadoop's clients log in by name alone. Anyone can then be an administrator, and a user's
    /// groups are not on record, so every trash is emptied with an administrator's rights.
    pub trusts_names: bool,
}

impl TrashEmptier {
    /// Runs for ever, unless there is no trash. `leading` has a term while this NameNode leads.
    pub async fn run(self, leading: watch::Receiver<Option<u64>>) {
        while !self.lifetime.is_zero() {
            tokio::time::sleep((self.lifetime / PERIODS).clamp(PAUSE_MIN, PAUSE_MAX)).await;
            if leading.borrow().is_some()
                && let Err(error) = self.sweep().await
                && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ReadOnly)
            {
                warn!(%error, "cannot empty the trash");
            }
        }
    }

    async fn sweep(&self) -> Result<()> {
        let own = acting_as(&self.cluster, &self.secret, &Claims::of_cluster());
        let (client, homes) = (CoreClient::connect(own.clone()).await?, Path::new(HOMES));
        let (mut known_rights, mut failure) = (None::<Rights>, None);
        let list =
            async { client.namenode().list_all(Target::followed(homes)?, |entry| entry).await };
        for ListedEntry { name, status } in doing("list", homes, list).await? {
            let (Ok(user), FileKind::Directory) = (String::from_utf8(name.into()), status.kind)
            else {
                continue;
            };
            let trash = homes.join(&user).join(TRASH_DIR);
            if trash::stat(&client, &trash).await.is_ok_and(|status| status.entries > 0) {
                let rights = match &mut known_rights {
                    Some(rights) => rights,
                    None => known_rights.insert(rights_by_user(own.clone()).await?),
                };
                let Claims { groups, admin, .. } = rights.remove(&user).unwrap_or_default();
                let admin = admin || self.trusts_names;
                let claims = Claims { user, groups, admin, ..Claims::of_cluster() };
                // A failure in one trash must not keep the others from being emptied.
                failure = self.empty(&client, &trash, &claims).await.err().or(failure);
            }
        }
        failure.map_or(Ok(()), Err)
    }

    async fn empty(&self, admin: &CoreClient, trash: &Path, claims: &Claims) -> Result<()> {
        let owner = CoreClient::connect(acting_as(&self.cluster, &self.secret, claims)).await?;
        let aged = aged_checkpoints(admin, trash, self.lifetime).await?;
        let (period, is_aged) = (self.lifetime / PERIODS, |inode| aged.contains(&inode));
        if trash::expire(&owner, trash, period, self.lifetime, is_aged).await? > 0 {
            info!(user = claims.user, "old trash was deleted");
        }
        Ok(())
    }
}

/// The checkpoints of a trash that have been there for `lifetime` of the cluster's uptime. Those
/// that are seen for the first time are stamped.
async fn aged_checkpoints(
    admin: &CoreClient,
    trash: &Path,
    lifetime: Duration,
) -> Result<HashSet<InodeId>> {
    let (namenode, mut aged) = (admin.namenode(), HashSet::new());
    let top = trash::stat(admin, trash).await?;
    let entries = match top.kind {
        FileKind::Directory => namenode.list_all(Target::inode(top.inode), |entry| entry).await?,
        _ => Vec::new(),
    };
    let now_ms = namenode.clocks().await?.uptime.as_millis() as u64;
    for ListedEntry { name, status } in entries {
        let time = str::from_utf8(&name).ok().and_then(trash::checkpoint_time);
        if status.kind != FileKind::Directory || time.is_none() {
            continue;
        }
        let (checkpoint, name) = (Target::inode(status.inode), Bytes::from(FIRST_SEEN));
        let seen_ms = match namenode.xattr(checkpoint.clone(), name.clone()).await {
            Ok(value) => value[..].try_into().ok().map(u64::from_be_bytes),
            Err(error) if error.kind() == ErrorKind::NoSuchAttribute => None,
            Err(error) => return Err(error),
        };
        // The uptime steps back a little when the leader changes, and the stamp is then set anew.
        match seen_ms.and_then(|seen_ms| now_ms.checked_sub(seen_ms)).map(Duration::from_millis) {
            Some(age) => aged.extend((age >= lifetime).then_some(status.inode)),
            None => {
                let value = Some(Bytes::copy_from_slice(&now_ms.to_be_bytes()));
                let stamp = XattrChange { name, value, exists: None };
                namenode.change_xattr::<()>(checkpoint, stamp).await?;
            }
        }
    }
    Ok(aged)
}

/// Lists every token on record, so a sweep calls it at most once.
async fn rights_by_user(cluster: Config) -> Result<Rights> {
    let mut rights = Rights::new();
    for token in Admin::new(cluster)?.tokens().await?.into_iter().filter(|token| token.is_valid()) {
        let claims = rights.entry(token.user).or_default();
        claims.admin |= token.admin;
        claims.groups.retain(|group| !token.groups.contains(group));
        claims.groups.extend(token.groups);
    }
    Ok(rights)
}
