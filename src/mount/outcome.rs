//! How a mount's process tells `keelfs umount` whether all its writes were stored.
//!
//! The kernel completes an unmount without waiting for the mount's process, which may still hold
//! writes that no DataNode has. The process's exit status tells whether they were stored in the
//! end, but only its parent can read that. So the process listens on a Unix socket, named after the
//! mount's device number. `keelfs umount` connects, unmounts, and then reads. The process accepts
//! no connection until it has finished. Then it sends each waiting connection one line: `stored`,
//! or else its error.
//!
//! The socket is in the abstract namespace, so a killed process leaves no file behind. Any user can
//! bind a name there, so a listener is believed only if it runs as root or as the mount's user.

use std::convert::Infallible;
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::time::Duration;

use anyhow::{Result, bail};
use keelfs_fuse::MountEntry;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use crate::output::printable;

const STORED: &str = "stored";
const MESSAGE_BYTES_MAX: u64 = 4096;
const BIND_RETRY_INTERVAL: Duration = Duration::from_millis(200);

fn socket_name(mount: &MountEntry) -> String {
    format!("keelfs-mount-{}", mount.device)
}

/// The end of the socket that the mount's process holds.
pub(super) struct Announcer {
    /// `None` if the mount could not be found in the table. Nothing is announced then.
    name: Option<String>,
    listener: Option<UnixListener>,
}

impl Announcer {
    pub(super) fn new(mount: Option<&MountEntry>) -> Announcer {
        let name = mount.map(socket_name);
        let listener = name.as_deref().and_then(|name| bind(name).ok());
        Announcer { name, listener }
    }

    /// Binds the socket as soon as its name is free, and never returns. The kernel reuses device
    /// numbers at once, so the process of an earlier mount may hold the name until it exits.
    pub(super) async fn listen(&mut self) -> Infallible {
        while let (Some(name), None) = (&self.name, &self.listener) {
            tokio::time::sleep(BIND_RETRY_INTERVAL).await;
            self.listener = bind(name).ok();
        }
        std::future::pending().await
    }

    /// Tells every waiting `keelfs umount` how the mount ended.
    pub(super) fn announce(self, error: Option<String>) {
        let Some(listener) = self.listener else { return };
        let line = format!("{}\n", error.as_deref().unwrap_or(STORED));
        while let Ok((mut waiter, _)) = listener.accept() {
            // A command that found the mount busy has closed its end.
            let _ = waiter.write_all(line.as_bytes());
        }
    }
}

fn bind(name: &str) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// The end of the socket that `keelfs umount` holds.
pub(super) struct Waiter(UnixStream);

impl Waiter {
    /// Returns `None` if the mount's process does not listen. It may have died, be of an earlier
    /// release, or run in another network namespace.
    pub(super) async fn connect(mount: &MountEntry) -> Option<Waiter> {
        let stream = UnixStream::connect(format!("\0{}", socket_name(mount))).await.ok()?;
        let uid = stream.peer_cred().ok()?.uid();
        [0, mount.uid].contains(&uid).then_some(Waiter(stream))
    }

    /// Waits for the mount's process to finish. Fails unless the process stored every write.
    pub(super) async fn wait(self) -> Result<()> {
        let mut line = String::new();
        // A process that is killed resets the connection, which leaves the line empty.
        let _ = self.0.take(MESSAGE_BYTES_MAX).read_to_string(&mut line).await;
        match line.trim_end() {
            STORED => Ok(()),
            "" => bail!("its process ended without confirming that all writes were stored"),
            error => bail!("{}", printable(error)),
        }
    }
}
