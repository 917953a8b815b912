//! Starting a bare server as a process of its own.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

/// A server's process, which is killed on drop.
pub(super) struct ServerProcess {
    child: Child,
    pub(super) address: String,
}

impl ServerProcess {
    pub(super) fn start(
        arguments: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<ServerProcess> {
        let mut command = Command::new(std::env::current_exe()?);
        let child = arguments(command.arg("floor")).stdout(Stdio::piped()).spawn()?;
        let mut running = ServerProcess { child, address: String::new() };
        let mut lines = BufReader::new(running.child.stdout.take().expect("it is piped")).lines();
        running.address = lines.next().context("a server did not start")??;
        Ok(running)
    }

    pub(super) fn connect(&self) -> Result<TcpStream> {
        Ok(TcpStream::connect(&self.address)?)
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        // Errors are ignored, since the server has usually exited already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
