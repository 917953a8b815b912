//! Accepting connections, and telling gRPC from the other protocols that share the port.

use std::io;
use std::net::TcpListener;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

/// How HTTP/2 starts. No other protocol that we speak does.
const PREFACE: &[u8; 3] = b"PRI";
/// A peer that has said nothing by then is dropped.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

/// The connections that speak gRPC. The rest go to `divert`.
pub(super) fn incoming(
    listener: TcpListener,
    divert: impl Fn(TcpStream),
) -> io::Result<impl Stream<Item = io::Result<TcpStream>>> {
    listener.set_nonblocking(true)?;
    let accepted = stream::unfold(tokio::net::TcpListener::from_std(listener)?, async |listener| {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => return Some((socket, listener)),
                // Mostly a lack of descriptors, which passes as connections end.
                Err(error) => tracing::warn!(%error, "cannot accept a connection"),
            }
            sleep(Duration::from_millis(100)).await;
        }
    });
    // Only the limit on descriptors bounds them, so that silent peers cannot keep others out.
    let greeted = accepted
        .map(|socket| timeout(GREETING_TIMEOUT, greeting(socket)))
        .buffer_unordered(usize::MAX);
    Ok(greeted.filter_map(move |greeted| {
        std::future::ready(match greeted {
            Ok(Ok((socket, true))) => Some(Ok(socket)),
            Ok(Ok((socket, false))) => {
                divert(socket);
                None
            }
            _ => None,
        })
    }))
}

/// Returns whether the peer speaks gRPC, and reads nothing.
async fn greeting(socket: TcpStream) -> io::Result<(TcpStream, bool)> {
    socket.set_nodelay(true)?;
    let mut start = [0; PREFACE.len()];
    loop {
        match socket.peek(&mut start).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count if !PREFACE.starts_with(&start[..count]) => return Ok((socket, false)),
            count if count == PREFACE.len() => return Ok((socket, true)),
            _ => sleep(Duration::from_millis(20)).await,
        }
    }
}
