//! The scheduler's calls: who may make each, and how long each is held.

use std::time::{Duration, Instant};

use keelfs_client::{Error, ErrorKind};
use keelfs_proto::grpc;
use keelfs_proto::wire::Claims;
use tonic::{Request, Response, Status};

use super::Scheduler;
use super::board::Board;
use crate::link::to_status;
use crate::wire::{
    Beat, Empty, JobList, JobRef, JobStatus, LostOutput, Orders, OutputList, OutputsWanted, State,
    Submission, scheduler_server,
};

type Reply<T> = Result<Response<T>, Status>;

const WATCH_HOLD: Duration = Duration::from_millis(250);
const OUTPUTS_HOLD: Duration = Duration::from_millis(500);
const HEARTBEAT_HOLD_MAX: Duration = Duration::from_secs(10);
const OUTPUTS_PER_REPLY: usize = 10_000;

impl Scheduler {
    fn require_leading(&self) -> Result<(), Status> {
        let refusal =
            || Status::unavailable("no NameNode leads; a majority of them must be running");
        self.0.leading.borrow().map(drop).ok_or_else(refusal)
    }

    /// A task runs under its node's own uid, and could read the cluster's secret.
    fn administrator<T>(&self, request: &Request<T>) -> Result<Claims, Status> {
        let claims = grpc::authenticate(&self.0.secret, request)?;
        if !claims.admin {
            let user = claims.user;
            return Err(Status::permission_denied(format!(
                "Permission denied: jobs are for administrators, and user {user:?} is not one"
            )));
        }
        self.require_leading().map(|()| claims)
    }

    /// The job's status, once it has ended or `limit` has passed.
    async fn status(&self, id: &str, limit: Duration) -> Reply<JobStatus> {
        self.hold(Some(limit), |board| board.job(id).is_none().then_some(())).await;
        self.0.board.lock().status(id, Instant::now()).map(Response::new).ok_or_else(|| unknown(id))
    }
}

fn unknown(id: &str) -> Status {
    let message =
        format!("there is no job {id:?} among those listed; an earlier leader's are not kept");
    to_status(Error::new(ErrorKind::NotFound, message))
}

#[tonic::async_trait]
impl scheduler_server::Scheduler for Scheduler {
    async fn submit(&self, request: Request<Submission>) -> Reply<JobStatus> {
        let submitter = self.administrator(&request)?;
        // In a task, so that a caller that goes away leaves no claim half made.
        let admitted = tokio::spawn(self.clone().admit(submitter, request.into_inner())).await;
        self.status(&admitted.expect("a panic stops the node").map_err(to_status)?, Duration::ZERO)
            .await
    }

    async fn watch(&self, request: Request<JobRef>) -> Reply<JobStatus> {
        self.administrator(&request)?;
        let JobRef { id, wait } = request.into_inner();
        self.status(&id, if wait { WATCH_HOLD } else { Duration::ZERO }).await
    }

    async fn list(&self, request: Request<Empty>) -> Reply<JobList> {
        self.administrator(&request)?;
        Ok(Response::new(JobList { jobs: self.0.board.lock().list(Instant::now()) }))
    }

    async fn kill(&self, request: Request<JobRef>) -> Reply<JobStatus> {
        let (user, id) = (self.administrator(&request)?.user, request.into_inner().id);
        if let Some(job) = self.0.board.lock().job(&id) {
            job.decide(State::Killed, format!("user {user:?} killed it"));
        }
        self.0.changed.send_replace(());
        self.status(&id, WATCH_HOLD).await
    }

    async fn map_outputs(&self, request: Request<OutputsWanted>) -> Reply<OutputList> {
        self.administrator(&request)?;
        let OutputsWanted { job: id, from } = request.into_inner();
        let look = |board: &mut Board| match board.job(&id) {
            None => Some(Err(unknown(&id))),
            Some(job) => {
                let (outputs, next) = job.outputs_from(from, OUTPUTS_PER_REPLY);
                (next > from).then_some(Ok(OutputList { outputs, next }))
            }
        };
        let nothing = Ok(OutputList { outputs: Vec::new(), next: from });
        self.hold(Some(OUTPUTS_HOLD), look).await.unwrap_or(nothing).map(Response::new)
    }

    async fn report_lost(&self, request: Request<LostOutput>) -> Reply<Empty> {
        self.administrator(&request)?;
        let LostOutput { attempt, cause } = request.into_inner();
        let attempt = attempt.unwrap_or_default();
        tracing::warn!(%attempt, cause, "a map's output is lost");
        if let Some(job) = self.0.board.lock().job(&attempt.job) {
            job.lose_output(&attempt, &cause);
        }
        self.0.changed.send_replace(());
        Ok(Response::new(Empty {}))
    }

    async fn heartbeat(&self, request: Request<Beat>) -> Reply<Orders> {
        grpc::authenticate_node(&self.0.secret, &request)?;
        self.require_leading()?;
        let beat = request.into_inner();
        let known = self.0.board.lock().place_of(&beat);
        let place = match known {
            Some(place) => place,
            None => self.find_place(&beat.address).await.map_err(to_status)?,
        };
        if self.0.board.lock().take_beat(&beat, place, Instant::now()) {
            self.0.changed.send_replace(());
        }
        let look = |board: &mut Board| {
            let Some(mut orders) = board.orders(&beat, Instant::now()) else {
                return Some(Err(Status::failed_precondition("a later call has come")));
            };
            for launch in &mut orders.launches {
                let job = board.job(&launch.id.as_ref()?.job)?;
                launch.token = self.token(&job.submitter);
            }
            (orders != Orders::default()).then_some(Ok(orders))
        };
        let limit = Duration::from_millis(beat.hold_ms.into()).min(HEARTBEAT_HOLD_MAX);
        self.hold(Some(limit), look).await.unwrap_or(Ok(Orders::default())).map(Response::new)
    }
}
