//! Lending a replica's open files to a reader on the DataNode's machine, who then needs no socket.
//!
//! The request and its grant travel on the data port. The files go to an abstract Unix socket that
//! the reader has opened for them. Anyone on the machine can see that socket's name, call it, or take
//! the name once it is free. So the node checks whose socket it has reached, and sends a secret from
//! the request along.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use rustix::io::{ReadWriteFlags, preadv2, retry_on_intr};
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
/// Small enough to be still in the processor's cache when it is checked.
const STEP_BYTES: u64 = 256 * 1024;

/// Where a reader takes the files of one loan.
pub(super) struct FileReceiver {
    listener: OwnedFd,
    pub(super) request: ShortCircuitRequest,
}

/// A replica that its reader reads for itself.
#[derive(Debug)]
pub struct ShortCircuitReplica {
    data: File,
    sums: File,
    terms: ShortCircuitLayout,
}

impl FileReceiver {
    pub(super) fn open(grant: Bytes) -> io::Result<FileReceiver> {
        let request = ShortCircuitRequest {
            grant,
            receiver: rand::random(),
            secret: Bytes::copy_from_slice(&rand::random::<[u8; SECRET_BYTES]>()),
            user: geteuid().as_raw(),
            process: std::process::id(),
        };
        let listener = socket()?;
        net::bind(&listener, &address(&request)?)?;
        net::listen(&listener, 1)?;
        Ok(FileReceiver { listener, request })
    }

    /// Takes the files, which the node has sent before its reply.
    pub(super) fn collect(self, terms: ShortCircuitLayout) -> Result<ShortCircuitReplica> {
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
                Ok(ShortCircuitReplica { data, sums, terms })
            }
            _ => fail!(Other, "the replica's files did not arrive"),
        }
    }
}

/// Sends the files of a replica's bytes and checksums to the reader that asks. It never waits.
pub fn send_files(request: &ShortCircuitRequest, files: [BorrowedFd<'_>; 2]) -> io::Result<()> {
    let socket = socket()?;
    net::connect(&socket, &address(request)?)?;
    // In another pid namespace the number is 0, which rustix's type for it cannot hold.
    let owner = nix::sys::socket::getsockopt(&socket, nix::sys::socket::sockopt::PeerCredentials)?;
    // A sandboxed task's parent makes the call to `listen` for it, and so counts as the owner.
    let pid = owner.pid() as u32;
    let is_readers = pid == request.process || parent_of(request.process) == Some(pid);
    if owner.uid() != request.user || !is_readers {
        return Err(io::Error::other("the mailbox is another process's"));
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
    /// Reads `length` bytes at `offset`, and checks them. It may wait for the disk.
    pub fn read(&self, offset: u64, length: u64) -> Result<Bytes> {
        self.read_counting(offset, length, &AtomicU64::new(0))
    }

    /// The same, and adds the bytes to `counted` as they are read.
    pub fn read_counting(&self, offset: u64, length: u64, counted: &AtomicU64) -> Result<Bytes> {
        self.read_with(offset, length, ReadWriteFlags::empty(), counted)
    }

    /// The same, but fails where it would have to wait.
    pub fn read_cached(&self, offset: u64, length: u64) -> Result<Bytes> {
        self.read_with(offset, length, ReadWriteFlags::NOWAIT, &AtomicU64::new(0))
    }

    fn read_with(
        &self,
        offset: u64,
        length: u64,
        flags: ReadWriteFlags,
        counted: &AtomicU64,
    ) -> Result<Bytes> {
        let ShortCircuitLayout { length: stored, sums_at, tail_sum } = self.terms;
        if offset + length > stored {
            fail!(NotFound, "the replica has {stored} bytes, not {}", offset + length);
        }
        let (start, end) = (chunk_start(offset), chunk_end(offset + length).min(stored));
        let mut sums = vec![0; sums_len((chunk_start(end) - start) as usize)];
        fill(&self.sums, &mut sums, sums_at + sums_len(start as usize) as u64, flags)?;
        sums.extend(tail_sum.to_be_bytes());
        let mut data = buffer_pool::take(length);
        for step in steps(start..end, STEP_BYTES) {
            let done = data.len();
            data.resize((step.end - start) as usize, 0);
            fill(&self.data, &mut data[done..], step.start, flags)?;
            if let Some(bad) = first_mismatch(&data[done..], &sums[sums_len(done)..]) {
                fail!(Corrupt, "bad checksum at offset {}", step.start + bad as u64);
            }
            counted.fetch_add(step.end - step.start, Ordering::Relaxed);
        }
        Ok(buffer_pool::into_bytes(data, offset, length))
    }
}

fn fill(file: &File, bytes: &mut [u8], offset: u64, flags: ReadWriteFlags) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        let rest = &mut [IoSliceMut::new(&mut bytes[done..])];
        match retry_on_intr(|| preadv2(file, rest, offset + done as u64, flags))? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => done += read,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileExt;

    use super::*;
    use keelfs_proto::ErrorKind;
    use keelfs_proto::checksum::append_sums;

    /// Its checksums follow 7 other bytes.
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
    fn a_loan_gives_the_right_bytes_or_an_error() {
        let bytes: Vec<u8> = (0..600_100u32).map(|n| (n % 251) as u8).collect();
        let (([data, sums], terms), receiver) =
            (replica(&bytes), FileReceiver::open("".into()).unwrap());
        send_files(&receiver.request, [data.as_fd(), sums.as_fd()]).unwrap();
        let short_circuit = receiver.collect(terms).unwrap();
        for (offset, length) in [(0, 600_100), (511, 2), (512, 512), (600_099, 1), (7, 530_000)] {
            let found = short_circuit.read(offset as u64, length as u64).unwrap();
            assert!(found == bytes[offset..][..length], "{length} bytes at {offset}");
        }
        assert_eq!(short_circuit.read(600_000, 101).unwrap_err().kind(), ErrorKind::NotFound);
        for at in [300_000, 600_090] {
            data.write_all_at(&[255], at).unwrap();
            assert_eq!(
                short_circuit.read(at - 290_000, 290_001).unwrap_err().kind(),
                ErrorKind::Corrupt
            );
        }
        data.set_len(100).unwrap();
        assert!(short_circuit.read(0, 200).is_err());
    }

    #[test]
    fn files_go_only_to_the_reader_and_come_only_from_the_node() {
        let (([data, sums], terms), receiver) =
            (replica(b"x"), FileReceiver::open("".into()).unwrap());
        let (files, asked) = ([data.as_fd(), sums.as_fd()], &receiver.request);
        send_files(
            &ShortCircuitRequest { secret: vec![0; SECRET_BYTES].into(), ..asked.clone() },
            files,
        )
        .unwrap();
        assert!(receiver.collect(terms).is_err());
        for (user, process) in [(1, 0), (0, 1)] {
            let receiver = FileReceiver::open("".into()).unwrap();
            let mut asked = receiver.request.clone();
            (asked.user, asked.process) = (asked.user + user, asked.process + process);
            assert!(send_files(&asked, files).is_err() && receiver.collect(terms).is_err());
        }
    }
}
