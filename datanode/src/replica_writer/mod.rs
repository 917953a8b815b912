//! Appending to a replica, and making it durable.
//!
//! # What a power cut may leave
//!
//! Until a file is synced, a power cut may keep any of its new sectors and lose any others. Suppose
//! that a client has synced 700 bytes and appends 100 more. Its second chunk grows, and so has a
//! new checksum. If that checksum overwrote the old one and the power failed, the disk could hold
//! the new checksum with the old bytes. The 188 synced bytes of that chunk would then read as
//! corrupt.
//!
//! So nothing that a sync has covered is overwritten. Data and the checksums of full chunks are
//! only appended. The synced length and the checksum of the partial chunk are in a [`Slot`], and
//! the two slots are written in turn. A sync goes in this order:
//!
//! 1. Write out all accepted data and checksums.
//! 2. Sync the data file.
//! 3. Write the older slot, and sync the `.meta` file, which covers the slot and the checksums.
//! 4. The first time, sync the directory.
//!
//! After a crash, the replica is what its newest valid slot says, and any bytes beyond that are
//! ignored. In the example, that is 700 bytes with the old checksum, or 800 with the new. Step 3
//! spends one sync on two things, so the slot holds a CRC of the checksums. If they did not all
//! reach the disk, the other slot counts.
//!
//! Closing syncs the checksums first, and then writes a slot that is marked `closed`. A replica
//! without that mark at start-up is *interrupted*: it may lack bytes that it acknowledged but never
//! synced.
//!
//! # How far a byte has got
//!
//! | Stage | Reached by | Meaning |
//! | --- | --- | --- |
//! | Accepted | `append` | In the write buffer, in a direct write in flight, or in the file |
//! | Flushed | `flush` | In the files, with its checksum, so it can be read |
//! | Synced | `sync`, `close` | It survives a power cut |
//!
//! # Failures
//!
//! After a failed sync the kernel may have dropped the dirty pages, and a second sync would succeed
//! without them. So a failure that may lose accepted bytes poisons the writer for good, and an I/O
//! error also takes the volume out of use. A full disk is found before a packet is accepted, where
//! that is possible. It then refuses only that packet, and the replica can still be closed.
//!
//! # Speed
//!
//! Large aligned packets are written by direct I/O, [`DIRECT_DEPTH`] at a time. Small packets go
//! through the page cache. If they come in a long streak without a flush, as Hadoop's do, they are
//! collected in a write buffer for direct writes.

mod payload;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use keelfs_disk::{Buffer, BufferPool, DIRECT_ALIGN, DirectFile, File, PendingWrite};
use keelfs_proto::checksum::{CHUNK_BYTES, SUM_BYTES, append_sums, chunk_start, sum, sums_len};
use keelfs_proto::limits::BLOCK_BYTES_MAX;
use keelfs_proto::{BlockId, Error, ErrorKind, Generation, Result, fail};

pub(crate) use self::payload::Payload;
use crate::replica::slot::{Slot, sum_position};
use crate::replica::{BlockPrefix, ReplicaPaths};
use crate::volume::{SpaceAllowance, Volume};

/// How many direct writes of one replica may be in flight.
const DIRECT_DEPTH: usize = 4;
/// Space is preallocated ahead of direct writes, because the kernel does not run a write that
/// lengthens its file in parallel with others.
const PREALLOCATE_BYTES_MAX: u64 = 32 << 20;
const PREALLOCATE_BYTES_MIN: u64 = 1 << 20;
/// After this many bytes without a flush, small packets go into the write buffer.
const STREAK_BYTES_MIN: u64 = 1 << 20;
const WRITE_BUFFER_BYTES: usize = STREAK_BYTES_MIN as usize / 2;
/// A sync that lengthens a file takes twice as long. So if a client keeps syncing a few bytes at a
/// time, this much of the data file is filled with zeros ahead of it, and the `.meta` file
/// likewise.
const FILL_BYTES: u64 = 256 * 1024;
const SMALL_SYNC_BYTES_MAX: u64 = FILL_BYTES / 8;
const SYNCS_BEFORE_FILL: u64 = 4;
/// Checksums are written to the `.meta` file once this many bytes of them have gathered.
const UNWRITTEN_SUM_BYTES_MAX: usize = 64 * 1024;

/// The one writer of a replica's files.
pub(crate) struct ReplicaWriter {
    volume: Arc<Volume>,
    pub(crate) allowance: SpaceAllowance,
    paths: ReplicaPaths,
    data: File,
    meta: File,
    /// The data file, opened for direct I/O at the first large write. The inner `None` means that
    /// the file system refuses direct I/O.
    direct: Option<Option<DirectFile>>,
    /// The direct writes in flight, oldest first.
    pending: VecDeque<PendingWrite>,
    buffered: Option<CoalescingBuffer>,
    /// All that has been appended, including what is pending or buffered.
    accepted: BlockPrefix,
    /// The checksums of the last full chunks, which are not in the file yet.
    unwritten_sums: Vec<u8>,
    /// The CRC of the checksums of all accepted full chunks.
    sums_crc: u32,
    /// The replica may grow to this length before the volume's free space is measured again.
    room: u64,
    /// How far the data file's space has been preallocated.
    preallocated: u64,
    /// How long the data file may have become, which can be more than was accepted.
    file_length: u64,
    /// How far the files were last filled with zeros, if ever.
    filled: Option<u64>,
    /// The slot that was written last.
    slot: Slot,
    /// How much the client has flushed, and so wants readers to see.
    visible: u64,
    /// How much was in the files at the last flush.
    flushed: u64,
    /// The error that poisoned the writer. Accepted bytes may be lost, so only the synced ones
    /// count.
    failure: Option<Error>,
}

/// The last bytes that were appended, which are in no file yet. They start at an aligned offset.
struct CoalescingBuffer {
    buffer: Buffer,
    offset: u64,
    bytes: usize,
}

impl ReplicaWriter {
    /// Makes the files of an empty replica. Nothing is durable before the first sync.
    pub(crate) fn create(
        volume: Arc<Volume>,
        paths: ReplicaPaths,
        block: BlockId,
        generation: Generation,
    ) -> Result<ReplicaWriter> {
        let create = || Ok((volume.disk.create(&paths.data)?, volume.disk.create(&paths.meta)?));
        // If removing the half-made files fails too, the first error is the one to report.
        let (data, meta) = create().inspect_err(|_: &Error| drop(paths.remove(&volume.disk)))?;
        Ok(ReplicaWriter::from_slot(
            Slot { block, generation, ..Slot::default() },
            volume,
            paths,
            data,
            meta,
        ))
    }

    /// Opens a closed replica for a Hadoop writer that resumes it, from its synced length.
    pub(crate) fn reopen(
        volume: Arc<Volume>,
        paths: ReplicaPaths,
        block: BlockId,
    ) -> Result<ReplicaWriter> {
        let (data, meta) = (volume.disk.open(&paths.data)?, volume.disk.open(&paths.meta)?);
        let slot = Slot { closed: false, unflushed: 0, ..Slot::recover(&meta, block)? };
        let mut writer = ReplicaWriter {
            file_length: data.size()? + 1,
            ..ReplicaWriter::from_slot(slot, volume, paths, data, meta)
        };
        // If the node crashes from here on, the replica must come back as interrupted. So the slot
        // loses its `closed` mark. The replica's row in the index could also survive the crash, and
        // start-up believes a row whose length matches the data file. So the file is made one byte
        // longer.
        writer.poison_on_error(|writer| {
            writer.data.set_len(writer.file_length)?;
            writer.data.sync()?;
            writer.write_slot()
        })?;
        Ok(writer)
    }

    fn from_slot(
        slot: Slot,
        volume: Arc<Volume>,
        paths: ReplicaPaths,
        data: File,
        meta: File,
    ) -> ReplicaWriter {
        ReplicaWriter {
            volume,
            allowance: SpaceAllowance::Ordinary,
            paths,
            data,
            meta,
            direct: None,
            pending: VecDeque::new(),
            buffered: None,
            accepted: slot.synced,
            unwritten_sums: Vec::new(),
            sums_crc: slot.sums_crc,
            room: 0,
            preallocated: 0,
            file_length: 0,
            filled: None,
            slot,
            visible: slot.synced.length,
            flushed: slot.synced.length,
            failure: None,
        }
    }

    /// How many bytes have been appended.
    pub(crate) fn length(&self) -> u64 {
        self.accepted.length
    }

    /// Like [`ReplicaWriter::append`], for a packet that may repeat bytes, or start in the middle
    /// of a chunk.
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
        let BlockPrefix { length, tail_sum } = self.accepted;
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
                self.write_buffered()?;
                self.write_direct(buffer, bytes, length)?;
            }
            payload => self.write_small(&payload[repeated..], length, pool)?,
        }
        self.unwritten_sums.extend_from_slice(full);
        self.sums_crc = crc32c::crc32c_append(self.sums_crc, full);
        let tail_sum = partial.first_chunk().map_or(0, |sum| u32::from_be_bytes(*sum));
        self.accepted = BlockPrefix { length: end, tail_sum };
        if self.unwritten_sums.len() >= UNWRITTEN_SUM_BYTES_MAX {
            self.write_sums()?;
        }
        Ok(())
    }

    /// Notes that the client wants readers to see everything so far, and returns that length. The
    /// bytes cannot be read before a [flush](ReplicaWriter::flush).
    pub(crate) fn mark_visible(&mut self) -> u64 {
        self.visible = self.accepted.length;
        self.visible
    }

    /// Returns once everything so far can be read from the files.
    pub(crate) fn flush(&mut self) -> Result<BlockPrefix> {
        self.write_out()?;
        self.write_sums()?;
        self.flushed = self.accepted.length;
        Ok(self.accepted)
    }

    /// Returns once everything so far is durable.
    pub(crate) fn sync(&mut self) -> Result<BlockPrefix> {
        if self.flush()? != self.slot.synced {
            match self.fill_ahead() {
                // The sync can do without the zeros.
                Err(error) if error.kind() == ErrorKind::NoSpace => {}
                filled => filled?,
            }
            self.poison_on_error(|writer| {
                writer.data.sync().map_err(Error::from).and_then(|()| writer.write_slot())
            })?;
        }
        Ok(self.accepted)
    }

    /// Cuts off preallocated space, syncs, and marks the replica as closed in good order.
    pub(crate) fn close(mut self) -> Result<Slot> {
        self.slot.unflushed = (self.accepted.length - self.visible) as u32;
        self.flush()?;
        self.poison_on_error(|writer| {
            if writer.file_length != writer.accepted.length {
                writer.data.set_len(writer.accepted.length)?;
            }
            if writer.filled.is_some_and(|end| end > writer.accepted.length) {
                writer.meta.set_len(sum_position(writer.accepted.length))?;
            }
            writer.data.sync()?;
            if writer.accepted != writer.slot.synced {
                writer.meta.sync()?;
            }
            writer.slot.closed = true;
            writer.write_slot()
        })?;
        Ok(self.slot)
    }

    /// Makes the accepted length the synced one. The data file must have been synced.
    fn write_slot(&mut self) -> Result<()> {
        (self.slot.synced, self.slot.sums_crc) = (self.accepted, self.sums_crc);
        self.slot.write_next(&self.meta)?;
        self.meta.sync()?;
        if self.slot.sequence == 1 {
            self.volume.disk.sync_dir(self.paths.dir())?;
        }
        Ok(())
    }

    /// Writes zeros ahead of a client that often syncs a few bytes. All accepted bytes must be in
    /// the files already.
    fn fill_ahead(&mut self) -> Result<()> {
        let (start, end) = (self.accepted.length, self.accepted.length + FILL_BYTES);
        let syncs_often = start - self.slot.synced.length <= SMALL_SYNC_BYTES_MAX
            && self.slot.sequence >= SYNCS_BEFORE_FILL;
        if syncs_often && self.filled.is_none_or(|filled| start >= filled) && end <= self.room {
            let (zeros, sums) = (vec![0; FILL_BYTES as usize], sums_len(FILL_BYTES as usize));
            self.filled = Some(end);
            self.write_cached(&zeros, start)?;
            self.meta.write_all_at(&zeros[..sums], sum_position(start))?;
        }
        Ok(())
    }

    /// Fails unless the volume has the space for the replica to grow to `end`.
    fn make_room(&mut self, end: u64) -> Result<()> {
        if end > self.room {
            let available = self.volume.space(self.allowance)?.available;
            let needed = end - self.accepted.length;
            if available < needed {
                fail!(NoSpace, "No space left on volume {}", self.volume.dir.display());
            }
            self.room = end
                + end
                    .clamp(PREALLOCATE_BYTES_MIN, PREALLOCATE_BYTES_MAX)
                    .min((available - needed) / 4);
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

    /// Writes through the page cache, or into the write buffer if the bytes continue a long streak.
    fn write_small(&mut self, mut bytes: &[u8], mut offset: u64, pool: &BufferPool) -> Result<()> {
        while !bytes.is_empty() {
            let is_streak = offset - self.flushed >= STREAK_BYTES_MIN;
            if is_streak && self.buffered.is_none() && self.can_go_direct(offset, 0)? {
                // Preallocate before buffering. A full disk then refuses this packet, whereas a
                // later failure to write the buffer would lose accepted bytes.
                self.preallocate(offset + WRITE_BUFFER_BYTES as u64)?;
                let buffer = pool.try_take();
                self.buffered = buffer.map(|buffer| CoalescingBuffer { buffer, offset, bytes: 0 });
            }
            let room = match &self.buffered {
                Some(buffered) => WRITE_BUFFER_BYTES - buffered.bytes,
                None if is_streak && !(offset as usize).is_multiple_of(DIRECT_ALIGN) => {
                    DIRECT_ALIGN - offset as usize % DIRECT_ALIGN
                }
                None => bytes.len(),
            };
            let part = bytes.split_off(..room.min(bytes.len())).expect("it is no longer");
            if let Some(buffered) = &mut self.buffered {
                buffered.buffer[buffered.bytes..][..part.len()].copy_from_slice(part);
                buffered.bytes += part.len();
                if buffered.bytes == WRITE_BUFFER_BYTES {
                    self.write_buffered()?;
                }
            } else {
                self.write_cached(part, offset)?;
            }
            offset += part.len() as u64;
        }
        Ok(())
    }

    fn write_buffered(&mut self) -> Result<()> {
        let Some(CoalescingBuffer { buffer, offset, bytes }) = self.buffered.take() else {
            return Ok(());
        };
        self.poison_on_error(|writer| match bytes {
            WRITE_BUFFER_BYTES => writer.write_direct(buffer, bytes, offset),
            _ => writer.write_cached(&buffer[..bytes], offset),
        })
    }

    /// Returns once all accepted data, though not yet its checksums, is in the file.
    fn write_out(&mut self) -> Result<()> {
        self.write_buffered().and_then(|()| self.wait_for_writes(0))
    }

    fn write_cached(&mut self, bytes: &[u8], offset: u64) -> Result<()> {
        self.wait_for_writes(0)?;
        // Even a write that fails may have lengthened the file, which `close` must undo.
        self.file_length = self.file_length.max(offset + bytes.len() as u64);
        Ok(self.data.write_all_at(bytes, offset)?)
    }

    fn preallocate(&mut self, end: u64) -> Result<()> {
        if end > self.preallocated {
            // Even a failed preallocation may have lengthened the file, which `close` must undo.
            self.file_length = self.file_length.max(self.room).max(end);
            self.data.allocate(self.accepted.length, self.file_length)?;
            self.preallocated = self.file_length;
        }
        Ok(())
    }

    fn write_direct(&mut self, buffer: Buffer, bytes: usize, offset: u64) -> Result<()> {
        self.preallocate(offset + bytes as u64)?;
        self.wait_for_writes(DIRECT_DEPTH - 1)?;
        let direct = self.direct.iter().flatten().next().expect("the caller opened it");
        self.pending.push_back(direct.submit(buffer, bytes, offset));
        Ok(())
    }

    /// Waits until at most `keep` direct writes are in flight.
    fn wait_for_writes(&mut self, keep: usize) -> Result<()> {
        self.poison_on_error(|writer| {
            let oldest = writer.pending.len().saturating_sub(keep);
            Ok(writer.pending.drain(..oldest).try_for_each(PendingWrite::wait)?)
        })
    }

    fn write_sums(&mut self) -> Result<()> {
        if !self.unwritten_sums.is_empty() {
            let position = sum_position(self.accepted.length) - self.unwritten_sums.len() as u64;
            self.meta.write_all_at(&self.unwritten_sums, position)?;
            self.unwritten_sums.clear();
        }
        Ok(())
    }

    /// Runs a step whose failure may lose accepted bytes. After such a failure, this and every
    /// later step return its error without running.
    fn poison_on_error(
        &mut self,
        step: impl FnOnce(&mut ReplicaWriter) -> Result<()>,
    ) -> Result<()> {
        if self.failure.is_none() {
            self.failure = step(self).inspect_err(|error| self.volume.note_failure(error)).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}
