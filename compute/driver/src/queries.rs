//! The questions about jobs and the scheduler that only the `keelfs` executable asks.

use keelfs_client::Result;
use keelfs_job_protocol::attempt_history::PastAttempt;
use keelfs_job_protocol::logs::{self, AttemptLog};
use keelfs_job_protocol::wire::{Empty, JobRef, Overview};

use crate::driver::Driver;

/// The attempts of a job that have ended.
pub fn past_attempts(driver: &Driver, id: &str) -> Result<Vec<PastAttempt>> {
    let list = driver.call(async |link| link.timeline(named(id)).await)?;
    let all = PastAttempt::list(list.attempts).into_iter();
    Ok(all.filter(|past| past.outcome != "running").collect())
}

/// The log of each attempt whose id contains `like`, or a note on why the log is missing.
pub fn attempt_logs(driver: &Driver, id: &str, like: &str) -> Result<Vec<AttemptLog>> {
    driver.call(async |link| logs::read(link, id, like).await)
}

/// The queues and the runners.
pub fn overview(driver: &Driver) -> Result<Overview> {
    driver.call(async |link| link.survey(Empty {}).await)
}

fn named(id: &str) -> JobRef {
    JobRef { id: id.into(), wait: false }
}
