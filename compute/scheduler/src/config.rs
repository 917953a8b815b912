//! The operator's settings for the scheduler, and who may submit, view or modify a job.

use std::collections::BTreeMap;
use std::time::Duration;

use keelfs_client::Result;
use keelfs_job_protocol::acl::Acl;
use keelfs_job_protocol::tuning::DEFAULT_QUEUE;
use keelfs_job_protocol::wire::JobSummary;
use keelfs_net::token::expiry;
use keelfs_proto::fail;
use keelfs_proto::wire::Claims;

/// The settings of the scheduler.
#[derive(Clone, Debug)]
pub struct SchedulerConfig {
    /// A runner that is silent for this long loses its tasks.
    pub runner_timeout: Duration,
    /// How jobs share the slots.
    pub policy: PolicyName,
    /// The queues, by name.
    pub queues: BTreeMap<String, Queue>,
    /// How long a job's failures on a runner count towards graylisting that runner.
    pub graylist_window: Duration,
    /// How long a job stays in the history after it has ended.
    pub history_lifetime: Duration,
}

/// How jobs share the slots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PolicyName {
    /// By priority, and then by age.
    Fifo,
    /// Between queues by weight, and within each as `Fifo`.
    Fair,
}

/// The settings of one queue.
#[derive(Clone, Debug)]
pub struct Queue {
    pub(crate) weight: u32,
    pub(crate) submit: Acl,
    pub(crate) administer: Acl,
}

impl Queue {
    /// `submit` and `administer` list users and groups as in Hadoop. By default everybody may
    /// submit to the queue, and nobody administers it.
    pub fn new(weight: Option<u32>, submit: Option<&str>, administer: Option<&str>) -> Queue {
        Queue {
            weight: weight.unwrap_or(1),
            submit: Acl::new(submit.unwrap_or("*")),
            administer: Acl::new(administer.unwrap_or_default()),
        }
    }
}

impl Default for SchedulerConfig {
    fn default() -> SchedulerConfig {
        SchedulerConfig {
            runner_timeout: Duration::from_secs(30),
            policy: PolicyName::Fair,
            queues: [(DEFAULT_QUEUE.into(), Queue::new(None, None, None))].into(),
            graylist_window: Duration::from_secs(3 * 3600),
            history_lifetime: Duration::from_secs(30 * 24 * 3600),
        }
    }
}

/// What a caller wants to do with a job.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Right {
    View,
    Modify,
    /// Act as the job's driver or task. Only the submitter and administrators may.
    Own,
}

/// The facts about a job that decide who has a [`Right`] to it.
pub(crate) struct JobAccess<'a> {
    pub(crate) user: &'a str,
    pub(crate) queue: &'a str,
    pub(crate) viewers: &'a Acl,
    pub(crate) modifiers: &'a Acl,
}

impl SchedulerConfig {
    /// Fails unless `who` may submit to `queue`. Even an administrator must be on the queue's list.
    pub(crate) fn check_submit(&self, who: &Claims, queue: &str) -> Result<()> {
        let user = &who.user;
        match self.queues.get(queue) {
            _ if who.unproven || who.node => {
                fail!(PermissionDenied, "Permission denied: submitting a job takes a user's token")
            }
            // A task may submit a job, whose tasks get fresh tokens. Without this check, a chain of
            // such jobs would extend the first token's life for ever.
            _ if who.parent_expires != 0 && who.parent_expires <= expiry(Duration::ZERO) => {
                fail!(Unauthenticated, "the token that submitted this task's job has expired")
            }
            None => {
                let names = Vec::from_iter(self.queues.keys().map(String::as_str)).join(", ");
                fail!(NotFound, "there is no queue {queue:?}; the queues are {names}")
            }
            Some(found) if !found.submit.has(who) => fail!(
                PermissionDenied,
                "Permission denied: user {user:?} may not submit to the queue {queue:?}"
            ),
            Some(_) => Ok(()),
        }
    }

    /// Fails unless `who` has `right` to a running job. Whoever may modify a job may also view it.
    pub(crate) fn check(&self, who: &Claims, right: Right, job: &JobAccess<'_>) -> Result<()> {
        let administers = self.queues.get(job.queue).is_some_and(|queue| queue.administer.has(who));
        let modifies = right != Right::Own && (administers || job.modifiers.has(who));
        if who.admin
            || who.user == job.user
            || modifies
            || (right == Right::View && job.viewers.has(who))
        {
            return Ok(());
        }
        let (user, verb) = (&who.user, if right == Right::View { "view" } else { "modify" });
        fail!(PermissionDenied, "Permission denied: user {user:?} may not {verb} this job")
    }

    /// Like [`SchedulerConfig::check`], for a job that has ended.
    pub(crate) fn check_ended(&self, who: &Claims, right: Right, job: &JobSummary) -> Result<()> {
        let (user, queue) = job.status.as_ref().map_or(("", ""), |of| (&of.user, &of.queue));
        let (viewers, modifiers) = (&Acl::new(&job.viewers), &Acl::new(&job.modifiers));
        self.check(who, right, &JobAccess { user, queue, viewers, modifiers })
    }
}
