//! The client of the scheduler, which runs beside whichever NameNode leads.
//!
//! Every other NameNode answers `UNAVAILABLE`, so a call tries them in turn until its timeout. That
//! is safe because every call of the service can be repeated.

use std::time::Duration;

use keelfs_client::{Config, Error, ErrorKind, Result};
use keelfs_client_core::config::{addresses, fresh_token, transport};
use keelfs_client_core::{LeaderRoute, RouteAttempt};
use keelfs_net::grpc;
use keelfs_net::retry::{Backoff, Retry};
use parking_lot::Mutex;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use crate::wire::scheduler_client::SchedulerClient;
use crate::wire::{
    AttemptId, AttemptList, Credentials, Empty, JobList, JobRef, JobStatus, LiveLog, LogList,
    LogsWanted, LostOutput, NewPriority, OutputList, OutputsWanted, Overview, Plan,
    RunnerHeartbeat, RunnerOrders, Submission,
};

/// The largest message to or from the scheduler. It has room for the splits of about a million
/// files.
pub const MESSAGE_BYTES_MAX: usize = 256 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// A connection to the leader's scheduler. It connects on the first call.
pub struct SchedulerLink {
    config: Config,
    route: Mutex<LeaderRoute<SchedulerClient<Channel>>>,
}

macro_rules! calls {
    ($($name:ident($request:ty) -> $reply:ty;)*) => {$(
        pub async fn $name(&self, message: $request) -> Result<$reply> {
            self.call(message, |mut client, request| async move { client.$name(request).await }).await
        }
    )*};
}

impl SchedulerLink {
    pub fn new(config: Config) -> SchedulerLink {
        SchedulerLink { config, route: Mutex::default() }
    }

    calls! {
        submit(Submission) -> JobStatus;
        watch(JobRef) -> JobStatus;
        list(Empty) -> JobList;
        kill(JobRef) -> JobStatus;
        set_priority(NewPriority) -> JobStatus;
        supply(Credentials) -> Empty;
        timeline(JobRef) -> AttemptList;
        logs(LogsWanted) -> LogList;
        running_log(AttemptId) -> LiveLog;
        task_plan(AttemptId) -> Plan;
        survey(Empty) -> Overview;
        map_outputs(OutputsWanted) -> OutputList;
        report_lost(LostOutput) -> Empty;
    }

    /// Sends one heartbeat with `token`. There is no retry, since a repeated heartbeat would be out
    /// of date.
    pub async fn heartbeat(&self, heartbeat: RunnerHeartbeat, token: &str) -> Result<RunnerOrders> {
        self.try_once(heartbeat, token, |mut client, request| async move {
            client.heartbeat(request).await
        })
        .await
    }

    async fn call<M: Clone, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        message: M,
        method: impl Fn(SchedulerClient<Channel>, Request<M>) -> F,
    ) -> Result<R> {
        let (message, method) = (&message, &method);
        let attempt = || async move {
            self.try_once(message.clone(), &fresh_token(&self.config), method).await
        };
        let is_unavailable = |error: &Error| error.kind() == ErrorKind::Unavailable;
        let retry = Retry::new(Backoff::constant(RETRY_PAUSE), self.config.timeout());
        match retry.run(is_unavailable, attempt).await {
            Err(error) if is_unavailable(&error) => {
                Err(error.context("cannot reach the scheduler"))
            }
            outcome => outcome,
        }
    }

    async fn try_once<M, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        message: M,
        token: &str,
        method: impl Fn(SchedulerClient<Channel>, Request<M>) -> F,
    ) -> Result<R> {
        let (attempt, client) = self.client()?;
        let call = method(client, grpc::request(message, token)?);
        let late = |_| Err(Status::unavailable("no answer in time"));
        match tokio::time::timeout(self.config.timeout(), call).await.unwrap_or_else(late) {
            Ok(reply) => Ok(reply.into_inner()),
            Err(status) => {
                let error = from_status(&status);
                if error.kind() == ErrorKind::Unavailable {
                    self.route.lock().give_up(attempt);
                }
                Err(error)
            }
        }
    }

    /// The connection in use, or else a new one to the next NameNode.
    fn client(&self) -> Result<(RouteAttempt, SchedulerClient<Channel>)> {
        let mut route = self.route.lock();
        if let Some(current) = route.current(|_| true) {
            return Ok(current);
        }
        let endpoint = grpc::endpoint(route.next_address(&addresses(&self.config)))?;
        let client = SchedulerClient::new(transport(&self.config).channel(&endpoint));
        Ok(route.connected(client.max_decoding_message_size(MESSAGE_BYTES_MAX)))
    }
}

/// Encodes an error of the scheduler, so that the caller gets back its kind and its message.
pub fn to_status(error: Error) -> Status {
    let message = error.to_string();
    let details = prost::Message::encode_to_vec(&keelfs_proto::wire::Failure::from(error));
    Status::with_details(Code::Aborted, message, details.into())
}

fn from_status(status: &Status) -> Error {
    match <keelfs_proto::wire::Failure as prost::Message>::decode(status.details()) {
        Ok(failure) if status.code() == Code::Aborted => failure.into(),
        _ => grpc::error(status),
    }
}
