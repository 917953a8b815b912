//! Fetching one partition of one map's output, into memory if there is room and else to a disk.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::wire::{Fetch, MapOutputLocation};
use keelfs_net::data::{Op, frame};
use keelfs_net::transport::{Socket, Transport};
use keelfs_proto::wire::OpReply;
use parking_lot::{Condvar, Mutex};

use super::SpillPaths;
use super::run::{BLOCK_BYTES, BlockReader, RunStorage, SortedRun};

const TIMEOUT: Duration = Duration::from_secs(20);

/// The memory that a reduce may fill with fetched segments.
pub(super) struct MemoryBudget {
    pub(super) bytes: u64,
    taken: Mutex<u64>,
    freed: Condvar,
}

/// The part of the budget that one segment takes. It is given back on drop.
pub(super) struct Reservation {
    budget: Arc<MemoryBudget>,
    pub(super) bytes: u64,
}

impl MemoryBudget {
    pub(super) fn new(bytes: u64) -> Arc<MemoryBudget> {
        Arc::new(MemoryBudget { bytes, taken: Mutex::new(0), freed: Condvar::new() })
    }

    /// Waits for room for a segment, or returns `None` if the segment is too large for memory.
    ///
    /// The wait always ends. No reservation is over a quarter of the budget, so a thread waits only
    /// while more than three quarters are taken, and the task merges its segments to a disk at two
    /// thirds.
    fn take(self: &Arc<MemoryBudget>, length: u64) -> Option<Reservation> {
        // A merge needs two buffers for each segment.
        let bytes = length.saturating_add(2 * BLOCK_BYTES as u64);
        if bytes > self.bytes / 4 {
            return None;
        }
        let mut taken = self.taken.lock();
        self.freed.wait_while(&mut taken, |taken| *taken + bytes > self.bytes);
        *taken += bytes;
        Some(Reservation { budget: self.clone(), bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *self.budget.taken.lock() -= self.bytes;
        self.budget.freed.notify_all();
    }
}

pub(super) enum FetchError {
    /// The map's node, its file or the network has failed. Running the map again may help.
    Remote(io::Error),
    /// This task cannot store the segment.
    Local(io::Error),
}

/// What one fetching thread owns.
pub(super) struct Fetcher {
    pub(super) transport: Transport,
    pub(super) partition: u32,
    pub(super) job_key: Bytes,
    pub(super) budget: Arc<MemoryBudget>,
    pub(super) scratch: Arc<SpillPaths>,
    pub(super) fetched: Counter,
    /// The connection of the last fetch, with its address. It is reused for the same node.
    pub(super) connection: Option<(String, BufReader<Socket>)>,
}

impl Fetcher {
    /// Returns the segment as a run of one partition, with its reservation if it is in memory.
    pub(super) fn fetch(
        &mut self,
        from: &MapOutputLocation,
    ) -> Result<(SortedRun, Option<Reservation>), FetchError> {
        let (mut input, length) = self.request(from).map_err(FetchError::Remote)?;
        let mut blocks = BlockReader::new(&mut input, length);
        let mut copy_to = |out: &mut dyn Write| {
            while blocks.advance().map_err(FetchError::Remote)? {
                out.write_all(&blocks.stored).map_err(FetchError::Local)?;
                self.fetched.add(blocks.stored.len() as i64);
            }
            Ok(())
        };
        let reservation = self.budget.take(length);
        let store = if reservation.is_some() || length == 0 {
            let mut memory = super::pages(length as usize).map_err(FetchError::Local)?;
            copy_to(&mut &mut memory[..])?;
            RunStorage::Memory(memory)
        } else {
            let path = self.scratch.next_path();
            let (mut file, store) =
                (File::create(&path).map_err(FetchError::Local)?, RunStorage::Own(path));
            copy_to(&mut file)?;
            store
        };
        let largest_block = blocks.largest;
        self.connection = Some((from.address.clone(), input));
        Ok((
            SortedRun { store, bounds: vec![0, length], fingerprint: 0, largest_block },
            reservation,
        ))
    }

    fn request(&mut self, from: &MapOutputLocation) -> io::Result<(BufReader<Socket>, u64)> {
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
