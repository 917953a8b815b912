//! The floor for reads: a file sent by `sendfile` over one connection, and checksummed in one
//! buffer.

use std::fs::File;
use std::io::{self, Read};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::process::ServerProcess;
use super::sums::Sums;
use crate::buffer::page_aligned;
use crate::payload::Payload;

/// The time to read `path`, which holds the payload.
pub(crate) fn measure(payload: &Payload, packet: usize, path: &Path) -> Result<Duration> {
    let server = ServerProcess::start(|command| command.arg("send").arg(path))?;
    let (mut memory, mut sums, mut expected) = (Vec::new(), Sums::default(), Sums::default());
    let buffer = page_aligned(&mut memory, packet);
    let started = Instant::now();
    let mut socket = server.connect()?;
    for _ in (0..payload.length).step_by(packet) {
        socket.read_exact(buffer)?;
        sums.add(buffer);
    }
    let time = started.elapsed();
    payload.pieces(packet).for_each(|piece| expected.add(&piece));
    expected.check(sums.total).map(|()| time)
}

pub(super) fn send(socket: &TcpStream, path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    while rustix::fs::sendfile(socket, &file, None, 1 << 30)? > 0 {}
    Ok(())
}
