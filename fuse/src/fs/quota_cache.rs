//! Fetching and caching the quotas that apply to a directory, for `statfs`.
//!
//! Some programs call `statfs` for every file that they write, so an answer is reused for
//! [`LIFETIME`]. And `df` should not hang for a quota's sake, so a caller waits for at most
//! [`WAIT_MAX`], and then gets the previous answer, if there is one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use keelfs_client_core::{Headroom, InodeId, InodeStatus, Target, TreeSize};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::context::MountContext;
use crate::quota::tightest;

const LIFETIME: Duration = Duration::from_secs(1);
const WAIT_MAX: Duration = Duration::from_secs(1);
/// A cache that has grown to this many directories is emptied.
const ENTRIES_MAX: usize = 1024;

#[derive(Default)]
pub(super) struct QuotaCache {
    /// Each directory's last answer, and when that arrived.
    answers: Mutex<HashMap<InodeId, (Arc<DirectoryQuotas>, Instant)>>,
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
        &self,
        context: &MountContext,
        directory: InodeId,
    ) -> Option<Arc<DirectoryQuotas>> {
        let cached = self.answers.lock().get(&directory).cloned();
        let is_fresh = cached.as_ref().is_some_and(|(_, at)| at.elapsed() < LIFETIME);
        if !is_fresh && let Ok(fetched) = timeout(WAIT_MAX, fetch(context, directory)).await {
            let quotas = Arc::new(fetched.unwrap_or_else(|error| {
                // Most often, the token may not list the directory.
                tracing::debug!(%error, "statfs shows no quota");
                DirectoryQuotas::default()
            }));
            let mut answers = self.answers.lock();
            if answers.len() >= ENTRIES_MAX {
                answers.clear();
            }
            answers.insert(directory, (quotas.clone(), Instant::now()));
            return Some(quotas);
        }
        cached.map(|(quotas, _)| quotas)
    }
}

async fn fetch(
    context: &MountContext,
    directory: InodeId,
) -> keelfs_proto::Result<DirectoryQuotas> {
    let namenode = context.cluster.namenode();
    let usage = namenode.quota_headroom(Target::inode(directory)).await?;
    let TreeSize { space, names, .. } = usage.size;
    let limit = async |of_names, own_use| {
        let headroom = tightest(&usage.headroom, of_names)?.clone();
        let path = Target { path: headroom.path.clone(), ..Target::default() };
        Some(QuotaLimit { headroom, own_use, set_on: namenode.stat(path).await.ok() })
    };
    Ok(DirectoryQuotas { space: limit(false, space).await, names: limit(true, names).await })
}
