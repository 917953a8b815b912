//! Fetching the quotas that apply to a directory, at a bounded cost to the NameNode and the caller.
//!
//! The only query that returns the limits of a directory's ancestors is `ListUsage`. It also sizes
//! the directory's tree, for which the NameNode visits names up to a fixed budget, and it queues
//! behind other tree walks. Programs call `statfs` freely, some of them for every file, so three
//! rules stand between the two:
//!
//! - An answer is reused for [`LIFETIME`].
//! - A mount has one query in flight at a time, and after a slow one it pauses for about
//!   [`PAUSE_FACTOR`] times as long as that query took. Large trees are therefore asked about
//!   seldom.
//! - A caller waits for at most [`WAIT_MAX`], and not at all behind a query that is older than
//!   that. The caller then gets the previous answer, if there is one. The query goes on, for the
//!   benefit of the next caller.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelfs_client_core::{Headroom, InodeId, InodeStatus, Target, TreeSize, UsageOrder};
use keelfs_proto::limits::NAME_BYTES_MAX;
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::context::MountContext;
use crate::quota::tightest;

const LIFETIME: Duration = Duration::from_secs(1);
const WAIT_MAX: Duration = Duration::from_secs(1);
/// A query that is answered within this time has not visited much, and is followed by no pause.
const QUICK_QUERY: Duration = Duration::from_millis(10);
const PAUSE_FACTOR: u32 = 20;
/// Without this, a query that was slow because of an outage would delay the next for minutes.
const PAUSE_MAX: Duration = Duration::from_secs(30);
/// A cache that has grown to this many directories is emptied.
const ENTRIES_MAX: usize = 1024;
/// A listing that starts at this name is empty, which spares the NameNode from sizing any entry.
const AFTER_EVERY_NAME: &[u8] = &[u8::MAX; NAME_BYTES_MAX + 1];

#[derive(Default)]
pub(super) struct QuotaCache {
    /// Each directory's last answer, and when that arrived.
    answers: Mutex<HashMap<InodeId, (Arc<DirectoryQuotas>, Instant)>>,
    /// When the pause after the last query ends. It stays locked while a query is in flight.
    pause_ends: Arc<AsyncMutex<Option<Instant>>>,
    /// When the query that is in flight was sent.
    in_flight_since: Mutex<Option<Instant>>,
}

/// The tightest limits on a directory, as far as the mount's token may see them.
#[derive(Default)]
pub(super) struct DirectoryQuotas {
    pub(super) space: Option<QuotaLimit>,
    pub(super) names: Option<QuotaLimit>,
}

pub(super) struct QuotaLimit {
    pub(super) headroom: Headroom,
    /// How much of the limit the directory that was asked about uses.
    pub(super) own_use: Option<u64>,
    /// The directory that has the limit. Its permissions decide which local users see the limit.
    pub(super) set_on: Option<InodeStatus>,
}

impl QuotaCache {
    /// The quotas of `directory`, or `None` if the cluster has not answered for it yet.
    pub(super) async fn get(
        self: &Arc<Self>,
        context: &Arc<MountContext>,
        directory: InodeId,
    ) -> Option<Arc<DirectoryQuotas>> {
        if !self.is_fresh(directory) {
            let deadline = self.in_flight_since.lock().unwrap_or_else(Instant::now) + WAIT_MAX;
            // After a timeout, the previous answer has to do.
            let _ = timeout_at(deadline, self.refresh(context, directory, deadline)).await;
        }
        self.answers.lock().get(&directory).map(|(quotas, _)| quotas.clone())
    }

    fn is_fresh(&self, directory: InodeId) -> bool {
        self.answers.lock().get(&directory).is_some_and(|(_, at)| at.elapsed() < LIFETIME)
    }

    async fn refresh(
        self: &Arc<Self>,
        context: &Arc<MountContext>,
        directory: InodeId,
        deadline: Instant,
    ) {
        let mut pause_ends = self.pause_ends.clone().lock_owned().await;
        if self.is_fresh(directory) || pause_ends.is_some_and(|end| end >= deadline) {
            return;
        }
        if let Some(end) = *pause_ends {
            sleep_until(end).await;
        }
        let (cache, context) = (self.clone(), context.clone());
        let query = tokio::spawn(async move {
            let began = Instant::now();
            *cache.in_flight_since.lock() = Some(began);
            let quotas = fetch(&context, directory).await.unwrap_or_else(|error| {
                // Most often, the token may not list the directory.
                tracing::debug!(%error, "statfs shows no quota");
                DirectoryQuotas::default()
            });
            let now = Instant::now();
            let excess = (now - began).saturating_sub(QUICK_QUERY);
            *pause_ends = Some(now + PAUSE_MAX.min(excess * PAUSE_FACTOR));
            *cache.in_flight_since.lock() = None;
            let mut answers = cache.answers.lock();
            if answers.len() >= ENTRIES_MAX {
                answers.clear();
            }
            answers.insert(directory, (Arc::new(quotas), now));
        });
        // The task is cancelled only when the process ends.
        let _ = query.await;
    }
}

async fn fetch(
    context: &MountContext,
    directory: InodeId,
) -> keelfs_proto::Result<DirectoryQuotas> {
    let namenode = context.cluster.namenode();
    let no_entries = UsageOrder::ByName(Bytes::from_static(AFTER_EVERY_NAME));
    let usage = namenode.list_usage(Target::inode(directory), no_entries, 1).await?;
    let TreeSize { space, names, .. } = usage.size;
    let limit = async |of_names, own_use| {
        let headroom = tightest(&usage.headroom, of_names)?.clone();
        let path = Target { path: headroom.path.clone(), ..Target::default() };
        Some(QuotaLimit { headroom, own_use, set_on: namenode.stat(path).await.ok() })
    };
    Ok(DirectoryQuotas { space: limit(false, space).await, names: limit(true, names).await })
}
