//! Jobs that have ended: finding them, and removing what is old.

use std::time::{Duration, Instant, SystemTime};

use keelfs_client::{Client, Result};
use keelfs_job_protocol::ids::{is_job_id, logs_dir, shipped_dir, steps_dir};
use keelfs_job_protocol::logs::LIFETIME;
use keelfs_job_protocol::wire::JobSummary;
use keelfs_proto::fail;
use keelfs_proto::wire::Claims;

use crate::term::LeaderTerm;

/// How many ended jobs are kept in memory, are listed, and are kept in the cluster.
const RECENT_MAX: usize = 100;
const LISTED_MAX: usize = 1000;
const KEPT_MAX: usize = 100_000;
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

fn id_of(summary: &JobSummary) -> &str {
    summary.status.as_ref().map_or("", |status| &status.id)
}

impl LeaderTerm {
    /// Keeps an ended job's summary in memory, where it is found even if it could not be stored.
    pub(crate) fn remember(&self, summary: JobSummary) {
        let mut recent = self.recent.lock();
        recent.push_front(summary);
        recent.truncate(RECENT_MAX);
    }

    /// The summary of the ended job `id`.
    pub(crate) async fn ended_job(&self, id: &str) -> Result<JobSummary> {
        let recent = self.recent.lock().iter().find(|summary| id_of(summary) == id).cloned();
        let found = match recent {
            None if is_job_id(id) => self.job_store().await?.summary(id).await?,
            recent => recent,
        };
        match found {
            Some(summary) => Ok(summary),
            None => fail!(NotFound, "there is no job {id:?}, running or in the history"),
        }
    }

    /// The summaries of the jobs that have ended most recently.
    pub(crate) async fn ended_jobs(&self) -> Result<Vec<JobSummary>> {
        let (job_store, mut found) =
            (self.job_store().await?, Vec::from(self.recent.lock().clone()));
        let newest = job_store.ended().await?.into_iter().rev().take(LISTED_MAX).map(|(id, _)| id);
        let unread = newest.filter(|id| !found.iter().any(|known| id_of(known) == id)).collect();
        found.extend(job_store.summaries(unread).await);
        Ok(found)
    }

    /// Removes expired history, and the expired logs, shipped files and intermediate outputs of
    /// `submitter`. Errors are ignored, since the next pass tries again.
    pub(crate) async fn prune(&self, submitter: &Claims) {
        let lifetime = self.context.config.history_lifetime;
        if self.is_due(Some(&submitter.user), PRUNE_INTERVAL) {
            let _ = self.prune_home(submitter).await;
        }
        if self.is_due(None, PRUNE_INTERVAL.min(lifetime)) {
            let _ = self.prune_history(lifetime).await;
        }
    }

    /// Whether to prune the files of `user` now, or with `None` the history. A true answer starts
    /// the next interval.
    fn is_due(&self, user: Option<&str>, interval: Duration) -> bool {
        let (mut pruned, user) = (self.pruned.lock(), user.map(String::from));
        let is_due = pruned.get(&user).is_none_or(|last| last.elapsed() >= interval);
        pruned.extend(is_due.then(|| (user, Instant::now())));
        is_due
    }

    async fn prune_home(&self, submitter: &Claims) -> Result<()> {
        let (client, user) =
            (Client::connect(self.context.acting_as(submitter)).await?, &submitter.user);
        for dir in [logs_dir(user), shipped_dir(user), steps_dir(user)] {
            for entry in client.list(&dir).await.unwrap_or_default() {
                if entry.status.modified + LIFETIME < SystemTime::now() {
                    client.remove_all(dir.join(entry.name)).await?;
                }
            }
        }
        Ok(())
    }

    async fn prune_history(&self, lifetime: Duration) -> Result<()> {
        let job_store = self.job_store().await?;
        for (newer, (id, ended)) in job_store.ended().await?.into_iter().rev().enumerate() {
            if newer >= KEPT_MAX || ended + lifetime < SystemTime::now() {
                self.recent.lock().retain(|summary| id_of(summary) != id);
                job_store.forget(&id).await?;
            }
        }
        job_store.forget_plans(LIFETIME).await
    }
}
