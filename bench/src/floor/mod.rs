//! Bare programs that move bytes as a DataNode must, and do nothing else: no names, no framing, no
//! acknowledgements and no stored checksums. Each server is a process of its own, as nodes are.

pub(crate) mod read;
pub(crate) mod write;

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use keelfs_proto::checksum::append_sums;

#[derive(Subcommand)]
pub(crate) enum Server {
    Hop { file: PathBuf, length: u64, packet: usize, next: Option<SocketAddr> },
    Send { file: PathBuf },
}

impl Server {
    /// Prints its address, and serves one connection.
    pub(crate) fn run(self) -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        println!("{}", listener.local_addr()?);
        let socket = listener.accept()?.0;
        match self {
            Server::Hop { file, length, packet, next } => {
                write::hop(socket, &file, length, packet, next)
            }
            Server::Send { file } => Ok(read::send(&socket, &file)?),
        }
    }
}

/// A server's process, which is killed on drop.
struct Running {
    child: Child,
    address: String,
}

impl Running {
    fn start(arguments: impl FnOnce(&mut Command) -> &mut Command) -> Result<Running> {
        let mut command = Command::new(std::env::current_exe()?);
        let child = arguments(command.arg("floor")).stdout(Stdio::piped()).spawn()?;
        let mut running = Running { child, address: String::new() };
        let mut lines = BufReader::new(running.child.stdout.take().expect("it is piped")).lines();
        running.address = lines.next().context("a server did not start")??;
        Ok(running)
    }

    fn connect(&self) -> Result<TcpStream> {
        Ok(TcpStream::connect(&self.address)?)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It has usually ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The CRC32C of every 512 bytes, by KeelFS's own routine, added up.
#[derive(Default)]
pub(crate) struct Sums {
    total: u64,
    scratch: Vec<u8>,
}

impl Sums {
    pub(crate) fn add(&mut self, data: &[u8]) {
        self.scratch.clear();
        append_sums(data, &mut self.scratch);
        let (sums, _) = self.scratch.as_chunks();
        self.total += sums.iter().map(|sum| u64::from(u32::from_be_bytes(*sum))).sum::<u64>();
    }

    fn check(&self, other: u64) -> Result<()> {
        ensure!(self.total == other, "the bare program damaged its bytes");
        Ok(())
    }
}
