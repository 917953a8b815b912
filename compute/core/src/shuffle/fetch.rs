//! Fetching one partition of one map's output, into memory if there is room and else to a disk.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::wire::{Fetch, OutputPlace};
use keelfs_net::data::{Op, frame};
use keelfs_net::transport::{Socket, Transport};
use keelfs_proto::wire::OpReply;
use parking_lot::{Condvar, Mutex};

use super::Scratch;
use super::run::{BLOCK_BYTES, Blocks, Run, Store};

const TIMEOUT: Duration = Duration::from_secs(20);

/// The memory for fetched segments.
pub(super) struct Budget {
    pub(super) bytes: u64,
    taken: Mutex<u64>,
    freed: Condvar,
}

/// Part of a budget, given back on drop.
pub(super) struct Share {
    budget: Arc<Budget>,
    pub(super) bytes: u64,
}

impl Budget {
    pub(super) fn new(bytes: u64) -> Arc<Budget> {
        Arc::new(Budget { bytes, taken: Mutex::new(0), freed: Condvar::new() })
    }

    /// Waits for room, unless the segment is too large for memory. The wait ends, since what is held
    /// is merged away at two thirds, and no share is more than a quarter.
    fn take(self: &Arc<Budget>, length: u64) -> Option<Share> {
        // A merge needs two buffers for each segment.
        let bytes = length.saturating_add(2 * BLOCK_BYTES as u64);
        if bytes > self.bytes / 4 {
            return None;
        }
        let mut taken = self.taken.lock();
        self.freed.wait_while(&mut taken, |taken| *taken + bytes > self.bytes);
        *taken += bytes;
        Some(Share { budget: self.clone(), bytes })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *self.budget.taken.lock() -= self.bytes;
        self.budget.freed.notify_all();
    }
}

pub(super) enum Failure {
    /// The map's node, its file or the way from there is to blame.
    Theirs(io::Error),
    Ours(io::Error),
}

pub(super) struct Fetcher {
    pub(super) transport: Transport,
    pub(super) partition: u32,
    pub(super) job_key: Bytes,
    pub(super) budget: Arc<Budget>,
    pub(super) scratch: Arc<Scratch>,
    pub(super) fetched: Counter,
    /// The last one used, and its address.
    pub(super) connection: Option<(String, BufReader<Socket>)>,
}

impl Fetcher {
    pub(super) fn fetch(&mut self, from: &OutputPlace) -> Result<(Run, Option<Share>), Failure> {
        let (mut input, length) = self.request(from).map_err(Failure::Theirs)?;
        let mut blocks = Blocks::new(&mut input, length);
        let mut copy_to = |out: &mut dyn Write| {
            while blocks.advance().map_err(Failure::Theirs)? {
                out.write_all(&blocks.stored).map_err(Failure::Ours)?;
                self.fetched.add(blocks.stored.len() as i64);
            }
            Ok(())
        };
        let share = self.budget.take(length);
        let store = if share.is_some() || length == 0 {
            let mut memory = super::pages(length as usize).map_err(Failure::Ours)?;
            copy_to(&mut &mut memory[..])?;
            Store::Memory(memory)
        } else {
            let path = self.scratch.next_path();
            let (mut file, store) = (File::create(&path).map_err(Failure::Ours)?, Store::Own(path));
            copy_to(&mut file)?;
            store
        };
        let largest_block = blocks.largest;
        self.connection = Some((from.address.clone(), input));
        Ok((Run { store, bounds: vec![0, length], fingerprint: 0, largest_block }, share))
    }

    fn request(&mut self, from: &OutputPlace) -> io::Result<(BufReader<Socket>, u64)> {
        let mut input = match self.connection.take() {
            Some((address, input)) if address == from.address => input,
            _ => BufReader::new(self.transport.dial_blocking(&from.address, TIMEOUT, TIMEOUT)?),
        };
        let (attempt, job_key) = (from.attempt.clone(), self.job_key.clone());
        let fetch = Fetch { attempt, partition: self.partition, job_key, log: false };
        { input.get_ref() }.write_all(&frame::request(Op::Hosted, &fetch))?;
        let length = frame::read_blocking::<OpReply>(&mut input)?.into_result()?.length();
        Ok((input, length))
    }
}
