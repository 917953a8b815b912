//! Admitting a job, once for each submission however often the submission is retried.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use keelfs_client::Result;
use keelfs_job_protocol::ids::{job_id, unix_ms};
use keelfs_job_protocol::staging::Staging;
use keelfs_job_protocol::tuning::{JobSettings, MAPS_MAX, REDUCES_MAX};
use keelfs_job_protocol::wire::{JobRecord, Submission};
use keelfs_proto::fail;
use keelfs_proto::wire::Claims;
use tracing::info;

use crate::job::Job;
use crate::journal::Journal;
use crate::term::LeaderTerm;

const ACTIVE_JOBS_MAX: usize = 1000;
/// How long a submission's nonce is remembered, which is longer than any client retries.
const NONCE_LIFETIME: Duration = keelfs_proto::limits::RETRY_TIME_MAX;

impl LeaderTerm {
    /// Admits a job and returns its id. A repeated submission returns the id of the first.
    pub(crate) async fn admit(
        self: Arc<Self>,
        submitter: Claims,
        submission: Submission,
    ) -> Result<String> {
        let admission = {
            let mut admissions = self.admissions.lock();
            admissions.retain(|_, (since, _)| since.elapsed() < NONCE_LIFETIME);
            admissions.entry(submission.nonce).or_insert((Instant::now(), Arc::default())).1.clone()
        };
        admission.get_or_try_init(|| self.start(submitter, submission)).await.cloned()
    }

    /// Checks a submission, claims its output, stores its record, and starts the job.
    async fn start(self: &Arc<Self>, submitter: Claims, submission: Submission) -> Result<String> {
        let Submission { nonce, spec, splits, credentials } = submission;
        let mut spec = spec.unwrap_or_default();
        let tuning = JobSettings::of_spec(&spec)?;
        self.context.config.check_submit(&submitter, &tuning.queue)?;
        if !submitter.admin && self.with(|state| state.lacks_sandbox()) {
            fail!(
                PermissionDenied,
                "Permission denied: no DataNode has a sandbox for tasks, so only administrators may submit jobs; their logs say why"
            );
        }
        if spec.maps as usize != splits.len() || spec.maps > MAPS_MAX || spec.reduces > REDUCES_MAX
        {
            fail!(LimitExceeded, "a job has at most {MAPS_MAX} maps and {REDUCES_MAX} reduces");
        } else if self.with(|state| state.jobs().len()) >= ACTIVE_JOBS_MAX {
            fail!(Busy, "the scheduler has reached its limit of {ACTIVE_JOBS_MAX} running jobs");
        }
        let job_store = self.job_store().await?;
        let id = job_id(&self.epoch, self.last_number.fetch_add(1, Ordering::Relaxed) + 1);
        for shipped in spec.program.iter_mut().chain(&mut spec.shipped) {
            shipped.origin = shipped.path.clone();
        }
        let staging = Staging::claim(self.context.acting_as(&submitter), nonce, &mut spec).await?;

        let token_expires = if submitter.parent_expires == 0 {
            submitter.expires
        } else {
            submitter.parent_expires
        };
        let (Claims { user, groups, admin, id: token, .. }, maps, reduces) =
            (submitter, spec.maps, spec.reduces);
        let record = JobRecord {
            id: id.clone(),
            nonce,
            user,
            groups,
            admin,
            submitted_ms: unix_ms(),
            spec: Some(spec),
            splits,
            has_credentials: !credentials.is_empty(),
            token,
            token_expires,
        };
        let mut journal = Journal::new(id.clone(), nonce);
        if let Err(error) = job_store.begin(&mut journal, &record).await {
            // If the record cannot be removed, the next leader fails the job, because its hidden
            // directory is gone.
            let _ = job_store.discard(&journal).await;
            staging.clean_up().await;
            return Err(error.context("cannot store the job's record"));
        }
        info!(job = id, user = record.user, queue = tuning.queue, maps, reduces, "submitted");
        let mut job = Job::new(record, tuning, (Instant::now(), unix_ms()));
        job.credentials = Some(credentials);
        self.launch(job, journal, Some(staging));
        Ok(id)
    }
}
