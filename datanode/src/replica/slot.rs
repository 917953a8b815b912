//! The two slots at the start of a replica's `.meta` file, which say how much of it is synced.
//!
//! They are written in turn and lie in separate pages, so a torn write leaves the other whole.

use bytes::{Buf, BufMut};
use keelfs_disk::File;
use keelfs_proto::checksum::{CHUNK_BYTES, SUM_BYTES};
use keelfs_proto::{BlockId, Generation, Result, fail};

const MAGIC: [u8; 8] = *b"KEELREPL";
const FORMAT: u32 = 1;
const PAGE_BYTES: u64 = 4096;
/// The size of a slot. In every format, a slot starts with the magic and the format number, and its
/// last four bytes are a checksum.
const SLOT_BYTES: usize = 64;

/// The first `length` bytes of a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BlockPrefix {
    pub(crate) length: u64,
    /// The checksum of the last chunk, if that is partial.
    pub(crate) tail_sum: u32,
}

/// A replica's state at one sync.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Slot {
    /// Rises with each write. Its lowest bit picks the page.
    pub(crate) sequence: u64,
    pub(crate) block: BlockId,
    pub(crate) generation: Generation,
    pub(crate) synced: BlockPrefix,
    /// The CRC of all the chunk checksums. While the replica is open, the checksums and the slot
    /// share one sync, so a power cut may keep the slot and lose the checksums. This CRC detects
    /// that.
    pub(crate) sums_crc: u32,
    /// The replica was closed in good order, and its checksums were synced before this slot was
    /// written.
    pub(crate) closed: bool,
    /// How many of the last synced bytes are not visible to readers, since the client never flushed
    /// them.
    pub(crate) unflushed: u32,
}

/// Where in the `.meta` file the checksum of the chunk that holds `offset` lies.
pub(crate) fn sum_position(offset: u64) -> u64 {
    2 * PAGE_BYTES + offset / CHUNK_BYTES as u64 * SUM_BYTES as u64
}

impl Slot {
    /// The newest slot that verifies, or an empty one if the replica was never synced.
    pub(crate) fn recover(meta: &File, block: BlockId) -> Result<Slot> {
        for slot in Slot::read_both(meta, block)? {
            if slot.closed || slot.has_its_sums(meta)? {
                return Ok(slot);
            }
        }
        Ok(Slot { block, ..Slot::default() })
    }

    /// The slots that are whole, newest first. It fails if they describe another block.
    pub(super) fn read_both(meta: &File, block: BlockId) -> Result<Vec<Slot>> {
        let (size, mut slots) = (meta.size()?, Vec::new());
        for offset in [0, PAGE_BYTES].into_iter().filter(|at| at + SLOT_BYTES as u64 <= size) {
            let mut bytes = [0; SLOT_BYTES];
            meta.read_exact_at(&mut bytes, offset)?;
            slots.extend(
                Slot::decode(&bytes).map_err(|error| error.context(meta.path().display()))?,
            );
        }
        if let Some(other) = slots.iter().find(|slot| slot.block != block) {
            fail!(Corrupt, "{} belongs to block {}", meta.path().display(), other.block);
        }
        slots.sort_by_key(|slot| std::cmp::Reverse(slot.sequence));
        Ok(slots)
    }

    /// Writes over the older slot.
    pub(crate) fn write_next(&mut self, meta: &File) -> Result<()> {
        self.sequence += 1;
        Ok(meta.write_all_at(&self.encode(), self.sequence % 2 * PAGE_BYTES)?)
    }

    /// Whether the checksums that the slot counts on have reached the file.
    fn has_its_sums(&self, meta: &File) -> Result<bool> {
        let (start, end) = (sum_position(0), sum_position(self.synced.length));
        if end > start && meta.size()? < end {
            return Ok(false);
        }
        let mut sums = vec![0; (end - start) as usize];
        meta.read_exact_at(&mut sums, start)?;
        Ok(crc32c::crc32c(&sums) == self.sums_crc)
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32(FORMAT);
        for number in [self.sequence, self.block.0, self.generation.0, self.synced.length] {
            bytes.put_u64(number);
        }
        bytes.put_u32(self.synced.tail_sum);
        bytes.put_u32(self.sums_crc);
        bytes.put_u8(self.closed.into());
        bytes.put_u32(self.unflushed);
        bytes.resize(SLOT_BYTES - 4, 0);
        bytes.put_u32(crc32c::crc32c(&bytes));
        bytes
    }

    /// Returns `None` for a slot that is torn or was never written, and fails for a newer format.
    fn decode(bytes: &[u8; SLOT_BYTES]) -> Result<Option<Slot>> {
        let (body, mut crc) = bytes.split_at(SLOT_BYTES - 4);
        let whole = crc32c::crc32c(body) == crc.get_u32();
        let Some(mut body) = body.strip_prefix(&MAGIC).filter(|_| whole) else { return Ok(None) };
        let format = body.get_u32();
        if format != FORMAT {
            fail!(Unsupported, "it has replica format {format}; this release knows only {FORMAT}");
        }
        Ok(Some(Slot {
            sequence: body.get_u64(),
            block: BlockId(body.get_u64()),
            generation: Generation(body.get_u64()),
            synced: BlockPrefix { length: body.get_u64(), tail_sum: body.get_u32() },
            sums_crc: body.get_u32(),
            closed: body.get_u8() != 0,
            unflushed: body.get_u32(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use keelfs_proto::ErrorKind;

    use super::*;

    #[test]
    fn a_newer_format_is_refused_and_a_damaged_slot_is_passed_over() {
        let slot = Slot { sequence: 3, block: BlockId(7), closed: true, ..Slot::default() };
        let mut bytes: [u8; SLOT_BYTES] = slot.encode().try_into().unwrap();
        assert_eq!(Slot::decode(&bytes).unwrap(), Some(slot));
        bytes[11] = 2;
        assert_eq!(Slot::decode(&bytes).unwrap(), None);
        let crc = crc32c::crc32c(&bytes[..60]);
        bytes[60..].copy_from_slice(&crc.to_be_bytes());
        assert_eq!(Slot::decode(&bytes).unwrap_err().kind(), ErrorKind::Unsupported);
    }
}
