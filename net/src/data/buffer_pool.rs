//! A pool of buffers for read-ahead. Without it, the allocator hands each large buffer back to the
//! kernel, and faulting the next one in takes a quarter of a long read's time.

use std::ops::RangeInclusive;

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;

use keelfs_proto::checksum::{CHUNK_BYTES, chunk_start};

/// The lengths that get a pooled buffer. They waste at most half of it.
const LENGTHS: RangeInclusive<usize> = (1 << 20) + 2 * CHUNKS_BYTES..=BUFFER_BYTES;
/// For the parts of the first and the last chunk that lie outside a range.
const CHUNKS_BYTES: usize = 2 * CHUNK_BYTES;
const BUFFER_BYTES: usize = (2 << 20) + CHUNKS_BYTES;
const POOLED_MAX: usize = 8;
/// Buffers start on a cache line. glibc starts a large allocation 16 bytes into a page, and on AMD's
/// Zen 3 the kernel copies whole pages to such an address at a fifth of its usual rate.
const ALIGN: usize = 64;

static POOL: Mutex<Vec<BytesMut>> = Mutex::new(Vec::new());

struct Pooled(BytesMut);

/// An empty buffer with room for the whole chunks that cover a range of `length` bytes.
pub(super) fn take(length: u64) -> BytesMut {
    let mut buffer = take_used(length);
    buffer.clear();
    buffer
}

/// Like [`take`], but the buffer may still hold its last bytes. A caller that will overwrite them
/// all is spared filling it with zeros first.
pub(super) fn take_used(length: u64) -> BytesMut {
    let length = length as usize + CHUNKS_BYTES;
    if !LENGTHS.contains(&length) {
        return aligned(length);
    }
    let kept = POOL.lock().pop();
    kept.unwrap_or_else(|| aligned(BUFFER_BYTES))
}

/// An empty buffer with room for `capacity` bytes, and for fewer than [`ALIGN`] more.
fn aligned(capacity: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(capacity + ALIGN - 1);
    let padding = buffer.as_ptr().addr().wrapping_neg() % ALIGN;
    buffer.resize(padding, 0);
    buffer.advance(padding);
    buffer
}

/// Cuts the wanted range out of its whole chunks. A pooled buffer goes back to the pool when the
/// last reference to these bytes is dropped.
pub(super) fn into_bytes(chunks: BytesMut, offset: u64, length: u64) -> Bytes {
    let is_pooled = (BUFFER_BYTES..BUFFER_BYTES + ALIGN).contains(&chunks.capacity());
    let chunks = if is_pooled { Bytes::from_owner(Pooled(chunks)) } else { chunks.freeze() };
    let skipped = (offset - chunk_start(offset)) as usize;
    chunks.slice(skipped..skipped + length as usize)
}

impl AsRef<[u8]> for Pooled {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        let mut kept = POOL.lock();
        if kept.len() < POOLED_MAX {
            kept.push(std::mem::take(&mut self.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_comes_back_empty_and_only_when_nothing_refers_to_it() {
        let mut first = take(2 << 20);
        first.extend_from_slice(b"window");
        let (address, part) = (first.as_ptr(), into_bytes(first, 3, 3));
        assert_ne!(take(2 << 20).as_ptr(), address);
        assert_eq!(part, "dow");
        drop(part);
        assert_eq!(POOL.lock().len(), 1);
        let again = take(2 << 20);
        assert_eq!((again.as_ptr(), again.len()), (address, 0));
    }

    #[test]
    fn a_buffer_starts_on_a_cache_line_and_has_its_room() {
        for capacity in [1, 4096, 128 << 10, BUFFER_BYTES, 64 << 20] {
            let buffer = aligned(capacity);
            assert_eq!((buffer.as_ptr().addr() % 64, buffer.len()), (0, 0));
            assert!((capacity..capacity + ALIGN).contains(&buffer.capacity()));
        }
    }
}
