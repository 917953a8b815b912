//! The floor for writes: a pipeline of three TCP hops. Each writes one preallocated file by direct
//! I/O and syncs it at the end.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::fs::FallocateFlags;

use super::process::ServerProcess;
use super::sums::Sums;
use crate::buffer::page_aligned;
use crate::payload::Payload;

/// Writes in flight on each hop.
const DEPTH: usize = 4;

/// The time until all three files are durable.
pub(crate) fn measure(payload: &Payload, packet: usize, scratch: &Path) -> Result<Duration> {
    let files = ["last", "middle", "first"].map(|name| scratch.join(name));
    let mut hops = Vec::<ServerProcess>::new();
    for file in &files {
        let (numbers, next) =
            ([payload.length, packet as u64], hops.last().map(|hop| &hop.address));
        let numbers = numbers.map(|number| number.to_string());
        let hop =
            ServerProcess::start(|command| command.arg("hop").arg(file).args(numbers).args(next))?;
        hops.push(hop);
    }

    let started = Instant::now();
    let (mut socket, mut sums) = (hops[2].connect()?, Sums::default());
    for piece in payload.pieces(packet) {
        sums.add(&piece);
        socket.write_all(&piece)?;
    }
    sums.check(read_total(&mut socket)?)?;
    let time = started.elapsed();
    files.iter().try_for_each(fs::remove_file)?;
    Ok(time)
}

pub(super) fn hop(
    mut socket: TcpStream,
    path: &Path,
    length: u64,
    packet: usize,
    next: Option<SocketAddr>,
) -> Result<()> {
    let mut next = next.map(TcpStream::connect).transpose()?;
    let file =
        File::options().create_new(true).write(true).custom_flags(libc::O_DIRECT).open(path)?;
    rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, length)?;
    let mut memory = Vec::new();
    let buffers = page_aligned(&mut memory, (DEPTH + 1) * packet);
    let mut sums = Sums::default();

    // Each buffer has a thread that writes it, and one buffer is being filled.
    thread::scope(|scope| -> Result<()> {
        let writers = buffers.chunks_exact_mut(packet).map(|buffer| {
            let ((full, filled), (free, freed)) = (mpsc::channel(), mpsc::channel());
            let (file, first) = (&file, free.send(Ok(buffer)));
            first.expect("the receiver is here");
            scope.spawn(move || {
                filled.into_iter().try_for_each(|(buffer, offset): (&mut [u8], u64)| {
                    free.send(file.write_all_at(buffer, offset).map(|()| buffer))
                })
            });
            (full, freed)
        });
        let writers: Vec<_> = writers.collect();
        for (offset, (full, freed)) in (0..length).step_by(packet).zip(writers.iter().cycle()) {
            let buffer = freed.recv()??;
            socket.read_exact(buffer)?;
            match &mut next {
                Some(next) => next.write_all(buffer)?,
                None => sums.add(buffer),
            }
            full.send((buffer, offset)).expect("a writer thread outlives its sender");
        }
        writers.iter().try_for_each(|(_, freed)| Ok(freed.recv()?.map(drop)?))
    })?;
    file.sync_data()?;
    let total = next.as_mut().map_or(Ok(sums.total), read_total)?;
    Ok(socket.write_all(&total.to_be_bytes())?)
}

fn read_total(socket: &mut TcpStream) -> Result<u64> {
    let mut total = [0; 8];
    socket.read_exact(&mut total)?;
    Ok(u64::from_be_bytes(total))
}
