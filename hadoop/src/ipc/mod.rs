//! Hadoop IPC: a connection's greeting, its frames, and the calls in them.

mod datanode;
mod frames;
mod greeting;
mod methods;
mod namenode;
mod tools;

use std::future::ready;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub(crate) use datanode::DataNode;
use frames::{Frames, Stop, VERSION};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use keelfs_net::audit;
use keelfs_net::transport::{Incoming, Peer, Stream};
use keelfs_proto::ErrorKind;
pub(crate) use namenode::NameNode;
use prost::Message;
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::Shared;
use crate::exception::{Class, Exception, Result, shown};
use crate::schema::{CallHead, Cause, Method, ReplyHead, Verdict};

/// Calls of one connection that are worked on at once.
const CALLS_MAX: usize = 128;
const REPLIES_PER_WRITE_MAX: usize = 16;
/// How long a peer may take to say who it is.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Numbers that are not those of calls.
const PING: i32 = -4;
const NO_CALL: i32 = -1;
const LINGER: Duration = Duration::from_secs(2);

/// The calls that one kind of node answers.
pub(crate) trait Service: Send + Sync + 'static {
    const PROTOCOLS: &[&str];
    type Caller: Send + Sync + 'static;

    /// For the bearer of a token. `proves` is given the password that goes with the identifier.
    fn admit_by_proof(
        &self,
        identifier: &[u8],
        peer: IpAddr,
        proves: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Self::Caller>;

    fn admit_by_name(
        &self,
        user: String,
        peer: Peer,
    ) -> impl Future<Output = Result<Self::Caller>> + Send;

    /// Returns the encoded reply.
    fn answer(
        &self,
        caller: &Self::Caller,
        head: &CallHead,
        method: &Method,
        request: Bytes,
    ) -> impl Future<Output = Result<Vec<u8>>> + Send;
}

pub(crate) fn spawn(shared: &Arc<Shared>, incoming: Incoming, service: impl Service) {
    let (runtime, shared, peer) = (&shared.runtime, shared.clone(), incoming.peer);
    runtime.spawn(async move {
        // While a client has many calls in progress, its connection is not read.
        let outcome = tokio::select! {
            () = incoming.stream.hang_up() => Ok(()),
            outcome = serve(&shared, incoming.stream, peer, service) => outcome,
        };
        if let Err(error) = outcome {
            tracing::debug!(peer = %peer.address, %error, "a connection ended");
        }
    });
}

async fn serve(
    shared: &Shared,
    stream: Stream,
    peer: Peer,
    service: impl Service,
) -> io::Result<()> {
    let (input, mut output) = tokio::io::split(stream);
    let mut frames = Frames::new(input, &shared.room);
    let exception = match converse(&mut frames, &mut output, service, peer).await {
        Ok(()) => return Ok(()),
        Err(Stop::Broken(error)) => return Err(error),
        Err(Stop::Refused(exception)) => exception,
    };
    let head = CallHead { call: NO_CALL, ..CallHead::default() };
    let message = exception.message.clone();
    output.write_all(&failure(&head, Verdict::Fatal, exception)).await?;
    output.shutdown().await?;
    // Closing with bytes unread would reset the connection, and the peer might not learn why.
    drop(timeout(LINGER, frames.discard()).await);
    Err(io::Error::other(message))
}

async fn converse<S: Service>(
    frames: &mut Frames<'_>,
    output: &mut WriteHalf<Stream>,
    service: S,
    peer: Peer,
) -> Result<(), Stop> {
    let caller =
        timeout(GREETING_TIMEOUT, greeting::greet(frames, output, &service, peer)).await??;
    // Every call gets the refusal, since some clients ignore one that answers no call.
    let caller = caller.inspect_err(|refusal| {
        audit::refuse_unauthenticated(peer.address, "hadoop login", &refusal.message)
    });
    let party = Arc::new((service, caller));
    let calls = stream::try_unfold(frames, async |frames| {
        Ok::<_, Stop>(frames.next_call().await?.map(|frame| (frame, frames)))
    });
    // One that must wait becomes a task. While this client is slow to read, it would not be polled
    // here, and could hold what others need.
    let start = move |frame| {
        let party = party.clone();
        let mut call = Box::pin(async move { answer(&party.0, &party.1, frame).await });
        match (&mut call).now_or_never() {
            Some(reply) => ready(reply).left_future(),
            None => AbortOnDropHandle::new(tokio::spawn(call))
                .map(|done| done.map_err(io::Error::other)?)
                .right_future(),
        }
    };
    let replies = calls.map_ok(start).try_buffer_unordered(CALLS_MAX);
    let mut replies = replies.ready_chunks(REPLIES_PER_WRITE_MAX).boxed();
    while let Some(ready) = replies.next().await {
        let mut bytes = Vec::new();
        let gathered =
            ready.into_iter().try_for_each(|reply| reply.map(|reply| bytes.extend(reply)));
        output.write_all(&bytes).await?;
        gathered?;
    }
    Ok(())
}

async fn answer<S: Service>(
    service: &S,
    caller: &Result<S::Caller>,
    frame: frames::Frame,
) -> Result<Vec<u8>, Stop> {
    let mut bytes = frame.bytes.clone();
    let head = CallHead::decode_length_delimited(&mut bytes)?;
    if head.call == PING {
        return Ok(Vec::new());
    }
    let method = Method::decode_length_delimited(&mut bytes)?;
    let request = frames::last_part(bytes)?;
    let outcome = match caller {
        Err(refusal) => Err(Class::Denied.says(&refusal.message)),
        Ok(_) if !S::PROTOCOLS.contains(&&method.protocol[..]) => Err(Class::NoProtocol
            .says(format!("this KeelFS node does not speak {}", shown(&method.protocol)))),
        Ok(caller) => service.answer(caller, &head, &method, request).await,
    };
    drop(frame);
    match outcome {
        Ok(reply) => Ok(success(&head, &reply)),
        // Only a broken connection tells a client that its call may have happened.
        Err(exception) if exception.is(ErrorKind::OutcomeUnknown) => {
            Err(io::Error::other(exception.message).into())
        }
        Err(exception) => Ok(failure(&head, Verdict::Failed, exception)),
    }
}

fn unknown_method(method: &str) -> Exception {
    Class::NoMethod.says(format!("KeelFS does not support the call {}", shown(method)))
}

fn success(call: &CallHead, reply: &[u8]) -> Vec<u8> {
    frames::frame(&[&head(call, Verdict::Done).encode_to_vec(), reply])
}

fn failure(
    call: &CallHead,
    verdict: Verdict,
    Exception { class, message, .. }: Exception,
) -> Vec<u8> {
    let cause = match class {
        Class::NoMethod => Cause::Method,
        Class::NoProtocol => Cause::Protocol,
        Class::BadVersion => Cause::Version,
        Class::BadToken | Class::Login if verdict == Verdict::Fatal => Cause::Login,
        _ if verdict == Verdict::Fatal => Cause::Head,
        _ => Cause::Operation,
    };
    let head = ReplyHead {
        class: Some(class.name().into()),
        message: Some(message),
        cause: Some(cause.into()),
        ..head(call, verdict)
    };
    frames::frame(&[&head.encode_to_vec()])
}

fn head(call: &CallHead, verdict: Verdict) -> ReplyHead {
    ReplyHead {
        call: call.call as u32,
        verdict: verdict.into(),
        version: VERSION.into(),
        client: call.client.clone(),
        attempt: call.attempt,
        ..ReplyHead::default()
    }
}
