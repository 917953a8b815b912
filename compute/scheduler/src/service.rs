//! The scheduler's calls: who may make each, and how long each is held.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_client::{Admin, Error, ErrorKind, Result};
use keelfs_job_protocol::link::to_status;
use keelfs_job_protocol::logs::LIFETIME;
use keelfs_job_protocol::status::Priority;
use keelfs_job_protocol::wire::{
    AttemptId, AttemptList, Credentials, Empty, JobList, JobRef, JobStatus, LiveLog, LogList,
    LogsWanted, LostOutput, NewPriority, NodeLocation, OutputList, OutputsWanted, Overview, Plan,
    RunnerHeartbeat, RunnerOrders, State, Submission, scheduler_server,
};
use keelfs_net::{audit, grpc};
use keelfs_proto::fail;
use keelfs_proto::wire::Claims;
use tonic::{Request, Response, Status};

use crate::config::Right;
use crate::job::Job;
use crate::job::record::splits_of;
use crate::scheduler::Scheduler;
use crate::state::SchedulerState;
use crate::term::LeaderTerm;

type Reply<T> = Result<Response<T>, Status>;

const WATCH_HOLD: Duration = Duration::from_millis(250);
const OUTPUTS_HOLD: Duration = Duration::from_millis(500);
const OUTPUTS_PER_REPLY: usize = 10_000;
/// How much of a job's id goes into an audit record. This is longer than any real id, but a caller
/// may send any text as an id.
const AUDITED_ID_CHARS_MAX: usize = 64;

/// One user's call.
struct UserCall {
    term: Arc<LeaderTerm>,
    who: Claims,
}

impl Scheduler {
    fn term(&self) -> Result<Arc<LeaderTerm>, Status> {
        let term = self.term.lock().clone().filter(|_| self.leading.borrow().is_some());
        term.ok_or_else(|| {
            Status::unavailable("no NameNode leads; a majority of them must be running")
        })
    }

    fn call<T>(&self, request: Request<T>) -> Result<(UserCall, T), Status> {
        let who = grpc::caller(&request)?;
        Ok((UserCall { term: self.term()?, who }, request.into_inner()))
    }
}

impl UserCall {
    /// Answers a call that changes nothing, and records a refusal.
    fn reply<T>(&self, op: &str, job: &str, result: Result<T>) -> Reply<T> {
        if let Some(error) = result.as_ref().err().filter(|error| audit::is_refusal(error)) {
            self.audit(op, job, Some(error));
        }
        result.map(Response::new).map_err(to_status)
    }

    /// Records the outcome of a change.
    fn record<T>(&self, op: &str, job: &str, result: Result<T>) -> Result<T, Status> {
        self.audit(op, job, result.as_ref().err());
        result.map_err(to_status)
    }

    fn audit(&self, op: &str, job: &str, failure: Option<&Error>) {
        audit::record(&self.who, op, format_args!("{job:.AUDITED_ID_CHARS_MAX$}"), failure);
    }

    /// Whether the job is running. Fails if it is running and the caller lacks `right` to it.
    fn is_running(&self, state: &SchedulerState, id: &str, right: Right) -> Result<bool> {
        // Users may view and kill a suspended job, but its own tasks and driver must wait.
        if state.is_loading(id) || (matches!(right, Right::Own) && state.is_resuming(id)) {
            fail!(Unavailable, "the job is being resumed");
        }
        let check = |job: &Job| self.term.context.config.check(&self.who, right, &job.access());
        Ok(state.get(id).map(check).transpose()?.is_some())
    }

    /// Applies `change` to a running job. Does nothing if the job has ended.
    fn modify(&self, id: &str, right: Right, change: impl FnOnce(&mut Job)) -> Result<()> {
        self.term.with(|state| {
            self.is_running(state, id, right)?;
            state.job(id).map(change);
            Ok(())
        })
    }

    /// Applies `inspect` to a running job. Returns `None` if the job is not running.
    fn view<T>(
        &self,
        id: &str,
        inspect: impl FnOnce(&SchedulerState, &Job) -> T,
    ) -> Result<Option<T>> {
        self.term.with(|state| {
            self.is_running(state, id, Right::View)?;
            Ok(state.get(id).map(|job| inspect(state, job)))
        })
    }

    /// The job's status, once it has ended or `limit` has passed.
    async fn status(&self, id: &str, limit: Duration) -> Result<JobStatus> {
        self.term.long_poll(Some(id), limit, |state| state.get(id).is_none().then_some(())).await;
        if let Some(status) = self.view(id, |state, job| state.status(job, Instant::now()))? {
            return Ok(status);
        }
        let summary = match self.term.ended_job(id).await {
            // A leader that was being deposed may have admitted the job after this leader listed
            // the running jobs.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.term.resume_all().await?;
                return self.view(id, |state, job| state.status(job, Instant::now()))?.ok_or(error);
            }
            summary => summary?,
        };
        self.term.context.config.check_ended(&self.who, Right::View, &summary)?;
        Ok(summary.status.unwrap_or_default())
    }

    async fn list(&self) -> Result<JobList> {
        let (config, now) = (&self.term.context.config, Instant::now());
        // List the running jobs before the ended ones. A job that ends in between then appears
        // twice, which is repaired below, instead of not at all.
        let mut jobs: Vec<_> = self.term.with(|state| {
            if state.is_any_loading() {
                fail!(Unavailable, "jobs are being resumed");
            }
            let is_shown = |job: &&Job| config.check(&self.who, Right::View, &job.access()).is_ok();
            let jobs = state.jobs().chain(state.suspended_jobs());
            Result::<_>::Ok(jobs.filter(is_shown).map(|job| state.status(job, now)).collect())
        })?;
        let past = self.term.ended_jobs().await?.into_iter();
        let past = past.filter(|job| config.check_ended(&self.who, Right::View, job).is_ok());
        jobs.extend(past.filter_map(|job| job.status));
        jobs.sort_by(|a, b| {
            (a.submitted_ms, &a.id, b.state).cmp(&(b.submitted_ms, &b.id, a.state))
        });
        jobs.dedup_by(|a, b| a.id == b.id);
        let brief = |job| JobStatus { counts: Vec::new(), running: Vec::new(), ..job };
        Ok(JobList { jobs: jobs.into_iter().map(brief).collect() })
    }

    async fn attempts(&self, id: &str, with_running: bool) -> Result<AttemptList> {
        let list = |_: &SchedulerState, job: &Job| {
            let mut list = job.past_attempts();
            list.attempts.extend(job.running_attempts(Instant::now()).filter(|_| with_running));
            list
        };
        if let Some(attempts) = self.view(id, list)? {
            return Ok(attempts);
        }
        self.status(id, Duration::ZERO).await?;
        let attempts = self.term.job_store().await?.attempts(id).await;
        attempts.map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                error.context("the job's history is not stored yet, as happens on a full cluster")
            }
            _ => error,
        })
    }

    async fn running_log(&self, attempt: &AttemptId) -> Result<LiveLog> {
        let find = |_: &SchedulerState, job: &Job| {
            let running = job.running.get(attempt)?;
            Some((running.runner.clone(), job.key.clone(), running.reported.log.clone()))
        };
        let Some((runner, key, last_lines)) = self.view(&attempt.job, find)?.flatten() else {
            fail!(NotFound, "the attempt is not running");
        };
        Ok(match self.term.running_log(runner, attempt.clone(), key).await {
            Ok(text) => LiveLog { text, error: String::new() },
            Err(error) => LiveLog { text: last_lines, error: error.to_string() },
        })
    }

    /// A plan names every input and has every property, including secrets. So the right to view the
    /// job is not enough.
    async fn plan(&self, attempt: &AttemptId) -> Result<Plan> {
        let (id, map) = (&attempt.job, (!attempt.reduce).then_some(attempt.task));
        let (owner, user) = (self.status(id, Duration::ZERO).await?.user, &self.who.user);
        if self.who.unproven || !(self.who.admin || owner == *user) {
            fail!(
                PermissionDenied,
                "Permission denied: user {user:?} may not replay this job's tasks; only its submitter and administrators may"
            );
        } else if let Some(plan) = self.view(id, |_, job| job.plan(map))? {
            return Ok(plan);
        }
        match self.term.job_store().await?.plan(id).await? {
            Some(plan) => Ok(Plan { splits: splits_of(&plan.splits, map).into(), ..plan }),
            None => fail!(
                NotFound,
                "the plan of {id} is not on record; plans are kept for {} days",
                LIFETIME.as_secs() / 86_400
            ),
        }
    }

    async fn map_outputs(&self, wanted: &OutputsWanted) -> Result<OutputList> {
        let (id, mut list) = (&wanted.job, OutputList::default());
        let inspect = |state: &mut SchedulerState| {
            let job = match self.is_running(state, id, Right::Own) {
                Ok(true) => state.get(id)?,
                Ok(false) => {
                    return Some(Err(Error::new(ErrorKind::NotFound, "the job has ended")));
                }
                Err(error) => return Some(Err(error)),
            };
            let from = if wanted.incarnation == job.incarnation { wanted.from } else { 0 };
            let (outputs, next) = job.outputs_from(from, OUTPUTS_PER_REPLY);
            list = OutputList { outputs, next, incarnation: job.incarnation };
            (next > from).then_some(Ok(()))
        };
        self.term.long_poll(Some(id), OUTPUTS_HOLD, inspect).await.transpose()?;
        Ok(list)
    }
}

impl LeaderTerm {
    /// The host and rack of the DataNode whose data port is at `address`.
    async fn find_location(&self, address: &str) -> Result<NodeLocation> {
        let report = Admin::new(self.context.acting_as_itself())?.report().await?;
        match report.datanodes.into_iter().find(|listed| listed.node.address == address) {
            Some(listed) => Ok(NodeLocation { host: listed.node.host, rack: listed.node.location }),
            None => fail!(NotFound, "its DataNode has not joined yet"),
        }
    }
}

#[tonic::async_trait]
impl scheduler_server::Scheduler for Scheduler {
    async fn submit(&self, request: Request<Submission>) -> Reply<JobStatus> {
        let (call, submission) = self.call(request)?;
        // Admit the job in a task of its own, so that a caller who disconnects cannot leave the
        // output half claimed.
        let admitted = call.term.spawn(call.term.clone().admit(call.who.clone(), submission)).await;
        let admitted = admitted.expect("a panic stops the node");
        let id = admitted.ok_or_else(|| Status::unavailable("the leader has changed"))?;
        let id = call.record("submit_job", id.as_deref().unwrap_or_default(), id.clone())?;
        call.reply("view_job", &id, call.status(&id, Duration::ZERO).await)
    }

    async fn watch(&self, request: Request<JobRef>) -> Reply<JobStatus> {
        let (call, JobRef { id, wait }) = self.call(request)?;
        let is_known = |state: &mut SchedulerState| (!state.is_loading(&id)).then_some(());
        if wait && call.term.long_poll(Some(&id), WATCH_HOLD, is_known).await.is_none() {
            // When the whole cluster starts, resuming can take longer than a caller retries. A
            // reply with only the id keeps the caller waiting.
            return Ok(Response::new(JobStatus { id, ..JobStatus::default() }));
        }
        call.reply(
            "view_job",
            &id,
            call.status(&id, if wait { WATCH_HOLD } else { Duration::ZERO }).await,
        )
    }

    async fn list(&self, request: Request<Empty>) -> Reply<JobList> {
        self.call(request)?.0.list().await.map(Response::new).map_err(to_status)
    }

    async fn kill(&self, request: Request<JobRef>) -> Reply<JobStatus> {
        let (call, JobRef { id, .. }) = self.call(request)?;
        let error = format!("user {:?} killed it", call.who.user);
        let kill = |job: &mut Job| job.decide(State::Killed, error, Instant::now());
        call.record("kill_job", &id, call.modify(&id, Right::Modify, kill))?;
        call.reply("view_job", &id, call.status(&id, WATCH_HOLD).await)
    }

    async fn set_priority(&self, request: Request<NewPriority>) -> Reply<JobStatus> {
        let (call, NewPriority { job: id, priority }) = self.call(request)?;
        let set = |job: &mut Job| job.priority = Priority::from_wire(priority);
        call.record("set_priority", &id, call.modify(&id, Right::Modify, set))?;
        call.reply("view_job", &id, call.status(&id, Duration::ZERO).await)
    }

    async fn supply(&self, request: Request<Credentials>) -> Reply<Empty> {
        let (call, Credentials { job: id, credentials }) = self.call(request)?;
        let supply = |job: &mut Job| {
            job.credentials.get_or_insert(credentials);
            job.has_news = true;
        };
        call.reply(
            "supply_credentials",
            &id,
            call.modify(&id, Right::Own, supply).map(|()| Empty {}),
        )
    }

    async fn attempts(&self, request: Request<JobRef>) -> Reply<AttemptList> {
        let (call, JobRef { id, .. }) = self.call(request)?;
        call.reply("view_job", &id, call.attempts(&id, false).await)
    }

    async fn timeline(&self, request: Request<JobRef>) -> Reply<AttemptList> {
        let (call, JobRef { id, .. }) = self.call(request)?;
        call.reply("view_job", &id, call.attempts(&id, true).await)
    }

    async fn logs(&self, request: Request<LogsWanted>) -> Reply<LogList> {
        let (call, wanted) = self.call(request)?;
        let read = async {
            let user = call.status(&wanted.job, Duration::ZERO).await?.user;
            Ok(LogList { logs: call.term.saved_logs(user, &wanted).await? })
        };
        call.reply("view_job", &wanted.job, read.await)
    }

    async fn running_log(&self, request: Request<AttemptId>) -> Reply<LiveLog> {
        let (call, attempt) = self.call(request)?;
        call.reply("view_job", &attempt.job, call.running_log(&attempt).await)
    }

    async fn task_plan(&self, request: Request<AttemptId>) -> Reply<Plan> {
        let (call, attempt) = self.call(request)?;
        call.reply("replay_task", &attempt.job, call.plan(&attempt).await)
    }

    async fn survey(&self, request: Request<Empty>) -> Reply<Overview> {
        Ok(Response::new(self.call(request)?.0.term.with(|state| state.overview())))
    }

    async fn map_outputs(&self, request: Request<OutputsWanted>) -> Reply<OutputList> {
        let (call, wanted) = self.call(request)?;
        call.reply("map_outputs", &wanted.job, call.map_outputs(&wanted).await)
    }

    async fn report_lost(&self, request: Request<LostOutput>) -> Reply<Empty> {
        let (call, LostOutput { attempt, cause }) = self.call(request)?;
        let attempt = attempt.unwrap_or_default();
        let lose = |job: &mut Job| {
            tracing::warn!(%attempt, cause, "a map's output is lost");
            job.lose_output(&attempt, &cause, Instant::now());
        };
        call.reply(
            "report_lost",
            &attempt.job,
            call.modify(&attempt.job, Right::Own, lose).map(|()| Empty {}),
        )
    }

    async fn heartbeat(&self, request: Request<RunnerHeartbeat>) -> Reply<RunnerOrders> {
        grpc::require_node(&request, "runner heartbeat")?;
        let (term, heartbeat) = (self.term()?, request.into_inner());
        let place = match term.with(|state| state.place_of(&heartbeat)) {
            Some(place) => place,
            None => term.find_location(&heartbeat.address).await.map_err(to_status)?,
        };
        let (scheduler, limit) = term.with(|state| {
            state.handle_heartbeat(&heartbeat, place, Instant::now());
            (state.identity(), state.hold_time(Duration::from_millis(heartbeat.hold_ms.into())))
        });
        let inspect = |state: &mut SchedulerState| {
            let Some(mut orders) = state.orders(&heartbeat, Instant::now()) else {
                return Some(Err(Status::failed_precondition("a later call has come")));
            };
            for launch in &mut orders.launches {
                launch.token =
                    self.context.task_token(&state.get(&launch.id.as_ref()?.job)?.submitter);
            }
            (orders != RunnerOrders::default()).then_some(Ok(orders))
        };
        let orders = term.long_poll(None, limit, inspect).await.transpose()?.unwrap_or_default();
        Ok(Response::new(RunnerOrders { scheduler, ..orders }))
    }
}
