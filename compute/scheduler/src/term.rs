//! What the scheduler has in memory while its NameNode leads, and waiting for that to change.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use keelfs_client::{Client, Result};
use keelfs_job_protocol::ids::unix_ms;
use keelfs_job_protocol::wire::JobSummary;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::context::SchedulerContext;
use crate::journal::JobStore;
use crate::state::SchedulerState;

/// When a submission first arrived, and the id of its job once that is admitted.
pub(crate) type Admission = (Instant, Arc<OnceCell<String>>);

/// One period in which the NameNode leads.
pub(crate) struct LeaderTerm {
    pub(crate) context: Arc<SchedulerContext>,
    /// Cancelled when the term ends, which stops each of its tasks at its next `await`.
    pub(crate) over: CancellationToken,
    /// The term's start in milliseconds since 1970, which is part of its jobs' ids.
    pub(crate) epoch: String,
    pub(crate) last_number: AtomicU64,
    /// Recent submissions by nonce, so that a retried submission starts no second job.
    pub(crate) admissions: Mutex<HashMap<u64, Admission>>,
    /// The jobs of earlier terms that this term has begun to resume.
    pub(crate) inherited: Mutex<HashSet<String>>,
    /// The last few jobs to end, even if their history could not be stored.
    pub(crate) recent: Mutex<VecDeque<JobSummary>>,
    /// When each user's old files were last removed, and under `None` the old history.
    pub(crate) pruned: Mutex<HashMap<Option<String>, Instant>>,
    state: Mutex<SchedulerState>,
    /// The signals that calls wait on: one for each job, and under `None` one for held heartbeats.
    signals: Mutex<HashMap<Option<String>, watch::Sender<()>>>,
    job_store: OnceCell<JobStore>,
}

impl LeaderTerm {
    pub(crate) fn new(context: Arc<SchedulerContext>) -> LeaderTerm {
        let state = SchedulerState::new(context.config.clone(), rand::random_range(1..=u64::MAX));
        LeaderTerm {
            context,
            over: CancellationToken::new(),
            epoch: unix_ms().to_string(),
            last_number: AtomicU64::new(0),
            admissions: Mutex::default(),
            inherited: Mutex::default(),
            recent: Mutex::default(),
            pruned: Mutex::default(),
            state: Mutex::new(state),
            signals: Mutex::default(),
            job_store: OnceCell::new(),
        }
    }

    /// Runs `work` in the background. The result is `None` if the term ends first.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        tokio::spawn(self.over.clone().run_until_cancelled_owned(work))
    }

    /// Runs `work` on the state machine, and then wakes the calls that wait on what has changed.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut SchedulerState) -> T) -> T {
        let mut state = self.state.lock();
        let result = work(&mut state);
        let ((jobs, has_work), mut signals) = (state.take_news(), self.signals.lock());
        // Dropping a sender wakes its receivers.
        for subject in jobs.into_iter().map(Some).chain(has_work.then_some(None)) {
            signals.remove(&subject);
        }
        result
    }

    /// [`LeaderTerm::wait_for`] for a call from outside, which also returns when the term ends.
    pub(crate) async fn long_poll<T>(
        &self,
        job: Option<&str>,
        limit: Duration,
        inspect: impl FnMut(&mut SchedulerState) -> Option<T>,
    ) -> Option<T> {
        self.over.run_until_cancelled(self.wait_for(job, limit, inspect)).await?
    }

    /// Waits until `inspect` returns something, or for `limit` at most. `inspect` runs again
    /// whenever `job` changes, or without a job whenever there may be orders for runners.
    ///
    /// The term's own tasks must use this and not [`LeaderTerm::long_poll`]. A task can be
    /// cancelled only while it waits, and `long_poll` returns at once when the term is over, so a
    /// loop around it would spin.
    pub(crate) async fn wait_for<T>(
        &self,
        job: Option<&str>,
        limit: Duration,
        mut inspect: impl FnMut(&mut SchedulerState) -> Option<T>,
    ) -> Option<T> {
        let found = async {
            loop {
                let subscribe =
                    || self.signals.lock().entry(job.map(Into::into)).or_default().subscribe();
                match self.with(|state| inspect(state).ok_or_else(subscribe)) {
                    Ok(found) => return found,
                    Err(mut signal) => drop(signal.changed().await),
                }
            }
        };
        tokio::time::timeout(limit, found).await.ok()
    }

    pub(crate) async fn job_store(&self) -> Result<&JobStore> {
        let open = async || {
            let client = Client::connect(self.context.acting_as_itself()).await?;
            Ok(JobStore::new(client, &self.context.secret))
        };
        self.job_store.get_or_try_init(open).await
    }
}
