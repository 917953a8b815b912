//! A client's stream of calls. They are answered in any order, and only as fast as the client
//! reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::{AbortHandle, abortable};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use keelfs_meta::DONE;
use keelfs_net::services::namespace_server;
use keelfs_net::{audit, grpc};
use keelfs_proto::calls::{QueryOrControl, unknown_call};
use keelfs_proto::limits::CALL_BYTES_MAX;
use keelfs_proto::wire::{
    AddedMembers, BackupPart, BackupRequest, Call, CallBatch, Change, Claims, Code, Failure,
    Outcome, Query, Reply, ReplyBatch, call, outcome,
};
use keelfs_proto::{Error, ErrorKind, Result, fail, level};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::audit_record::AuditRecord;
use super::connection::{Batch, Connection};
use super::reply_batches::in_batches;
use crate::node::NameNode;

const CALLS_IN_FLIGHT_MAX: usize = 256;

pub(super) struct ClientService(pub(super) Arc<NameNode>);

/// The audit record of a call in progress. A change whose caller leaves may still be committed, so
/// if this is dropped, the call is recorded with an unknown outcome.
struct Unanswered<'a>(Option<AuditRecord>, &'a Claims);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(record) = self.0.take() {
            record.close(self.1, &Err(caller_left(ErrorKind::OutcomeUnknown)));
        }
    }
}

fn caller_left(kind: ErrorKind) -> Failure {
    Error::new(kind, "the caller stopped waiting").into()
}

#[tonic::async_trait]
impl namespace_server::Namespace for ClientService {
    type CallsStream = BoxStream<'static, Result<ReplyBatch, Status>>;

    type BackupStream = BoxStream<'static, Result<BackupPart, Status>>;

    async fn backup(
        &self,
        request: Request<BackupRequest>,
    ) -> Result<Response<Self::BackupStream>, Status> {
        let claims = grpc::caller(&request)?;
        let allowed = claims.require_admin();
        audit::record(&claims, "backup", "", allowed.as_ref().err());
        allowed.map_err(|error| Status::permission_denied(error.to_string()))?;
        let life = request.get_ref().life_seconds.map(Duration::from_secs);
        self.0.backup(life).await.map(Response::new).map_err(|failure| match failure.code() {
            Code::LimitExceeded => Status::out_of_range(failure.message),
            _ => Status::unavailable(failure.message),
        })
    }

    async fn calls(
        &self,
        request: Request<Streaming<CallBatch>>,
    ) -> Result<Response<Self::CallsStream>, Status> {
        let claims = grpc::caller(&request)?;
        if claims.user.is_empty() {
            return Err(Status::permission_denied("the token names no user"));
        }
        let connection = Arc::new(Connection::new(self.0.clone(), claims));
        let in_flight = Arc::new(AtomicUsize::new(0));
        let arrived = in_flight.clone();
        let calls = request.into_inner().map_ok(
            move |CallBatch { client, settled_below, calls, origin }| {
                let connection = connection.clone();
                connection.origin.get_or_init(|| origin.unwrap_or_default());
                let batch = connection.batch(client, settled_below);
                arrived.fetch_add(calls.len(), Ordering::Relaxed);
                // Boxed, so that the adapters below move a pointer and not the future's kilobytes.
                stream::iter(calls).map(move |call| {
                    Ok::<_, Status>(
                        Box::pin(connection.clone().answer(batch.clone(), call)).map(Ok),
                    )
                })
            },
        );
        let replies = calls.try_flatten().try_buffer_unordered(CALLS_IN_FLIGHT_MAX);
        let (node, mut told) = (self.0.clone(), AddedMembers::default());
        let tell = move |batch: ReplyBatch| {
            let now = node.group.added_members();
            ReplyBatch {
                added_members: (now != std::mem::replace(&mut told, now.clone())).then_some(now),
                ..batch
            }
        };
        Ok(Response::new(in_batches(replies, in_flight).map_ok(tell).boxed()))
    }
}

impl Connection {
    async fn answer(self: Arc<Self>, batch: Batch, call: Call) -> Reply {
        let id = call.id;
        let answer = match call.body {
            Some(call::Body::Cancel(walk)) => {
                self.walks.lock().remove(&walk).inspect(AbortHandle::abort);
                Ok(DONE)
            }
            _ if call.is_cancellable() => {
                let (walk, handle) = abortable(Box::pin(self.perform(&batch, call)));
                self.walks.lock().insert(id, handle);
                let answer = walk.await;
                self.walks.lock().remove(&id);
                answer.unwrap_or_else(|_| Err(caller_left(ErrorKind::Unavailable)))
            }
            _ => self.perform(&batch, call).await,
        };
        let body = answer.unwrap_or_else(outcome::Body::Failure);
        Reply { id, outcome: Some(Outcome { body: Some(body) }) }
    }

    pub(super) async fn perform(
        &self,
        batch: &Batch,
        mut call: Call,
    ) -> Result<outcome::Body, Failure> {
        // Most queries never wait, and a long row of them would keep this thread from other tasks.
        tokio::task::coop::consume_budget().await;
        let record = AuditRecord::open(&call.body, call.attribution.take());
        let mut unanswered = Unanswered(Some(record), &self.claims);
        let answer = self.dispatch(batch, call).await;
        let record = unanswered.0.take().expect("it was just set");
        self.node.calls.fetch_add(record.is_about_files().into(), Ordering::Relaxed);
        record.close(&self.claims, &answer);
        answer
    }

    async fn dispatch(&self, batch: &Batch, call: Call) -> Result<outcome::Body, Failure> {
        // A token that was made without the cluster's help is listed from its first use.
        if self.claims.issued != 0
            && !self.enrolled.initialized()
            && self.node.group.leading_term().is_some()
        {
            // Boxed, like other rare steps, because every call would otherwise carry its kilobytes
            // around.
            Box::pin(self.enrolled.get_or_try_init(|| self.node.enrol(&self.claims))).await?;
        }
        self.node.config.secret.check(&self.claims)?;
        if call.encoded_len() + batch.client.len() > CALL_BYTES_MAX + 16 {
            fail!(LimitExceeded, "the request is larger than the limit of {CALL_BYTES_MAX} bytes");
        }
        match call.body {
            Some(call::Body::Query(message @ Query { level, allows_follower, .. })) => {
                match message.into_call()? {
                    QueryOrControl::Query(query) => {
                        self.check_level(level.max(level::of_query(&query)))?;
                        self.query(batch, query, allows_follower).await
                    }
                    QueryOrControl::Control(control) => {
                        self.check_level(level.max(level::of_control(&control)))?;
                        Box::pin(self.control(batch, control)).await
                    }
                }
            }
            Some(call::Body::Change(Change { body: Some(change), level, describe })) => {
                self.check_level(level.max(level::of_change(&change)))?;
                Box::pin(self.change(batch, call.id, change, describe)).await
            }
            Some(call::Body::Change(Change { body: None, .. }) | call::Body::Cancel(_)) | None => {
                Err(unknown_call().into())
            }
        }
    }

    fn check_level(&self, needed: u32) -> Result<(), Failure> {
        if needed > level::FIRST {
            // A follower may not have applied the edit that raised the level.
            self.node.group.require_leading()?;
            level::check(needed, self.node.group.machine.level())?;
        }
        Ok(())
    }
}
