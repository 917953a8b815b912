//! One gRPC stream to one NameNode. Calls that queue up travel in one batch.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use futures::Stream;
use keelfs_net::grpc;
use keelfs_net::member_list::MemberList;
use keelfs_net::services::namespace_client::NamespaceClient;
use keelfs_os::clock;
use keelfs_proto::limits::{CALL_BYTES_MAX, MESSAGE_BYTES_MAX};
use keelfs_proto::wire::{Call, CallBatch, Origin, ReplyBatch, call, outcome};
use keelfs_proto::{Error, ErrorKind, Result, fail};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;

use super::call_ids::CallIds;
use crate::config::Config;

const OPEN_TIMEOUT: Duration = Duration::from_secs(3);
/// A refused connection fails at once. So if connecting takes this long to fail, the NameNode was
/// silent, and may be only slow.
pub(super) const SILENCE: Duration = Duration::from_millis(1500);
/// After this long the next call opens another stream, with a later token if there is one.
const AGE_MAX: Duration = Duration::from_secs(24 * 3600);
const QUEUED_CALLS_MAX: usize = 256;

/// Who waits for each call's reply, or why no more replies will come.
type Waiters = Mutex<Result<HashMap<u64, oneshot::Sender<Option<outcome::Body>>>>>;

pub(super) struct CallStream {
    pub(super) address: String,
    opened: Instant,
    calls: mpsc::Sender<Call>,
    waiters: Arc<Waiters>,
    _receiver: AbortOnDropHandle<()>,
}

/// A call whose reply is awaited.
struct AwaitedReply<'a> {
    stream: &'a CallStream,
    id: u64,
    /// The call walks a tree, and so is worth ending on the NameNode if its caller leaves.
    is_cancellable: bool,
}

impl CallStream {
    pub(super) async fn open(
        address: &str,
        config: &Config,
        call_ids: Arc<CallIds>,
    ) -> Result<CallStream> {
        let (calls, queue) = mpsc::channel(QUEUED_CALLS_MAX);
        let request =
            grpc::request(batches(queue, call_ids, config.origin.clone()), &config.fresh_token())?;
        let channel = config.transport.channel(&grpc::endpoint(address)?);
        let mut client = NamespaceClient::new(channel).max_decoding_message_size(MESSAGE_BYTES_MAX);
        let Ok(response) = tokio::time::timeout(OPEN_TIMEOUT, client.calls(request)).await else {
            fail!(Unavailable, "no answer within {OPEN_TIMEOUT:?}");
        };
        let replies = response.map_err(|status| grpc::error(&status))?.into_inner();
        let waiters = Arc::new(Mutex::new(Ok(HashMap::new())));
        let receiver = AbortOnDropHandle::new(tokio::spawn(deliver(
            replies,
            waiters.clone(),
            config.member_list.clone(),
        )));
        Ok(CallStream {
            address: address.into(),
            opened: clock::now(),
            calls,
            waiters,
            _receiver: receiver,
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.waiters.lock().is_ok() && clock::since(self.opened) < AGE_MAX
    }

    /// An error means that the stream broke, and the call may have been received.
    pub(super) async fn call(&self, call: Call) -> Result<outcome::Body> {
        let (waiter, reply) = oneshot::channel();
        self.waiters.lock().as_mut().map_err(|error| error.clone())?.insert(call.id, waiter);
        let _awaited =
            AwaitedReply { stream: self, id: call.id, is_cancellable: call.is_cancellable() };
        let unknown = || Error::new(ErrorKind::Unsupported, "the answer is from a newer release");
        if self.calls.send(call).await.is_ok()
            && let Ok(body) = reply.await
        {
            return Ok(body.unwrap_or_else(|| outcome::Body::Failure(unknown().into())));
        }
        Err(self.waiters.lock().as_ref().err().cloned().unwrap_or_else(closed))
    }
}

impl Drop for AwaitedReply<'_> {
    fn drop(&mut self) {
        let Ok(waiters) = &mut *self.stream.waiters.lock() else { return };
        if waiters.remove(&self.id).is_some() && self.is_cancellable {
            // If the queue is full, the walk runs to its end.
            let _ = self
                .stream
                .calls
                .try_send(Call { body: Some(call::Body::Cancel(self.id)), ..Call::default() });
        }
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Unavailable, "the NameNode closed the connection")
}

fn batches(
    mut queue: mpsc::Receiver<Call>,
    call_ids: Arc<CallIds>,
    origin: Origin,
) -> impl Stream<Item = CallBatch> {
    let mut origin = Some(origin);
    futures::stream::poll_fn(move |context| {
        let Some(first) = ready!(queue.poll_recv(context)) else { return Poll::Ready(None) };
        let mut bytes = first.encoded_len();
        let mut calls = vec![first];
        while bytes < CALL_BYTES_MAX
            && calls.len() < QUEUED_CALLS_MAX
            && let Ok(call) = queue.try_recv()
        {
            bytes += call.encoded_len();
            calls.push(call);
        }
        let (client, settled_below) = (call_ids.client.clone(), call_ids.settled_below());
        Poll::Ready(Some(CallBatch { client, settled_below, calls, origin: origin.take() }))
    })
}

async fn deliver(
    mut replies: Streaming<ReplyBatch>,
    waiters: Arc<Waiters>,
    member_list: MemberList,
) {
    let cause = loop {
        let batch = match replies.message().await {
            Ok(Some(batch)) => batch,
            Ok(None) => break closed(),
            Err(status) => break grpc::error(&status),
        };
        member_list.learn(batch.added_members);
        let Ok(waiters) = &mut *waiters.lock() else { return };
        for reply in batch.replies {
            if let Some(waiter) = waiters.remove(&reply.id) {
                // The caller may have stopped waiting.
                let _ = waiter.send(reply.outcome.and_then(|outcome| outcome.body));
            }
        }
    };
    *waiters.lock() = Err(cause);
}
