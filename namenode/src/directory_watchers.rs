//! Telling mounts which directories other clients have renamed or removed.
//!
//! A mount's kernel caches names, and `chdir` or an `O_PATH` open follows them without asking the
//! mount. So after `mv out archive; mkdir out` on one machine, `cd out && rm *` on another would
//! empty the archive. Each mount therefore keeps a query waiting at the leader, which answers it
//! with the directories that have moved. The mount drops their names and asks again, and that
//! confirms the last answer. A rename returns once every mount has confirmed.
//!
//! None of this is stored. A mount that misses a notice keeps the name for its cache timeout.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelfs_os::sync::Mutex;
use keelfs_proto::InodeId;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout};

/// A query is answered after this long even without news, so that its mount finds a new leader.
const POLL_WAIT: Duration = Duration::from_secs(1);
/// The longest that a mount which is frozen or cut off holds up renames.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_millis(250);
/// For each mount. A mount that is further behind misses notices.
const NOTICES_MAX: usize = 4096;

/// The mounts that watch, by the ids of their clients.
#[derive(Default)]
pub(crate) struct DirectoryWatchers(Mutex<HashMap<Bytes, Watcher>>);

struct Watcher {
    unsent: Vec<Notice>,
    unconfirmed: Vec<Notice>,
    /// If its mount has not asked again by this time, it counts as gone.
    expires: Instant,
    news: Arc<Notify>,
}

struct Notice {
    directory: InodeId,
    /// The announcer waits until every copy of this has been dropped.
    _receipt: mpsc::Sender<()>,
}

impl DirectoryWatchers {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Confirms the last answer to `client`, and waits for directories to move.
    pub(crate) async fn watch(&self, client: &Bytes) -> Vec<InodeId> {
        let (news, has_news) = {
            let (mut all, now) = (self.0.lock(), Instant::now());
            if !all.contains_key(client) {
                all.retain(|_, watcher| watcher.expires > now);
            }
            let watcher = all.entry(client.clone()).or_insert_with(|| {
                let (unsent, unconfirmed, news) = Default::default();
                Watcher { unsent, unconfirmed, expires: now, news }
            });
            watcher.unconfirmed.clear();
            (watcher.expires, watcher.news) = (now + 2 * POLL_WAIT, Arc::default());
            (watcher.news.clone(), !watcher.unsent.is_empty())
        };
        if !has_news {
            let _ = timeout(POLL_WAIT, news.notified()).await;
        }
        let mut all = self.0.lock();
        let Some(watcher) = all.get_mut(client) else { return Vec::new() };
        watcher.unconfirmed.append(&mut watcher.unsent);
        watcher.unconfirmed.iter().map(|notice| notice.directory).collect()
    }

    /// Tells every mount but `author` at once. The result may be awaited for their confirmations.
    pub(crate) fn announce(
        &self,
        author: &[u8],
        directories: &[InodeId],
    ) -> impl Future<Output = ()> {
        let ((receipt, mut receipts), now) = (mpsc::channel(1), Instant::now());
        let mut all = self.0.lock();
        all.retain(|_, watcher| watcher.expires > now);
        for (_, watcher) in all.iter_mut().filter(|(client, _)| *client != author) {
            let notice = |id: &InodeId| Notice { directory: *id, _receipt: receipt.clone() };
            watcher.unsent.extend(directories.iter().map(notice));
            watcher.unsent.truncate(NOTICES_MAX);
            watcher.expires = watcher.expires.min(now + CONFIRMATION_TIMEOUT);
            watcher.news.notify_one();
        }
        async move { drop(timeout(CONFIRMATION_TIMEOUT, receipts.recv()).await) }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_rename_waits_for_the_other_mounts_but_only_once_for_a_silent_one() {
        let (watchers, mount) = (DirectoryWatchers::default(), Bytes::from("mount"));
        let mut waiting = Box::pin(watchers.watch(&mount));
        assert_eq!((&mut waiting).now_or_never(), None);
        assert!(watchers.announce(&mount, &[InodeId(1)]).now_or_never().is_some(), "it is its own");

        let mut confirmed = Box::pin(watchers.announce(b"shell", &[InodeId(2)]));
        assert_eq!(waiting.await, [InodeId(2)]);
        assert_eq!((&mut confirmed).now_or_never(), None);
        assert_eq!(watchers.watch(&mount).now_or_never(), None);
        assert_eq!(confirmed.now_or_never(), Some(()));

        watchers.announce(b"shell", &[InodeId(3)]).await;
        assert!(watchers.announce(b"shell", &[InodeId(4)]).now_or_never().is_some());
    }
}
