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
use crate::term::LeaderTerm;

const TICK: Duration = Duration::from_millis(250);
/// A tick that comes this late shows that the process was not running.
const STALL: Duration = Duration::from_millis(1500);

/// A NameNode's job scheduler. Clones refer to the same scheduler.
#[derive(Clone)]
pub struct Scheduler {
    pub(crate) context: Arc<SchedulerContext>,
    /// The number of the Raft term, while the NameNode leads.
    pub(crate) leading: watch::Receiver<Option<u64>>,
    /// The current term, once it is ready for calls.
    pub(crate) term: Arc<Mutex<Option<Arc<LeaderTerm>>>>,
}

impl Scheduler {
    /// A scheduler that does nothing until it is [run](Scheduler::run).
    pub fn new(
        cluster: Config,
        secret: Secret,
        config: SchedulerConfig,
        leading: watch::Receiver<Option<u64>>,
    ) -> Scheduler {
        let context = Arc::new(SchedulerContext { cluster, secret, config });
        Scheduler { context, leading, term: Arc::default() }
    }

    /// The gRPC service, to be served on the NameNode's port.
    pub fn routes(&self) -> tonic::service::Routes {
        let server = SchedulerServer::new(self.clone());
        tonic::service::Routes::new(server.max_decoding_message_size(MESSAGE_BYTES_MAX))
    }

    /// The queues and the runners, while this node leads.
    pub fn overview(&self) -> Option<Overview> {
        let term = self.term.lock().clone()?;
        Some(term.with(|state| state.overview()))
    }

    /// Schedules jobs whenever the NameNode leads. Returns when the NameNode stops.
    pub async fn run(&self) {
        let mut leading = self.leading.clone();
        while let Ok(number) = leading.wait_for(Option::is_some).await.map(|number| *number) {
            let term = Arc::new(LeaderTerm::new(self.context.clone()));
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

    async fn lead<Never>(&self, term: &Arc<LeaderTerm>) -> Never {
        // Answer no call before the running jobs are listed. Runners would be told to drop the work
        // of every job that this term did not know.
        while let Err(error) = term.resume_all().await {
            tracing::warn!(%error, "cannot list the running jobs");
            tokio::time::sleep(TICK).await;
        }
        *self.term.lock() = Some(term.clone());
        loop {
            let before = Instant::now();
            tokio::time::sleep(TICK).await;
            let now = Instant::now();
            term.with(|state| {
                if now - before > STALL {
                    state.resume_after_stall(now);
                }
                let secret = &self.context.secret;
                let is_revoked = |token| secret.check_not_revoked(token).is_err();
                state.kill_revoked(secret.revocations_version(), is_revoked, now);
                state.tick(now);
            });
        }
    }
}
