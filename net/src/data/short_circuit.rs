//! Short-circuit reads: a reader on a DataNode's machine gets a replica's open files from the node,
//! and reads them itself.
//!
//! A task that runs beside its data would otherwise have every byte copied through a loopback
//! socket, with a thread of the DataNode busy at the other end. But the reader cannot simply open
//! the replica's path. Volumes are private to the node's user, and only a grant shows which blocks
//! a reader may see. So the node checks the grant, opens the files, and passes the descriptors.
//!
//! # The exchange
//!
//! 1. The reader listens on an abstract Unix socket with a random name ([`FileReceiver`]).
//! 2. On the data port, it sends its grant, the socket's name, its uid and pid, and a random
//!    secret.
//! 3. The node checks that the block is sealed and that the grant covers the whole replica. It
//!    connects to the socket, and sends the data file and the checksum file with the secret
//!    ([`send_files`]).
//! 4. The node replies on the data port with the layout of the files. So by the time that the
//!    reader has the reply, the files are waiting in its socket, and neither side ever blocks on
//!    the other.
//! 5. The reader reads with `preadv2`, and verifies every chunk ([`ShortCircuitReplica`]).
//!
//! HDFS has the DataNode listen on a Unix socket whose path both sides must be configured with.
//! Here the request goes over the connection that the reader has anyway, so there is nothing to
//! configure.
//!
//! # Other users of the machine
//!
//! An abstract socket has no permissions. Anyone on the machine can see its name, connect to it, or
//! take the name once it is free.
//!
//! - Another user might take the name, to receive the files. So the node asks the kernel who owns
//!   the socket that it has reached, and compares that with the uid and pid in the request.
//! - Another user might connect first, and send files with forged bytes and matching checksums. So
//!   the reader accepts only files that come with its secret, which it told only the node.
//!
//! # Invariants
//!
//! - No byte is returned unless it matched its checksum.
//! - The files hold nothing that the grant does not cover, and their bytes never change. They stay
//!   readable if the replica is deleted meanwhile, so a reader should not keep them for long.
//! - A short-circuit read is only an optimisation. If the node declines, or anything fails, the
//!   caller reads through the data port. That is also what happens to a reader in another network,
//!   pid or user namespace.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use keelfs_os::random;
use rustix::io::{ReadWriteFlags, preadv2};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::geteuid;

use super::buffer_pool;
use keelfs_proto::checksum::{chunk_end, chunk_start, first_mismatch, steps, sums_len};
use keelfs_proto::wire::{ShortCircuitLayout, ShortCircuitRequest};
use keelfs_proto::{Result, fail};

const SECRET_BYTES: usize = 16;
/// Data is read and verified in steps of this size, so that it is still in the processor's cache.
const STEP_BYTES: u64 = 256 * 1024;

/// The Unix socket on which a reader receives the files of one replica.
pub(super) struct FileReceiver {
    listener: OwnedFd,
    pub(super) request: ShortCircuitRequest,
}

/// A replica's open files, from which a local reader reads without the DataNode.
#[derive(Debug)]
pub struct ShortCircuitReplica {
    data: File,
    sums: File,
    layout: ShortCircuitLayout,
    is_cold: AtomicBool,
}

impl FileReceiver {
    pub(super) fn open(grant: Bytes) -> io::Result<FileReceiver> {
        let request = ShortCircuitRequest {
            grant,
            receiver: random::any(),
            secret: Bytes::copy_from_slice(&random::any::<[u8; SECRET_BYTES]>()),
            user: geteuid().as_raw(),
            process: std::process::id(),
        };
        let listener = socket()?;
        net::bind(&listener, &address(&request)?)?;
        net::listen(&listener, 1)?;
        Ok(FileReceiver { listener, request })
    }

    /// Takes the files, which the node has sent before its reply.
    pub(super) fn collect(self, layout: ShortCircuitLayout) -> Result<ShortCircuitReplica> {
        let sender = net::accept_with(&self.listener, SocketFlags::CLOEXEC);
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let (mut secret, mut control) = ([0; SECRET_BYTES], RecvAncillaryBuffer::new(&mut room));
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let parts = &mut [IoSliceMut::new(&mut secret)];
        sender
            .and_then(|sender| net::recvmsg(sender, parts, &mut control, flags))
            .map_err(io::Error::from)?;
        let files = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(files)) => files.map(File::from).collect(),
            _ => Vec::new(),
        };
        match <[File; 2]>::try_from(files) {
            Ok([data, sums]) if self.request.secret == secret[..] => {
                // This doubles the kernel's read-ahead once reads are in order. It is only advice.
                let _ = rustix::fs::fadvise(&data, 0, None, rustix::fs::Advice::Sequential);
                Ok(ShortCircuitReplica { data, sums, layout, is_cold: AtomicBool::new(false) })
            }
            _ => fail!(Other, "the replica's files did not arrive"),
        }
    }
}

/// Sends the files of a replica's bytes and checksums to the reader that asks. It never waits.
pub fn send_files(request: &ShortCircuitRequest, files: [BorrowedFd<'_>; 2]) -> io::Result<()> {
    let socket = socket()?;
    net::connect(&socket, &address(request)?)?;
    // This uses `nix`, since the pid is 0 for a socket from another pid namespace, and rustix's
    // type cannot hold that.
    let owner = nix::sys::socket::getsockopt(&socket, nix::sys::socket::sockopt::PeerCredentials)?;
    // A sandboxed task's parent makes the call to `listen` for it, and so counts as the owner.
    let pid = owner.pid() as u32;
    let is_readers = pid == request.process || parent_of(request.process) == Some(pid);
    if owner.uid() != request.user || !is_readers {
        return Err(io::Error::other("the receiving socket does not belong to the reader"));
    }
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut room);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(socket, &[IoSlice::new(&request.secret)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

fn parent_of(process: u32) -> Option<u32> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    parent.trim().parse().ok().filter(|parent| *parent != 0)
}

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
}

fn address(request: &ShortCircuitRequest) -> io::Result<SocketAddrUnix> {
    let name = format!("keelfs-reader-{:016x}", request.receiver);
    Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
}

impl ShortCircuitReplica {
    /// Reads `length` bytes at `offset`, and checks them. It may wait for the disk. After each
    /// step, `on_step` is told how many bytes that has read, and how many steps are left.
    pub fn read(&self, offset: u64, length: u64, on_step: impl FnMut(u64, u64)) -> Result<Bytes> {
        let fill = |file: &File, bytes: &mut [u8], offset| {
            let cached = if self.is_cold() { 0 } else { read_cached(file, bytes, offset) };
            if cached < bytes.len() {
                self.is_cold.store(true, Ordering::Relaxed);
            }
            file.read_exact_at(&mut bytes[cached..], offset + cached as u64)
        };
        self.read_with(offset, length, fill, on_step)
    }

    /// Whether a read has had to wait for the disk.
    pub fn is_cold(&self) -> bool {
        self.is_cold.load(Ordering::Relaxed)
    }

    /// Like [`ShortCircuitReplica::read`], but fails unless the bytes are in the page cache. It can
    /// therefore be called in a task.
    pub fn read_cached(&self, offset: u64, length: u64) -> Result<Bytes> {
        let fill = |file: &File, bytes: &mut [u8], offset| {
            let is_whole = read_cached(file, bytes, offset) == bytes.len();
            if is_whole { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) }
        };
        self.read_with(offset, length, fill, |_, _| ())
    }

    fn read_with(
        &self,
        offset: u64,
        length: u64,
        fill: impl Fn(&File, &mut [u8], u64) -> io::Result<()>,
        mut on_step: impl FnMut(u64, u64),
    ) -> Result<Bytes> {
        let ShortCircuitLayout { length: stored, sums_at, tail_sum } = self.layout;
        if offset + length > stored {
            fail!(NotFound, "the replica has {stored} bytes, not {}", offset + length);
        }
        let (start, end) = (chunk_start(offset), chunk_end(offset + length).min(stored));
        let mut sums = vec![0; sums_len((chunk_start(end) - start) as usize)];
        fill(&self.sums, &mut sums, sums_at + sums_len(start as usize) as u64)?;
        sums.extend(tail_sum.to_be_bytes());
        let mut data = buffer_pool::take_used(length);
        data.resize((end - start) as usize, 0);
        for step in steps(start..end, STEP_BYTES) {
            let done = (step.start - start) as usize;
            let part = &mut data[done..(step.end - start) as usize];
            fill(&self.data, part, step.start)?;
            if let Some(bad) = first_mismatch(part, &sums[sums_len(done)..]) {
                fail!(Corrupt, "bad checksum at offset {}", step.start + bad as u64);
            }
            on_step(step.end - step.start, (end - step.end).div_ceil(STEP_BYTES));
        }
        Ok(buffer_pool::into_bytes(data, offset, length))
    }
}

/// Reads as far as the page cache has the bytes, and returns how many those are.
fn read_cached(file: &File, bytes: &mut [u8], offset: u64) -> usize {
    preadv2(file, &mut [IoSliceMut::new(bytes)], offset, ReadWriteFlags::NOWAIT).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;

    use super::*;
    use keelfs_proto::ErrorKind;
    use keelfs_proto::checksum::append_sums;

    /// The files and the layout of a replica whose checksums start at offset 7.
    fn replica(bytes: &[u8]) -> ([File; 2], ShortCircuitLayout) {
        let mut sums = vec![0; 7];
        append_sums(bytes, &mut sums);
        let tail_sum = u32::from_be_bytes(sums.split_off(sums.len() - 4).try_into().unwrap());
        let files = [bytes, &sums].map(|contents| {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(contents).unwrap();
            file
        });
        (files, ShortCircuitLayout { length: bytes.len() as u64, sums_at: 7, tail_sum })
    }

    #[test]
    fn a_short_circuit_read_gives_the_right_bytes_or_an_error() {
        let bytes: Vec<u8> = (0..600_100u32).map(|n| (n % 251) as u8).collect();
        let (([data, sums], layout), receiver) =
            (replica(&bytes), FileReceiver::open("".into()).unwrap());
        send_files(&receiver.request, [data.as_fd(), sums.as_fd()]).unwrap();
        let short_circuit = receiver.collect(layout).unwrap();
        for (offset, length) in [(0, 600_100), (511, 2), (512, 512), (600_099, 1), (7, 530_000)] {
            let found = short_circuit.read(offset as u64, length as u64, |_, _| ()).unwrap();
            assert!(found == bytes[offset..][..length], "{length} bytes at {offset}");
        }
        assert_eq!(
            short_circuit.read(600_000, 101, |_, _| ()).unwrap_err().kind(),
            ErrorKind::NotFound
        );
        for at in [300_000, 600_090] {
            data.write_all_at(&[255], at).unwrap();
            assert_eq!(
                short_circuit.read(at - 290_000, 290_001, |_, _| ()).unwrap_err().kind(),
                ErrorKind::Corrupt
            );
        }
        data.set_len(100).unwrap();
        assert!(short_circuit.read(0, 200, |_, _| ()).is_err());
    }

    #[test]
    fn files_go_only_to_the_reader_and_come_only_from_the_node() {
        let (([data, sums], layout), receiver) =
            (replica(b"x"), FileReceiver::open("".into()).unwrap());
        let (files, asked) = ([data.as_fd(), sums.as_fd()], &receiver.request);
        send_files(
            &ShortCircuitRequest { secret: vec![0; SECRET_BYTES].into(), ..asked.clone() },
            files,
        )
        .unwrap();
        assert!(receiver.collect(layout).is_err());
        for (user, process) in [(1, 0), (0, 1)] {
            let receiver = FileReceiver::open("".into()).unwrap();
            let mut asked = receiver.request.clone();
            (asked.user, asked.process) = (asked.user + user, asked.process + process);
            assert!(send_files(&asked, files).is_err() && receiver.collect(layout).is_err());
        }
    }
}
