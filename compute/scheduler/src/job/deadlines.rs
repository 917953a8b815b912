//! A job's timeouts: for attempts that hang, for map outputs whose runners have not reported since
//! a failover, for credentials, and for a runner that can run its tasks.

use std::time::{Duration, Instant};

use keelfs_job_protocol::wire::{AttemptResult, State};

use super::state::Job;
use crate::runners::RunnerTable;

/// How long a resumed job waits for the client that has its credentials.
const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(600);

impl Job {
    /// Acts on every timeout that has passed by `now`.
    pub(crate) fn expire(&mut self, runners: &RunnerTable, runner_timeout: Duration, now: Instant) {
        self.expire_attempts(runner_timeout, now);
        let age = now - self.since.0;
        for address in std::mem::take(&mut self.unconfirmed) {
            match runners.get(&address).map(|runner| runner.boot) {
                None if age <= runner_timeout => drop(self.unconfirmed.insert(address)),
                boot => self.lose_outputs_on(&address, boot, now),
            }
        }
        if self.credentials.is_none() && age > CREDENTIALS_TIMEOUT {
            let error = "the leader has changed, and the command that has its credentials is gone";
            self.decide(State::Failed, error.into(), now);
        }

        // Look at maps until all are done. Reduces that only wait for maps make no progress.
        let reduce = self.maps_done_at.is_some();
        if self.counts[usize::from(reduce)].running > 0
            || runners.iter().any(|runner| self.unfit_reason(reduce, runner).is_none())
        {
            self.last_runnable = now;
        } else if self.last_runnable + runner_timeout < now {
            let mut reasons: Vec<_> =
                runners.iter().filter_map(|runner| self.unfit_reason(reduce, runner)).collect();
            reasons.sort();
            reasons.dedup();
            let error = match reasons.is_empty() {
                true => "no DataNode is there to run tasks".into(),
                false => format!("every DataNode {}", reasons.join(", or ")),
            };
            self.decide(State::Failed, error, now);
        }
    }

    /// Fails attempts that never started or have hung. A runner normally ends a hung attempt
    /// itself, so the scheduler allows it extra time to do that.
    fn expire_attempts(&mut self, runner_timeout: Duration, now: Instant) {
        let (start_timeout, timeout) = (self.tuning.start_timeout, self.tuning.timeout);
        let mut overdue = Vec::new();
        for (id, running) in &self.running {
            let error = match (running.reported.activity, timeout) {
                (None, _) if now - running.active > start_timeout => {
                    format!("it did not start within {start_timeout:?} (keelfs.task.start.timeout)")
                }
                (Some(_), Some(limit)) if now - running.active > limit + 2 * runner_timeout => {
                    format!("it made no progress for {limit:?}, and its runner did not end it")
                }
                _ => continue,
            };
            overdue.push((id.clone(), error));
        }
        for (id, error) in overdue {
            self.end(&id, &AttemptResult { error, ..AttemptResult::default() }, now);
        }
    }
}
