//! Serving one IPC connection: reading its calls, running them concurrently, and writing the
//! responses.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use keelfs_net::audit;
use keelfs_net::transport::{Incoming, Peer, Stream};
use keelfs_proto::ErrorKind;
use prost::Message;
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::frames::{self, Disconnect, Frames};
use super::handshake;
use super::response::{failure, success};
use super::service::Service;
use crate::context::NodeContext;
use crate::exception::{Class, Result, sanitize};
use crate::schema::{MethodHeader, RpcRequestHeader, RpcStatus};

/// How many calls of one connection run at once.
const CALLS_MAX: usize = 128;
const REPLIES_PER_WRITE_MAX: usize = 16;
/// How long a peer may take to say who it is.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The call id of a keep-alive, which gets no response.
const PING: i32 = -4;
/// The call id of a fatal response, which answers no particular call.
const NO_CALL: i32 = -1;
/// How long a refused connection waits for the peer's remaining bytes.
const LINGER: Duration = Duration::from_secs(2);

/// Serves the connection on a new task, which ends when the client hangs up.
pub(crate) fn spawn(context: &Arc<NodeContext>, incoming: Incoming, service: impl Service) {
    let (runtime, context, peer) = (&context.runtime, context.clone(), incoming.peer);
    runtime.spawn(async move {
        // A connection with `CALLS_MAX` calls in progress is not read, so a hang-up has to be
        // watched for separately.
        let outcome = tokio::select! {
            () = incoming.stream.hang_up() => Ok(()),
            outcome = serve(&context, incoming.stream, peer, service) => outcome,
        };
        if let Err(error) = outcome {
            tracing::debug!(peer = %peer.address, %error, "a connection ended");
        }
    });
}

async fn serve(
    context: &NodeContext,
    stream: Stream,
    peer: Peer,
    service: impl Service,
) -> io::Result<()> {
    let (input, mut output) = tokio::io::split(stream);
    let mut frames = Frames::new(input, &context.limits);
    let exception = match serve_calls(&mut frames, &mut output, service, peer).await {
        Ok(()) => return Ok(()),
        Err(Disconnect::Broken(error)) => return Err(error),
        Err(Disconnect::Refused(exception)) => exception,
    };
    let header = RpcRequestHeader { call: NO_CALL, ..RpcRequestHeader::default() };
    let message = exception.message.clone();
    output.write_all(&failure(&header, RpcStatus::Fatal, exception)).await?;
    output.shutdown().await?;
    // Closing a socket with unread bytes resets the connection, and the peer might then lose the
    // response.
    drop(timeout(LINGER, frames.discard()).await);
    Err(io::Error::other(message))
}

async fn serve_calls<S: Service>(
    frames: &mut Frames<'_>,
    output: &mut WriteHalf<Stream>,
    service: S,
    peer: Peer,
) -> Result<(), Disconnect> {
    let caller =
        timeout(HANDSHAKE_TIMEOUT, handshake::accept(frames, output, &service, peer)).await??;
    // A refused simple login does not end the connection. Each call is answered with the refusal
    // instead, since some clients ignore a response that belongs to no call.
    let caller = caller.inspect_err(|refusal| {
        audit::refuse_unauthenticated(peer.address, "hadoop login", &refusal.message)
    });
    let endpoint = Arc::new((service, caller));
    let calls = stream::try_unfold(frames, async |frames| {
        Ok::<_, Disconnect>(frames.next_call().await?.map(|frame| (frame, frames)))
    });
    // Most calls finish at their first poll. A call that has to wait becomes a task. Otherwise it
    // would not be polled while this loop is blocked writing to a slow client, and might hold a
    // lock or a permit that other connections need.
    let start = move |frame| {
        let endpoint = endpoint.clone();
        let mut call = Box::pin(async move { answer(&endpoint.0, &endpoint.1, frame).await });
        match (&mut call).now_or_never() {
            Some(reply) => ready(reply).left_future(),
            None => AbortOnDropHandle::new(tokio::spawn(call))
                .map(|empty_response| empty_response.map_err(io::Error::other)?)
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

/// Runs one call, and returns its response as a frame.
async fn answer<S: Service>(
    service: &S,
    caller: &Result<S::Caller>,
    frame: frames::Frame,
) -> Result<Vec<u8>, Disconnect> {
    let mut bytes = frame.bytes.clone();
    let header = RpcRequestHeader::decode_length_delimited(&mut bytes)?;
    if header.call == PING {
        return Ok(Vec::new());
    }
    let method = MethodHeader::decode_length_delimited(&mut bytes)?;
    let request = frames::last_part(bytes)?;
    let outcome = match caller {
        Err(refusal) => Err(Class::AccessControl.with_message(&refusal.message)),
        Ok(_) if !S::PROTOCOLS.contains(&&method.protocol[..]) => Err(Class::RpcNoSuchProtocol
            .with_message(format!(
                "this KeelFS node does not speak {}",
                sanitize(&method.protocol)
            ))),
        Ok(caller) => service.answer(caller, &header, &method, request).await,
    };
    drop(frame);
    match outcome {
        Ok(reply) => Ok(success(&header, &reply)),
        // Clients take any exception to mean that the call did not happen. Only a broken connection
        // tells them that it may have.
        Err(exception) if exception.is(ErrorKind::OutcomeUnknown) => {
            Err(io::Error::other(exception.message).into())
        }
        Err(exception) => Ok(failure(&header, RpcStatus::Error, exception)),
    }
}
