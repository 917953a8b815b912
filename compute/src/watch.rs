//! Looking at jobs and the scheduler in the ways that only the executable and its console do.

use std::collections::BTreeMap;

use keelfs_client::{Bytes, Config, Result};

use crate::link::Link;
use crate::past::PastAttempt;
use crate::wire::{Empty, JobRef, LogsWanted, Overview};
use crate::{Driver, JobStatus};

/// The jobs that one user may view. Unlike a [`Driver`], it does not block.
pub struct Jobs(Link);

impl Jobs {
    /// Nothing is sent yet.
    pub fn new(config: Config) -> Jobs {
        Jobs(Link::new(config))
    }

    /// As [`crate::Driver::list`].
    pub async fn list(&self) -> Result<Vec<JobStatus>> {
        Ok(self.0.list(Empty {}).await?.jobs.into_iter().map(JobStatus::from_wire).collect())
    }

    /// As [`crate::Driver::status`].
    pub async fn status(&self, id: &str) -> Result<JobStatus> {
        self.0.watch(named(id)).await.map(JobStatus::from_wire)
    }

    /// The attempts that have ended, and then those that run.
    pub async fn timeline(&self, id: &str) -> Result<Vec<PastAttempt>> {
        Ok(self.0.timeline(named(id)).await?.attempts.into_iter().map(Into::into).collect())
    }

    /// As [`crate::Driver::logs`].
    pub async fn logs(&self, id: &str) -> Result<BTreeMap<String, Bytes>> {
        logs(&self.0, id).await
    }

    /// The queues and the runners.
    pub async fn overview(&self) -> Result<Overview> {
        self.0.survey(Empty {}).await
    }
}

/// The attempts of a job that have ended.
pub fn past_attempts(driver: &Driver, id: &str) -> Result<Vec<PastAttempt>> {
    let list = driver.call(async |link| link.attempts(named(id)).await)?;
    Ok(list.attempts.into_iter().map(Into::into).collect())
}

/// The queues and the runners.
pub fn overview(driver: &Driver) -> Result<Overview> {
    driver.call(async |link| link.survey(Empty {}).await)
}

fn named(id: &str) -> JobRef {
    JobRef { id: id.into(), wait: false }
}

pub(crate) async fn logs(link: &Link, id: &str) -> Result<BTreeMap<String, Bytes>> {
    let running =
        link.watch(named(id)).await?.running.into_iter().filter(|shown| !shown.log.is_empty());
    let mut logs: BTreeMap<_, _> =
        running.map(|shown| (shown.id.unwrap_or_default().to_string(), shown.log)).collect();
    let mut wanted = LogsWanted { job: id.into(), after: String::new() };
    loop {
        let page = link.logs(wanted.clone()).await?.logs;
        let Some((last, _)) = page.last_key_value() else { return Ok(logs) };
        wanted.after.clone_from(last);
        logs.extend(page);
    }
}
