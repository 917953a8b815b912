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
use crate::journal::Archive;
use crate::state::SchedulerState;

/// The job that a submission became, once it has.
pub(crate) type Admission = (Instant, Arc<OnceCell<String>>);

pub(crate) struct Term {
    pub(crate) setting: Arc<SchedulerContext>,
    /// Ends every task of the term where it stands.
    pub(crate) over: CancellationToken,
    pub(crate) epoch: String,
    pub(crate) last_number: AtomicU64,
    /// By nonce.
    pub(crate) admissions: Mutex<HashMap<u64, Admission>>,
    /// The jobs of earlier terms that this one has taken up.
    pub(crate) inherited: Mutex<HashSet<String>>,
    /// The last few jobs to end, even if their history could not be stored.
    pub(crate) recent: Mutex<VecDeque<JobSummary>>,
    /// When each user's old files were last removed, and under `None` the old history.
    pub(crate) pruned: Mutex<HashMap<Option<String>, Instant>>,
    board: Mutex<SchedulerState>,
    /// What calls wait on: a job by its id, and under `None` work for runners.
    signals: Mutex<HashMap<Option<String>, watch::Sender<()>>>,
    archive: OnceCell<Archive>,
}

impl Term {
    pub(crate) fn new(setting: Arc<SchedulerContext>) -> Term {
        let board = SchedulerState::new(setting.config.clone(), rand::random_range(1..=u64::MAX));
        Term {
            setting,
            over: CancellationToken::new(),
            epoch: unix_ms().to_string(),
            last_number: AtomicU64::new(0),
            admissions: Mutex::default(),
            inherited: Mutex::default(),
            recent: Mutex::default(),
            pruned: Mutex::default(),
            board: Mutex::new(board),
            signals: Mutex::default(),
            archive: OnceCell::new(),
        }
    }

    /// Its result is `None` if the term ends first.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        tokio::spawn(self.over.clone().run_until_cancelled_owned(work))
    }

    /// Works on the board, and wakes whoever that concerns.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut SchedulerState) -> T) -> T {
        let mut board = self.board.lock();
        let result = work(&mut board);
        let ((jobs, has_work), mut signals) = (board.take_news(), self.signals.lock());
        // Dropping a sender wakes its receivers.
        for subject in jobs.into_iter().map(Some).chain(has_work.then_some(None)) {
            signals.remove(&subject);
        }
        result
    }

    /// [`Term::wait_for`] for a call from outside, which also returns when the term ends.
    pub(crate) async fn hold<T>(
        &self,
        job: Option<&str>,
        limit: Duration,
        look: impl FnMut(&mut SchedulerState) -> Option<T>,
    ) -> Option<T> {
        self.over.run_until_cancelled(self.wait_for(job, limit, look)).await?
    }

    /// Waits until `look` finds something on the board, for `limit` at most. It looks again whenever
    /// `job` changes, or without one whenever there may be work.
    ///
    /// The term's own tasks wait with this. They can be ended only while they wait, and once the term is
    /// over a loop around [`Term::hold`] would never wait again.
    pub(crate) async fn wait_for<T>(
        &self,
        job: Option<&str>,
        limit: Duration,
        mut look: impl FnMut(&mut SchedulerState) -> Option<T>,
    ) -> Option<T> {
        let found = async {
            loop {
                let subscribe =
                    || self.signals.lock().entry(job.map(Into::into)).or_default().subscribe();
                match self.with(|board| look(board).ok_or_else(subscribe)) {
                    Ok(found) => return found,
                    Err(mut signal) => drop(signal.changed().await),
                }
            }
        };
        tokio::time::timeout(limit, found).await.ok()
    }

    pub(crate) async fn archive(&self) -> Result<&Archive> {
        let open = async || {
            let client = Client::connect(self.setting.acting_as_itself()).await?;
            Ok(Archive::new(client, &self.setting.secret))
        };
        self.archive.get_or_try_init(open).await
    }
}
