//! Hadoop IPC: a connection's greeting, its frames, and the calls in them.

mod datanode;
mod frames;
mod methods;
mod namenode;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub(crate) use datanode::DataNode;
use frames::{Frames, Stop, VERSION};
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_proto::ErrorKind;
pub(crate) use namenode::NameNode;
use prost::Message;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::WriteHalf;
use tokio::time::timeout;

use crate::exception::{Class, Exception, Result, shown};
use crate::port::{GREETING_TIMEOUT, Room};
use crate::schema::{CallHead, Cause, Greeting, Method, ReplyHead, SaslStep, Verdict};

/// Calls of one connection that are worked on at once.
const CALLS_MAX: usize = 128;
/// Numbers that are not those of calls.
const GREETING: i32 = -3;
const PING: i32 = -4;
const SASL: i32 = -33;
const NO_CALL: i32 = -1;
const LINGER: Duration = Duration::from_secs(2);

/// One protocol's calls.
pub(crate) trait Service: Send + Sync + 'static {
    const PROTOCOL: &str;
    type Caller: Send + Sync + 'static;

    fn admit(
        &self,
        user: String,
        peer: IpAddr,
    ) -> impl Future<Output = Result<Self::Caller>> + Send;

    /// Returns the encoded reply.
    fn answer(
        &self,
        caller: &Self::Caller,
        head: &CallHead,
        method: &str,
        request: Bytes,
    ) -> impl Future<Output = Result<Vec<u8>>> + Send;
}

pub(crate) async fn serve(
    room: &Room,
    mut socket: TcpStream,
    service: impl Service,
) -> io::Result<()> {
    let peer = socket.peer_addr()?.ip();
    let (input, mut output) = socket.split();
    let mut frames = Frames::new(input, room);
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
    output: &mut WriteHalf<'_>,
    service: S,
    peer: IpAddr,
) -> Result<(), Stop> {
    let user = timeout(GREETING_TIMEOUT, greet(frames, output)).await??;
    // Every call gets the refusal, since some clients ignore one that answers no call.
    let caller = service.admit(user, peer).await;
    let party = Arc::new((service, caller));
    let calls = stream::try_unfold(frames, async |frames| {
        Ok::<_, Stop>(frames.next_call().await?.map(|frame| (frame, frames)))
    });
    // Each is a task, since one that waited for this client to read could hold what others need.
    let start = move |frame| {
        let party = party.clone();
        let task = tokio::spawn(async move { answer(&party.0, &party.1, frame).await });
        async { task.await.map_err(io::Error::other)? }
    };
    let mut replies = calls.map_ok(start).try_buffer_unordered(CALLS_MAX).boxed();
    while let Some(reply) = replies.try_next().await? {
        output.write_all(&reply).await?;
    }
    Ok(())
}

/// Returns the name that the client gives.
async fn greet(frames: &mut Frames<'_>, output: &mut WriteHalf<'_>) -> Result<String, Stop> {
    frames.check_preamble().await?;
    loop {
        let mut frame = frames.next_greeting().await?;
        let head = CallHead::decode_length_delimited(&mut frame)?;
        match head.call {
            // Success without a mechanism tells the client to go on with a simple login.
            SASL => output.write_all(&success(&head, &SaslStep::default().encode_to_vec())).await?,
            GREETING => {
                let greeting = Greeting::decode_length_delimited(frame)?;
                return Ok(greeting.login.unwrap_or_default().user);
            }
            _ => return Err(Class::BadFrame.says("a connection starts with its context").into()),
        }
    }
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
    let Method { name, protocol } = Method::decode_length_delimited(&mut bytes)?;
    let request = frames::last_part(bytes)?;
    let outcome =
        match caller {
            Err(refusal) => Err(Class::Denied.says(&refusal.message)),
            Ok(_) if protocol != S::PROTOCOL => Err(Class::NoProtocol
                .says(format!("this KeelFS node does not speak {}", shown(&protocol)))),
            Ok(caller) => service.answer(caller, &head, &name, request).await,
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
