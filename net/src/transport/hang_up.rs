//! Noticing that a peer has left without reading from its connection, so that work for it can end.

use std::os::fd::AsFd;
use std::time::Duration;

use super::{Socket, Stream};
use keelfs_os::tcp::has_hung_up;
use keelfs_proto::{Result, fail};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Stream {
    /// Ends soon after the peer has closed the connection. A server that reads the connection would
    /// not notice that while earlier requests are waiting in front of the end.
    pub fn hang_up(&self) -> impl Future<Output = ()> + Send + use<> {
        let socket = self.tcp().as_fd().try_clone_to_owned();
        async move {
            loop {
                tokio::time::sleep(POLL_INTERVAL).await;
                // Without a spare descriptor, the connection's reader is left to notice.
                if socket.as_ref().is_ok_and(has_hung_up) {
                    return;
                }
            }
        }
    }
}

impl Socket {
    /// Fails if the peer has closed the connection. It is for the steps of long work that sends
    /// nothing.
    pub fn require_peer(&self) -> Result<()> {
        if self.tcp().has_hung_up() {
            fail!(Unavailable, "the peer has closed the connection");
        }
        Ok(())
    }
}
