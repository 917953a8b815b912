//! Expiring the kernel's names for directories that other clients have renamed or removed.
//!
//! [Revalidation](super::revalidate) cannot check `chdir` or an `O_PATH` open, which the kernel may
//! answer by itself. So the mount keeps a long poll open, which the leader answers with the
//! directories that have moved. The mount's next poll acknowledges them, and the leader delays its
//! reply to the rename until then.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures::future::join_all;
use keelfs_client_core::InodeId;

use super::Filesystem;
use super::dentries::DentryState;

/// The pause after a failure that the client's own retries did not overcome, as when the leader is
/// of a release that lacks the query.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Filesystem {
    /// Asks the NameNode which directories have moved, and expires their names in the kernel's
    /// cache. Runs for as long as the mount is served.
    pub(crate) async fn watch_directories(&self) -> Infallible {
        if self.context.options.cache_timeout.is_zero() {
            return std::future::pending().await;
        }
        loop {
            match self.context.cluster.namenode().watch_directories().await {
                Ok(ids) => self.expire_names_of(ids).await,
                Err(error) => {
                    tracing::debug!(%error, "cannot watch for directories that move");
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn expire_names_of(&self, directories: Vec<InodeId>) {
        let (mut names, now) = (Vec::new(), Instant::now());
        for inode in directories.into_iter().filter_map(|id| self.inodes.get(id)) {
            let dentries = &mut inode.state.lock().dentries;
            let cached = dentries
                .iter_mut()
                .filter(|dentry| dentry.state != DentryState::Removed && dentry.expires > now);
            names.extend(cached.map(|dentry| dentry.name.clone()));
        }
        join_all(names.into_iter().map(|name| self.expire(name))).await;
    }
}
