//! Telling IPC from HTTP, and the limits that all of a node's connections share.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tracing::debug;

use crate::{Shared, ipc, web};

const CONNECTIONS_MAX: usize = 16_384;
/// Bytes of large calls that are being read or answered.
const LARGE_CALL_BYTES_MAX: usize = 64 << 20;
/// Files that are being read or written over HTTP. Each holds some megabytes.
const TRANSFERS_MAX: usize = 256;
/// How long a peer may take to say who it is, or to send the head of an HTTP request.
pub(crate) const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a peer may be silent, or leave what we send unread.
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(600);

pub(crate) struct Room {
    connections: Arc<Semaphore>,
    pub(crate) large_calls: Arc<Semaphore>,
    pub(crate) transfers: Arc<Semaphore>,
}

impl Default for Room {
    fn default() -> Room {
        let [connections, large_calls, transfers] =
            [CONNECTIONS_MAX, LARGE_CALL_BYTES_MAX, TRANSFERS_MAX]
                .map(Semaphore::new)
                .map(Arc::new);
        Room { connections, large_calls, transfers }
    }
}

/// Serves a connection whose first byte has arrived.
pub(crate) fn spawn(
    shared: &Arc<Shared>,
    socket: TcpStream,
    service: impl ipc::Service,
    role: web::Role,
) {
    let Ok(place) = shared.room.connections.clone().try_acquire_owned() else {
        return debug!("there are too many connections");
    };
    let (runtime, shared) = (&shared.runtime, shared.clone());
    runtime.spawn(async move {
        let peer = socket.peer_addr().ok();
        if let Err(error) = serve(shared, socket, service, role).await {
            debug!(?peer, %error, "a connection ended");
        }
        drop(place);
    });
}

async fn serve(
    shared: Arc<Shared>,
    socket: TcpStream,
    service: impl ipc::Service,
    role: web::Role,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    rustix::net::sockopt::set_tcp_user_timeout(&socket, SILENCE_MAX.as_millis() as u32)?;
    let mut first = [0];
    socket.peek(&mut first).await?;
    // HTTP's methods are in capitals.
    match first[0].is_ascii_uppercase() {
        true => web::serve(shared, socket, role).await,
        false => ipc::serve(&shared.room, socket, service).await,
    }
}
