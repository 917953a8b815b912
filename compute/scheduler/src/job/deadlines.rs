//! What a job stops waiting for: attempts, outputs from before a change of leader, and runners.

use std::time::{Duration, Instant};

use keelfs_job_protocol::wire::{Ended, State};

use super::Job;
use crate::runners::Runners;

/// How long a resumed job waits for the client that has its credentials.
const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(600);

impl Job {
    pub(crate) fn expire(&mut self, runners: &Runners, runner_timeout: Duration, now: Instant) {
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

        // Reduces that wait for maps are no sign of life.
        let reduce = self.ripe.is_some();
        if self.counts[usize::from(reduce)].running > 0
            || runners.iter().any(|runner| self.objection(reduce, runner).is_none())
        {
            self.staffed = now;
        } else if self.staffed + runner_timeout < now {
            let mut reasons: Vec<_> =
                runners.iter().filter_map(|runner| self.objection(reduce, runner)).collect();
            reasons.sort();
            reasons.dedup();
            let error = match reasons.is_empty() {
                true => "no DataNode is there to run tasks".into(),
                false => format!("every DataNode {}", reasons.join(", or ")),
            };
            self.decide(State::Failed, error, now);
        }
    }

    /// A runner ends an attempt without progress by itself. This is for when it cannot.
    fn expire_attempts(&mut self, runner_timeout: Duration, now: Instant) {
        let (start_timeout, timeout) = (self.tuning.start_timeout, self.tuning.timeout);
        let mut overdue = Vec::new();
        for (id, running) in &self.running {
            let error = match (running.shown.activity, timeout) {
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
            self.end(&id, &Ended { error, ..Ended::default() }, now);
        }
    }
}
