//! The scheduler beside the leading NameNode.
//!
//! `board`, `job` and `choose` decide. This module sees each job through from its claim to its
//! publication, and `service` answers calls.

mod board;
mod choose;
mod job;
mod queue;
mod service;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use board::Board;
use job::Job;
use keelfs_client::{Admin, Client, Config, Result};
use keelfs_proto::fail;
use keelfs_proto::token::Secret;
use keelfs_proto::wire::Claims;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};
use tracing::info;

use crate::Properties;
use crate::ids::{job_id, logs_dir, path_bytes, shipped_dir, steps_dir, unix_ms};
use crate::staging::Staging;
use crate::tuning::{MAPS_MAX, REDUCES_MAX, Tuning};
use crate::wire::scheduler_server::SchedulerServer;
use crate::wire::{Place, State, Submission};

const TICK: Duration = Duration::from_millis(250);
const ACTIVE_JOBS_MAX: usize = 1000;
/// Of a task's token, and of logs and of shipped files that are not used.
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// Longer than any client retries.
const NONCE_LIFETIME: Duration = keelfs_proto::limits::RETRY_TIME_MAX;

/// Clones share it.
#[derive(Clone)]
pub struct Scheduler(Arc<Shared>);

/// The job that a submission became, once it has.
type Admission = (Instant, Arc<OnceCell<String>>);

struct Shared {
    namenodes: Vec<String>,
    secret: Secret,
    /// The term in which the NameNode leads.
    leading: watch::Receiver<Option<u64>>,
    board: Mutex<Board>,
    /// Told whenever a held call may have an answer.
    changed: watch::Sender<()>,
    epoch: String,
    last_number: AtomicU64,
    admissions: Mutex<HashMap<u64, Admission>>,
    /// When each user's old files were last removed.
    pruned: Mutex<HashMap<String, Instant>>,
}

impl Scheduler {
    /// A runner that is silent for `runner_timeout` loses its tasks.
    pub fn new(
        namenodes: Vec<String>,
        secret: Secret,
        runner_timeout: Duration,
        leading: watch::Receiver<Option<u64>>,
    ) -> Scheduler {
        Scheduler(Arc::new(Shared {
            namenodes,
            secret,
            leading,
            board: Mutex::new(Board::new(runner_timeout, Instant::now())),
            changed: watch::Sender::new(()),
            epoch: unix_ms().to_string(),
            last_number: AtomicU64::new(0),
            admissions: Mutex::default(),
            pruned: Mutex::default(),
        }))
    }

    /// For the NameNode's port.
    pub fn routes(&self) -> tonic::service::Routes {
        let server = SchedulerServer::new(self.clone());
        tonic::service::Routes::new(
            server.max_decoding_message_size(crate::link::MESSAGE_BYTES_MAX),
        )
    }

    /// Keeps the timers, for ever.
    pub async fn run(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            let mut board = self.0.board.lock();
            if self.0.leading.borrow().is_none() {
                board.fail_all("its scheduler's NameNode has stopped leading; submit it again");
            } else if !board.expire(Instant::now()) {
                continue;
            }
            self.0.changed.send_replace(());
        }
    }

    fn token(&self, claims: &Claims) -> String {
        self.0.secret.user_token(&claims.user, &claims.groups, claims.admin, LIFETIME)
    }

    /// Where the DataNode with this data port stands.
    async fn find_place(&self, address: &str) -> Result<Place> {
        let own = Claims { user: "keelfs".into(), admin: true, ..Claims::default() };
        let report =
            Admin::new(Config::new(self.0.namenodes.clone(), self.token(&own)))?.report().await?;
        match report.datanodes.into_iter().find(|listed| listed.node.address == address) {
            Some(listed) => Ok(Place { host: listed.node.host, rack: listed.node.location }),
            None => fail!(NotFound, "its DataNode has not joined yet"),
        }
    }

    /// Returns the job's id. A repeated submission gets the first one's.
    async fn admit(self, submitter: Claims, submission: Submission) -> Result<String> {
        let admission = {
            let mut admissions = self.0.admissions.lock();
            admissions.retain(|_, (since, _)| since.elapsed() < NONCE_LIFETIME);
            admissions.entry(submission.nonce).or_insert((Instant::now(), Arc::default())).1.clone()
        };
        admission.get_or_try_init(|| self.start(submitter, submission)).await.cloned()
    }

    async fn start(&self, submitter: Claims, submission: Submission) -> Result<String> {
        let (mut spec, splits) = (submission.spec.unwrap_or_default(), submission.splits);
        let tuning = Tuning::of(&Properties(spec.properties.clone()))?;
        if spec.maps as usize != splits.len() || spec.maps > MAPS_MAX || spec.reduces > REDUCES_MAX
        {
            fail!(LimitExceeded, "a job has at most {MAPS_MAX} maps and {REDUCES_MAX} reduces");
        } else if self.0.board.lock().active_jobs() >= ACTIVE_JOBS_MAX {
            fail!(Busy, "the scheduler has reached its limit of {ACTIVE_JOBS_MAX} running jobs");
        }
        let id = job_id(&self.0.epoch, self.0.last_number.fetch_add(1, Ordering::Relaxed) + 1);
        let config = Config::new(self.0.namenodes.clone(), self.token(&submitter));
        let staging = Staging::claim(config, &id, &mut spec).await?;

        info!(
            job = id,
            user = submitter.user,
            maps = spec.maps,
            reduces = spec.reduces,
            "submitted"
        );
        let mut job = Job::new(id.clone(), submitter, spec, splits, tuning);
        job.key = rand::random::<[u8; 32]>().to_vec().into();
        job.attempts_dir = path_bytes(staging.attempts_dir());
        self.0.board.lock().add(job, Instant::now(), unix_ms());
        self.0.changed.send_replace(());
        tokio::spawn(self.clone().see_through(id.clone(), staging));
        Ok(id)
    }

    async fn see_through(self, id: String, staging: Staging) {
        let verdict = |board: &mut Board| {
            let job = board.job(&id).expect("only this task retires it");
            Some((job.verdict.clone()?, job.winners()))
        };
        let ((mut state, mut error), winners) =
            self.hold(None, verdict).await.expect("it has no limit");
        if state == State::Succeeded
            && let Err(failure) = staging.publish(winners).await
        {
            (state, error) = (State::Failed, format!("cannot publish the output: {failure}"));
        }
        let client = staging.client().clone();
        staging.clean_up().await;
        info!(job = id, state = state.as_str_name(), "ended");
        self.0.board.lock().retire(&id, state, error, Instant::now());
        self.0.changed.send_replace(());
        self.prune(&client).await;
    }

    /// Waits until `look` finds something on the board, for `limit` at most.
    async fn hold<T>(
        &self,
        limit: Option<Duration>,
        mut look: impl FnMut(&mut Board) -> Option<T>,
    ) -> Option<T> {
        let mut changed = self.0.changed.subscribe();
        let found = async {
            loop {
                if let Some(found) = look(&mut self.0.board.lock()) {
                    return found;
                }
                changed.changed().await.expect("we hold the sender");
            }
        };
        tokio::time::timeout(limit.unwrap_or(Duration::MAX), found).await.ok()
    }

    /// Removes a user's old logs and shipped files. What fails is tried again next time.
    async fn prune(&self, client: &Client) {
        let user = client.user();
        if self.0.pruned.lock().get(user).is_some_and(|last| last.elapsed() < PRUNE_INTERVAL) {
            return;
        }
        self.0.pruned.lock().insert(user.into(), Instant::now());
        for dir in [logs_dir(user), shipped_dir(user), steps_dir(user)] {
            for entry in client.list(&dir).await.unwrap_or_default() {
                if entry.status.modified + LIFETIME < SystemTime::now() {
                    let _ = client.remove_all(dir.join(entry.name)).await;
                }
            }
        }
    }
}
