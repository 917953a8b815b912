//! A cached file by `sendfile` over one connection, into one buffer where it is checksummed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Running, Sums};
use crate::payload::Payload;

pub(crate) struct Source {
    pub(crate) path: PathBuf,
    length: u64,
    sums: Sums,
}

impl Source {
    pub(crate) fn create(payload: &Payload, scratch: &Path) -> Result<Source> {
        let (path, mut sums) = (scratch.join("source"), Sums::default());
        let mut file = File::create(&path)?;
        for piece in payload.pieces(1 << 20) {
            sums.add(&piece);
            file.write_all(&piece)?;
        }
        file.sync_all()?;
        Ok(Source { path, length: payload.length, sums })
    }

    pub(crate) fn measure(&self, packet: usize) -> Result<Duration> {
        let server = Running::start(|command| command.arg("send").arg(&self.path))?;
        let (mut buffer, mut sums) = (vec![0; packet], Sums::default());
        let started = Instant::now();
        let mut socket = server.connect()?;
        for _ in (0..self.length).step_by(packet) {
            socket.read_exact(&mut buffer)?;
            sums.add(&buffer);
        }
        let time = started.elapsed();
        self.sums.check(sums.total).map(|()| time)
    }
}

pub(super) fn send(socket: &TcpStream, path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    while rustix::fs::sendfile(socket, &file, None, 1 << 30)? > 0 {}
    Ok(())
}
