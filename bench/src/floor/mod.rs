//! The floors: bare programs whose times are a lower bound for reads and writes on this machine.
//!
//! They move bytes as a DataNode must, and do nothing else: no names, no framing, no
//! acknowledgements and no stored checksums. Each server is a process of its own, as nodes are.

mod process;
pub(crate) mod read;
pub(crate) mod sums;
pub(crate) mod write;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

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
