//! The scheduler beside the leading NameNode.
//!
//! `board` and what it uses decide, with no clock and no I/O. `course` sees each job through from its
//! claim to its history, `archive` stores its records, and `service` answers calls. All that is in
//! memory belongs to one `term`, and the next leader makes it again from the records.

mod account;
mod archive;
mod board;
mod choose;
mod config;
mod course;
mod deadlines;
mod envelope;
mod history;
mod job;
mod logs;
mod policy;
mod runners;
mod service;
#[cfg(test)]
mod simulation;
mod speculate;
mod term;
#[cfg(test)]
mod tests;
mod visits;
mod waiting;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use config::{PolicyName, Queue, SchedulerConfig};
use keelfs_client::Config;
use keelfs_client::internal::acting_as;
use keelfs_net::token::{Secret, expiry};
use keelfs_proto::limits::TASK_LIFETIME;
use keelfs_proto::wire::Claims;
use parking_lot::Mutex;
use term::Term;
use tokio::sync::watch;

use crate::wire::scheduler_server::SchedulerServer;

const TICK: Duration = Duration::from_millis(250);
/// A tick that comes this late shows that the process was not running.
const STALL: Duration = Duration::from_millis(1500);
/// Of logs, of ended jobs' plans, and of shipped files that are not used.
pub(crate) const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// Clones share it.
#[derive(Clone)]
pub struct Scheduler {
    setting: Arc<Setting>,
    /// The term in which the NameNode leads.
    leading: watch::Receiver<Option<u64>>,
    term: Arc<Mutex<Option<Arc<Term>>>>,
}

/// What is the same in every term.
struct Setting {
    cluster: Config,
    secret: Secret,
    config: SchedulerConfig,
}

impl Setting {
    /// A task's token is revoked with the one that submitted its job, and may outlive it.
    fn task_token(&self, submitter: &Claims) -> String {
        let Claims { user, groups, admin, id, parent_expires, .. } = submitter.clone();
        let expires = expiry(TASK_LIFETIME);
        self.secret.token(Claims {
            user,
            groups,
            admin,
            id,
            parent_expires,
            expires,
            ..Claims::default()
        })
    }

    /// It can clean up after a job whatever has become of the submitter's token.
    fn acting_as(&self, claims: &Claims) -> Config {
        let Claims { user, groups, admin, .. } = claims.clone();
        acting_as(
            &self.cluster,
            &self.secret,
            &Claims { user, groups, admin, ..Claims::of_cluster() },
        )
    }

    fn acting_as_itself(&self) -> Config {
        self.acting_as(&Claims::of_cluster())
    }
}

impl Scheduler {
    /// A scheduler that does nothing until it is [run](Scheduler::run).
    pub fn new(
        cluster: Config,
        secret: Secret,
        config: SchedulerConfig,
        leading: watch::Receiver<Option<u64>>,
    ) -> Scheduler {
        let setting = Arc::new(Setting { cluster, secret, config });
        Scheduler { setting, leading, term: Arc::default() }
    }

    /// For the NameNode's port.
    pub fn routes(&self) -> tonic::service::Routes {
        let server = SchedulerServer::new(self.clone());
        tonic::service::Routes::new(
            server.max_decoding_message_size(crate::link::MESSAGE_BYTES_MAX),
        )
    }

    /// The queues and the runners, while this node leads.
    pub fn overview(&self) -> Option<crate::wire::Overview> {
        let term = self.term.lock().clone()?;
        Some(term.with(|board| board.overview()))
    }

    /// Schedules whenever the NameNode leads, until that stops.
    pub async fn run(&self) {
        let mut leading = self.leading.clone();
        while let Ok(number) = leading.wait_for(Option::is_some).await.map(|number| *number) {
            let term = Arc::new(Term::new(self.setting.clone()));
            let deposed = async { leading.wait_for(|now| *now != number).await.is_ok() };
            let goes_on = tokio::select! {
                goes_on = deposed => goes_on,
                never = self.lead(&term) => never,
            };
            *self.term.lock() = None;
            term.over.cancel();
            if !goes_on {
                return;
            }
        }
    }

    async fn lead<Never>(&self, term: &Arc<Term>) -> Never {
        // Until it knows which jobs there are, it would tell the runners to drop them.
        while let Err(error) = term.resume_all().await {
            tracing::warn!(%error, "cannot list the running jobs");
            tokio::time::sleep(TICK).await;
        }
        *self.term.lock() = Some(term.clone());
        loop {
            let before = Instant::now();
            tokio::time::sleep(TICK).await;
            let now = Instant::now();
            term.with(|board| {
                if now - before > STALL {
                    board.wake(now);
                }
                let secret = &self.setting.secret;
                let is_revoked = |token| secret.check_not_revoked(token).is_err();
                board.kill_revoked(secret.revocations_version(), is_revoked, now);
                board.tick(now);
            });
        }
    }
}

#[cfg(test)]
thread_local!(static LOOKS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });

/// Counts one step of a loop, so that a test can measure work without a clock.
fn look() {
    #[cfg(test)]
    LOOKS.set(LOOKS.get() + 1);
}
