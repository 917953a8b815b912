//! Emptying every user's trash, which the leader's process does.
//!
//! A user can rename a tree into their trash that they may not delete. So it has only their rights.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use keelfs_client::internal::{acting_as, expire_aged_trash};
use keelfs_client::{Admin, Client, Config, ErrorKind, Result};
use keelfs_net::token::Secret;
use keelfs_proto::paths::{HOMES, TRASH_DIR};
use keelfs_proto::wire::Claims;
use tokio::sync::watch;
use tracing::{info, warn};

/// Things stay for their lifetime, and up to about this part of it more.
const PERIODS: u32 = 24;
const PAUSE_MIN: Duration = Duration::from_millis(500);
const PAUSE_MAX: Duration = Duration::from_secs(300);

/// By user: all that their valid tokens allow together.
type Rights = HashMap<String, Claims>;

pub(crate) struct Emptier {
    pub(crate) cluster: Config,
    pub(crate) secret: Secret,
    pub(crate) lifetime: Duration,
    /// Anyone can log in as an administrator, and a user's groups are not on record.
    pub(crate) trusts_names: bool,
}

impl Emptier {
    /// Runs for ever, unless there is no trash.
    pub(crate) async fn run(self, leading: watch::Receiver<Option<u64>>) {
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
        let (client, homes) = (Client::connect(own.clone()).await?, Path::new(HOMES));
        let (mut known_rights, mut failure) = (None::<Rights>, None);
        for home in client.list(homes).await?.into_iter().filter(|entry| entry.status.is_dir()) {
            let trash = homes.join(&home.name).join(TRASH_DIR);
            let Ok(user) = home.name.into_string() else { continue };
            if client.symlink_stat(&trash).await.is_ok_and(|status| status.entries > 0) {
                let rights = match &mut known_rights {
                    Some(rights) => rights,
                    None => known_rights.insert(rights_by_user(own.clone()).await?),
                };
                let Claims { groups, admin, .. } = rights.remove(&user).unwrap_or_default();
                let admin = admin || self.trusts_names;
                let claims = Claims { user, groups, admin, ..Claims::of_cluster() };
                // The next user's may fare better.
                failure = self.empty(&client, &trash, &claims).await.err().or(failure);
            }
        }
        failure.map_or(Ok(()), Err)
    }

    async fn empty(&self, admin: &Client, trash: &Path, claims: &Claims) -> Result<()> {
        let client = Client::connect(acting_as(&self.cluster, &self.secret, claims)).await?;
        let period = self.lifetime / PERIODS;
        if expire_aged_trash((&client, admin), trash, period, self.lifetime).await? > 0 {
            info!(user = claims.user, "old trash was deleted");
        }
        Ok(())
    }
}

/// It lists every token on record.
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
