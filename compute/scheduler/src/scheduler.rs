//! The scheduler's main loop: it starts a term whenever its NameNode leads, and ticks that term.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_client::Config;
use keelfs_job_protocol::link::MESSAGE_BYTES_MAX;
use keelfs_job_protocol::wire::Overview;
use keelfs_job_protocol::wire::scheduler_server::SchedulerServer;
use keelfs_net::token::Secret;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::config::SchedulerConfig;
use crate::context::SchedulerContext;
use crate::term::Term;

const TICK: Duration = Duration::from_millis(250);
/// A tick that comes this late shows that the process was not running.
const STALL: Duration = Duration::from_millis(1500);

/// Clones share it.
#[derive(Clone)]
pub struct Scheduler {
    pub(crate) setting: Arc<SchedulerContext>,
    /// The term in which the NameNode leads.
    pub(crate) leading: watch::Receiver<Option<u64>>,
    pub(crate) term: Arc<Mutex<Option<Arc<Term>>>>,
}

impl Scheduler {
    /// A scheduler that does nothing until it is [run](Scheduler::run).
    pub fn new(
        cluster: Config,
        secret: Secret,
        config: SchedulerConfig,
        leading: watch::Receiver<Option<u64>>,
    ) -> Scheduler {
        let setting = Arc::new(SchedulerContext { cluster, secret, config });
        Scheduler { setting, leading, term: Arc::default() }
    }

    /// For the NameNode's port.
    pub fn routes(&self) -> tonic::service::Routes {
        let server = SchedulerServer::new(self.clone());
        tonic::service::Routes::new(server.max_decoding_message_size(MESSAGE_BYTES_MAX))
    }

    /// The queues and the runners, while this node leads.
    pub fn overview(&self) -> Option<Overview> {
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
