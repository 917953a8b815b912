//! Calls to the scheduler, which is with whichever NameNode leads. Each is safe to repeat.

use std::time::{Duration, Instant};

use keelfs_client::{Config, Error, ErrorKind, Result};
use keelfs_net::grpc;
use parking_lot::Mutex;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use crate::wire::scheduler_client::SchedulerClient;
use crate::wire::{
    AttemptId, AttemptList, Beat, Credentials, Empty, JobList, JobRef, JobStatus, LiveLog, LogList,
    LogsWanted, LostOutput, NewPriority, Orders, OutputList, OutputsWanted, Overview, Plan,
    Submission,
};

/// Room for the splits of about a million files.
pub const MESSAGE_BYTES_MAX: usize = 256 << 20;
const PAUSE: Duration = Duration::from_millis(25);

pub struct Link {
    config: Config,
    /// Which NameNode to ask, and the way there.
    route: Mutex<(usize, Option<SchedulerClient<Channel>>)>,
}

macro_rules! calls {
    ($($name:ident($request:ty) -> $reply:ty;)*) => {$(
        pub async fn $name(&self, message: $request) -> Result<$reply> {
            self.call(message, |mut client, request| async move { client.$name(request).await }).await
        }
    )*};
}

impl Link {
    pub fn new(config: Config) -> Link {
        Link { config, route: Mutex::default() }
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

    /// One try, with a token of the caller's: a repeated beat would be out of date.
    pub async fn heartbeat(&self, beat: Beat, token: &str) -> Result<Orders> {
        self.try_once(
            beat,
            token,
            |mut client, request| async move { client.heartbeat(request).await },
        )
        .await
    }

    async fn call<M: Clone, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        message: M,
        method: impl Fn(SchedulerClient<Channel>, Request<M>) -> F,
    ) -> Result<R> {
        let deadline = Instant::now() + self.config.timeout();
        loop {
            match self
                .try_once(
                    message.clone(),
                    &keelfs_client_core::config::fresh_token(&self.config),
                    &method,
                )
                .await
            {
                Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
                Err(error) if Instant::now() > deadline => {
                    return Err(error.context("cannot reach the scheduler"));
                }
                Err(_) => tokio::time::sleep(PAUSE).await,
                Ok(reply) => return Ok(reply),
            }
        }
    }

    async fn try_once<M, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        message: M,
        token: &str,
        method: impl Fn(SchedulerClient<Channel>, Request<M>) -> F,
    ) -> Result<R> {
        let (turn, client) = self.client()?;
        let call = method(client, grpc::request(message, token)?);
        let late = |_| Err(Status::unavailable("no answer in time"));
        match tokio::time::timeout(self.config.timeout(), call).await.unwrap_or_else(late) {
            Ok(reply) => Ok(reply.into_inner()),
            Err(status) => {
                let error = from_status(&status);
                let mut route = self.route.lock();
                if error.kind() == ErrorKind::Unavailable && route.0 == turn {
                    *route = (turn + 1, None);
                }
                Err(error)
            }
        }
    }

    fn client(&self) -> Result<(usize, SchedulerClient<Channel>)> {
        let ((turn, client), addresses) =
            (&mut *self.route.lock(), keelfs_client_core::config::addresses(&self.config));
        let client = match client {
            Some(client) => client,
            None => {
                let endpoint = grpc::endpoint(&addresses[*turn % addresses.len()])?;
                let channel =
                    keelfs_client_core::config::transport(&self.config).channel(&endpoint);
                client.insert(
                    SchedulerClient::new(channel).max_decoding_message_size(MESSAGE_BYTES_MAX),
                )
            }
        };
        Ok((*turn, client.clone()))
    }
}

/// A refusal, with the error itself as its details.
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
