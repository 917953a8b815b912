//! The leader's record of the directory leases that it has asked for back.
//! [`keelfs_meta::sessions::DirectoryLeases`] has the design.
//!
//! None of this is stored. A new leader starts each recall's time afresh, so a lease is never
//! broken within [`RECALL_TIME_MAX`] of its holder being told that it is not recalled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_meta::State;
use keelfs_os::sync::Mutex;
use keelfs_proto::limits::RECALL_TIME_MAX;
use keelfs_proto::{InodeId, SessionId};
use tokio::sync::Notify;
use tracing::info;

/// A user who keeps others waiting this long for a lease gets no new one for [`PENALTY`]. Otherwise
/// one user could stall every listing of a shared directory again and again.
const PROMPT: Duration = Duration::from_secs(2);
const PENALTY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Recalls(Mutex<RecallTable>);

#[derive(Default)]
struct RecallTable {
    leases: BTreeMap<InodeId, Watched>,
    /// How many calls are waiting for leases to end.
    waiting: usize,
    /// Until when each slow user gets no lease.
    penalties: BTreeMap<String, Instant>,
}

/// A lease that its holder or another caller is waiting on.
#[derive(Default)]
struct Watched {
    recalled: Option<Instant>,
    /// Notified when the lease is recalled, and when it ends.
    news: Arc<Notify>,
}

/// While this lives no lease is granted, so that a call on a large tree gets its turn.
pub(crate) struct NoGrants<'a>(&'a Recalls);

impl Recalls {
    pub(crate) fn may_grant(&self, user: &str) -> bool {
        let table = self.0.lock();
        table.waiting == 0 && !table.penalties.contains_key(user)
    }

    pub(crate) fn stop_grants(&self) -> NoGrants<'_> {
        self.0.lock().waiting += 1;
        NoGrants(self)
    }

    pub(crate) fn news_of(&self, directory: InodeId) -> Arc<Notify> {
        self.0.lock().leases.entry(directory).or_default().news.clone()
    }

    pub(crate) fn recall(&self, directory: InodeId, now: Instant) {
        let mut table = self.0.lock();
        let lease = table.leases.entry(directory).or_default();
        if lease.recalled.is_none() {
            lease.recalled = Some(now);
            lease.news.notify_waiters();
        }
    }

    pub(crate) fn is_recalled(&self, directory: InodeId) -> bool {
        self.0.lock().leases.get(&directory).is_some_and(|lease| lease.recalled.is_some())
    }

    /// Wakes those who wait on a lease that has ended.
    pub(crate) fn note_end(&self, directory: InodeId) {
        self.0.lock().leases.remove(&directory).inspect(|lease| lease.news.notify_waiters());
    }

    /// Gives every holder its whole time again, after a spell in which it could not be heard.
    pub(crate) fn restart(&self, now: Instant) {
        let mut table = self.0.lock();
        table.leases.values_mut().flat_map(|lease| &mut lease.recalled).for_each(|at| *at = now);
    }

    /// Takes `stall` out of the time that each holder has used.
    pub(crate) fn excuse(&self, stall: Duration, now: Instant) {
        let mut table = self.0.lock();
        let recalls = table.leases.values_mut().flat_map(|lease| &mut lease.recalled);
        recalls.for_each(|at| *at = now.min(*at + stall));
    }

    /// Forgets the leases that have ended, and returns those that are due to be broken.
    pub(crate) fn overdue(&self, state: &State, now: Instant) -> Vec<InodeId> {
        let RecallTable { leases, penalties, .. } = &mut *self.0.lock();
        penalties.retain(|_, until| *until > now);
        let mut overdue = Vec::new();
        leases.retain(|directory, watched| {
            let Some(lease) = state.directory_leases().get(*directory) else {
                watched.news.notify_waiters();
                return false;
            };
            let waited =
                watched.recalled.map_or(Duration::ZERO, |at| now.saturating_duration_since(at));
            if waited >= PROMPT {
                let user = state.sessions().user_of(SessionId(lease.session));
                if let Some(user) = user
                    && penalties.insert(user.clone(), now + PENALTY).is_none()
                {
                    info!(
                        ?user,
                        "a lease is slow to return, so its user gets none for {PENALTY:?}"
                    );
                }
            }
            overdue.extend((waited >= RECALL_TIME_MAX).then_some(*directory));
            true
        });
        overdue
    }
}

impl Drop for NoGrants<'_> {
    fn drop(&mut self) {
        self.0.0.lock().waiting -= 1;
    }
}
