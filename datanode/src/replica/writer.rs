//! Appending to a replica, and making it durable.
//!
//! The order of a sync is data, then checksums with the slot, then the directory. A slot that
//! verifies therefore never describes bytes that a power cut could take.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use keelfs_disk::{Buffer, BufferPool, DIRECT_ALIGN, DirectFile, File, PendingWrite};
use keelfs_proto::checksum::{CHUNK_BYTES, SUM_BYTES, append_sums, chunk_start, sum, sums_len};
use keelfs_proto::limits::BLOCK_BYTES_MAX;
use keelfs_proto::{BlockId, Error, ErrorKind, Result, fail};

use super::slot::{Slot, sum_position};
use super::{Paths, Prefix};
use crate::volume::{Allowance, Volume};

/// Smaller writes are usually followed by a flush or a read, which the page cache serves better.
const DIRECT_BYTES_MIN: usize = 128 * 1024;
const DIRECT_DEPTH: usize = 4;
/// Space is claimed ahead of direct writes, because one that lengthens its file runs alone.
const CLAIM_BYTES_MAX: u64 = 32 << 20;
const CLAIM_BYTES_MIN: u64 = 1 << 20;
/// After this much without a flush, small packets are gathered into direct writes of half the size.
const STREAK_BYTES_MIN: u64 = 1 << 20;
const GATHERED_BYTES: usize = STREAK_BYTES_MIN as usize / 2;
/// A sync that lengthens a file takes twice as long. So a writer that keeps syncing little gets zeros
/// ahead of it, for this much data and its checksums.
const FILL_BYTES: u64 = 256 * 1024;
const SMALL_SYNC_BYTES_MAX: u64 = FILL_BYTES / 8;
const SYNCS_BEFORE_FILL: u64 = 4;
const HELD_SUM_BYTES_MAX: usize = 64 * 1024;

pub(crate) struct Writer {
    volume: Arc<Volume>,
    pub(crate) allowance: Allowance,
    paths: Paths,
    data: File,
    meta: File,
    /// Opened for the first large write. The inner `None` is a file system that refuses it.
    direct: Option<Option<DirectFile>>,
    pending: VecDeque<PendingWrite>,
    gathered: Option<Gathered>,
    /// All that has been appended, including what is pending or gathered.
    accepted: Prefix,
    /// The checksums of the last full chunks, which are not in the file yet.
    held_sums: Vec<u8>,
    sums_crc: u32,
    /// How far the volume is known to have room, how far that is claimed, and how long the data file is.
    room: u64,
    claimed: u64,
    file_length: u64,
    /// How far the files were last filled with zeros, or 0.
    filled: u64,
    slot: Slot,
    /// How much the writer has asked readers to see.
    shown: u64,
    /// How much was in the files at the last flush.
    flushed: u64,
    /// Set once accepted bytes may be lost. Only the synced ones count after that.
    failure: Option<Error>,
}

/// The last bytes that were appended, which are in no file yet. They start at an aligned offset.
struct Gathered {
    buffer: Buffer,
    offset: u64,
    bytes: usize,
}

/// The data of one packet: in an aligned buffer if it is large and one is free.
pub(crate) enum Payload {
    Aligned(Buffer, usize),
    Plain(Vec<u8>),
}

impl Writer {
    pub(crate) fn create(
        volume: Arc<Volume>,
        paths: Paths,
        block: BlockId,
        generation: u64,
    ) -> Result<Writer> {
        let create = || Ok((volume.disk.create(&paths.data)?, volume.disk.create(&paths.meta)?));
        // The first error is the one to report.
        let (data, meta) = create().inspect_err(|_: &Error| drop(paths.remove(&volume.disk)))?;
        Ok(Writer::at(Slot { block, generation, ..Slot::default() }, volume, paths, data, meta))
    }

    /// Goes on with a replica from what is synced of it.
    pub(crate) fn reopen(volume: Arc<Volume>, paths: Paths, block: BlockId) -> Result<Writer> {
        let (data, meta) = (volume.disk.open(&paths.data)?, volume.disk.open(&paths.meta)?);
        let slot = Slot { closed: false, hidden: 0, ..Slot::recover(&meta, block)? };
        let mut writer =
            Writer { file_length: data.size()? + 1, ..Writer::at(slot, volume, paths, data, meta) };
        // After a crash it must not pass for one that has all that it acknowledged. Its row in the
        // index may outlive the crash, and is believed if the file has that length.
        writer.vital(|writer| {
            writer.data.set_len(writer.file_length)?;
            writer.data.sync()?;
            writer.record()
        })?;
        Ok(writer)
    }

    fn at(slot: Slot, volume: Arc<Volume>, paths: Paths, data: File, meta: File) -> Writer {
        Writer {
            volume,
            allowance: Allowance::Ordinary,
            paths,
            data,
            meta,
            direct: None,
            pending: VecDeque::new(),
            gathered: None,
            accepted: slot.synced,
            held_sums: Vec::new(),
            sums_crc: slot.sums_crc,
            room: 0,
            claimed: 0,
            file_length: 0,
            filled: 0,
            slot,
            shown: slot.synced.length,
            flushed: slot.synced.length,
            failure: None,
        }
    }

    /// How many bytes have been appended.
    pub(crate) fn length(&self) -> u64 {
        self.accepted.length
    }

    /// Like [`Writer::append`], for a packet that may repeat bytes, or start in the middle of a chunk.
    pub(crate) fn merge(
        &mut self,
        offset: u64,
        payload: Payload,
        sums: &[u8],
        pool: &BufferPool,
    ) -> Result<()> {
        let (length, end) = (self.accepted.length, offset + payload.len() as u64);
        let start = chunk_start(length);
        if end <= length {
            return Ok(());
        } else if offset == start || offset > length {
            return self.append(offset, payload, sums, pool);
        }
        self.write_out()?;
        let mut bytes = vec![0; offset.saturating_sub(start) as usize];
        self.data.read_exact_at(&mut bytes, start)?;
        bytes.extend_from_slice(&payload[start.saturating_sub(offset) as usize..]);
        let mut sums = Vec::new();
        append_sums(&bytes, &mut sums);
        self.append(start, Payload::Plain(bytes), &sums, pool)
    }

    /// Appends a packet whose `sums` have been verified. One that extends a partial chunk starts
    /// with that chunk's old bytes. A refusal for lack of space leaves the earlier bytes good.
    pub(crate) fn append(
        &mut self,
        offset: u64,
        payload: Payload,
        sums: &[u8],
        pool: &BufferPool,
    ) -> Result<()> {
        let Prefix { length, tail_sum } = self.accepted;
        let (repeated, end) =
            ((length - chunk_start(length)) as usize, offset + payload.len() as u64);
        if offset != chunk_start(length) || end <= length || end > BLOCK_BYTES_MAX {
            fail!(InvalidInput, "bytes {offset} to {end} do not continue a replica of {length}");
        }
        if repeated > 0 && sum(&payload[..repeated]) != tail_sum {
            fail!(InvalidInput, "the packet at {offset} changes bytes that were written before");
        }
        self.make_room(end)?;
        let (full, partial) = sums.split_at(payload.len() / CHUNK_BYTES * SUM_BYTES);
        match payload {
            Payload::Aligned(buffer, bytes) if self.can_go_direct(length, bytes)? => {
                self.write_gathered()?;
                self.write_direct(buffer, bytes, length)?;
            }
            payload => self.write_small(&payload[repeated..], length, pool)?,
        }
        self.held_sums.extend_from_slice(full);
        self.sums_crc = crc32c::crc32c_append(self.sums_crc, full);
        let tail_sum = partial.first_chunk().map_or(0, |sum| u32::from_be_bytes(*sum));
        self.accepted = Prefix { length: end, tail_sum };
        if self.held_sums.len() >= HELD_SUM_BYTES_MAX {
            self.write_sums()?;
        }
        Ok(())
    }

    /// Lets readers see everything so far, and returns its length. They must [flush](Writer::flush).
    pub(crate) fn show(&mut self) -> u64 {
        self.shown = self.accepted.length;
        self.shown
    }

    /// Returns once everything so far can be read from the files.
    pub(crate) fn flush(&mut self) -> Result<Prefix> {
        self.write_out()?;
        self.write_sums()?;
        self.flushed = self.accepted.length;
        Ok(self.accepted)
    }

    /// Returns once everything so far is durable.
    pub(crate) fn sync(&mut self) -> Result<Prefix> {
        if self.flush()? != self.slot.synced {
            match self.fill_ahead() {
                // The sync can do without the zeros.
                Err(error) if error.kind() == ErrorKind::NoSpace => {}
                filled => filled?,
            }
            self.vital(|writer| {
                writer.data.sync().map_err(Error::from).and_then(|()| writer.record())
            })?;
        }
        Ok(self.accepted)
    }

    /// Syncs, and marks the replica as one that no crash has cut short.
    pub(crate) fn close(mut self) -> Result<Slot> {
        self.slot.hidden = (self.accepted.length - self.shown) as u32;
        self.flush()?;
        self.vital(|writer| {
            if writer.file_length != writer.accepted.length {
                writer.data.set_len(writer.accepted.length)?;
            }
            if writer.filled > writer.accepted.length {
                writer.meta.set_len(sum_position(writer.accepted.length))?;
            }
            writer.data.sync()?;
            if writer.accepted != writer.slot.synced {
                writer.meta.sync()?;
            }
            writer.slot.closed = true;
            writer.record()
        })?;
        Ok(self.slot)
    }

    fn record(&mut self) -> Result<()> {
        (self.slot.synced, self.slot.sums_crc) = (self.accepted, self.sums_crc);
        self.slot.write_next(&self.meta)?;
        self.meta.sync()?;
        if self.slot.sequence == 1 {
            self.volume.disk.sync_dir(self.paths.dir())?;
        }
        Ok(())
    }

    /// All that is accepted must be in the files.
    fn fill_ahead(&mut self) -> Result<()> {
        let (start, end) = (self.accepted.length, self.accepted.length + FILL_BYTES);
        let is_habit = start - self.slot.synced.length <= SMALL_SYNC_BYTES_MAX
            && self.slot.sequence >= SYNCS_BEFORE_FILL;
        if is_habit && start >= self.filled && end <= self.room {
            let (zeros, sums) = (vec![0; FILL_BYTES as usize], sums_len(FILL_BYTES as usize));
            self.filled = end;
            self.write_cached(&zeros, start)?;
            self.meta.write_all_at(&zeros[..sums], sum_position(start))?;
        }
        Ok(())
    }

    fn make_room(&mut self, end: u64) -> Result<()> {
        if end > self.room {
            let available = self.volume.space(self.allowance)?.available;
            let needed = end - self.accepted.length;
            if available < needed {
                fail!(NoSpace, "No space left on volume {}", self.volume.dir.display());
            }
            self.room =
                end + end.clamp(CLAIM_BYTES_MIN, CLAIM_BYTES_MAX).min((available - needed) / 4);
        }
        Ok(())
    }

    fn can_go_direct(&mut self, offset: u64, bytes: usize) -> Result<bool> {
        if !(offset as usize | bytes).is_multiple_of(DIRECT_ALIGN) {
            return Ok(false);
        }
        if self.direct.is_none() {
            self.direct = Some(self.data.direct()?);
        }
        Ok(matches!(self.direct, Some(Some(_))))
    }

    /// Writes through the page cache, unless the bytes continue a long streak.
    fn write_small(&mut self, mut bytes: &[u8], mut offset: u64, pool: &BufferPool) -> Result<()> {
        while !bytes.is_empty() {
            let is_streak = offset - self.flushed >= STREAK_BYTES_MIN;
            if is_streak && self.gathered.is_none() && self.can_go_direct(offset, 0)? {
                // Now, a lack of space refuses this packet. Later it would lose accepted bytes.
                self.claim(offset + GATHERED_BYTES as u64)?;
                let buffer = pool.try_take();
                self.gathered = buffer.map(|buffer| Gathered { buffer, offset, bytes: 0 });
            }
            let room = match &self.gathered {
                Some(gathered) => GATHERED_BYTES - gathered.bytes,
                None if is_streak && !(offset as usize).is_multiple_of(DIRECT_ALIGN) => {
                    DIRECT_ALIGN - offset as usize % DIRECT_ALIGN
                }
                None => bytes.len(),
            };
            let part = bytes.split_off(..room.min(bytes.len())).expect("it is no longer");
            if let Some(gathered) = &mut self.gathered {
                gathered.buffer[gathered.bytes..][..part.len()].copy_from_slice(part);
                gathered.bytes += part.len();
                if gathered.bytes == GATHERED_BYTES {
                    self.write_gathered()?;
                }
            } else {
                self.write_cached(part, offset)?;
            }
            offset += part.len() as u64;
        }
        Ok(())
    }

    fn write_gathered(&mut self) -> Result<()> {
        let Some(Gathered { buffer, offset, bytes }) = self.gathered.take() else { return Ok(()) };
        self.vital(|writer| match bytes {
            GATHERED_BYTES => writer.write_direct(buffer, bytes, offset),
            _ => writer.write_cached(&buffer[..bytes], offset),
        })
    }

    fn write_out(&mut self) -> Result<()> {
        self.write_gathered().and_then(|()| self.wait_for_writes(0))
    }

    fn write_cached(&mut self, bytes: &[u8], offset: u64) -> Result<()> {
        self.wait_for_writes(0)?;
        // Even a write that fails may have lengthened the file, which `close` must undo.
        self.file_length = self.file_length.max(offset + bytes.len() as u64);
        Ok(self.data.write_all_at(bytes, offset)?)
    }

    fn claim(&mut self, end: u64) -> Result<()> {
        if end > self.claimed {
            // Even a failed claim may have lengthened the file, which `close` must undo.
            self.file_length = self.file_length.max(self.room).max(end);
            self.data.allocate(self.accepted.length, self.file_length)?;
            self.claimed = self.file_length;
        }
        Ok(())
    }

    fn write_direct(&mut self, buffer: Buffer, bytes: usize, offset: u64) -> Result<()> {
        self.claim(offset + bytes as u64)?;
        self.wait_for_writes(DIRECT_DEPTH - 1)?;
        let direct = self.direct.iter().flatten().next().expect("the caller opened it");
        self.pending.push_back(direct.submit(buffer, bytes, offset));
        Ok(())
    }

    fn wait_for_writes(&mut self, keep: usize) -> Result<()> {
        self.vital(|writer| {
            let oldest = writer.pending.len().saturating_sub(keep);
            Ok(writer.pending.drain(..oldest).try_for_each(PendingWrite::wait)?)
        })
    }

    fn write_sums(&mut self) -> Result<()> {
        if !self.held_sums.is_empty() {
            let position = sum_position(self.accepted.length) - self.held_sums.len() as u64;
            self.meta.write_all_at(&self.held_sums, position)?;
            self.held_sums.clear();
        }
        Ok(())
    }

    /// Runs a step whose failure loses accepted bytes, and so must never be tried again.
    fn vital(&mut self, step: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        if self.failure.is_none() {
            self.failure = step(self).inspect_err(|error| self.volume.note_failure(error)).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl Payload {
    /// Room for `bytes` bytes, which the caller must fill.
    pub(crate) fn new(pool: &BufferPool, bytes: usize) -> Payload {
        match (bytes >= DIRECT_BYTES_MIN).then(|| pool.try_take()).flatten() {
            Some(buffer) => Payload::Aligned(buffer, bytes),
            None => Payload::Plain(vec![0; bytes]),
        }
    }
}

impl Deref for Payload {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Payload::Aligned(buffer, bytes) => &buffer[..*bytes],
            Payload::Plain(bytes) => bytes,
        }
    }
}

impl DerefMut for Payload {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Payload::Aligned(buffer, bytes) => &mut buffer[..*bytes],
            Payload::Plain(bytes) => bytes,
        }
    }
}
