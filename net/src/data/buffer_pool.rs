//! A pool of buffers for read-ahead. Without it, the allocator hands each large buffer back to the
//! kernel, and faulting the next one in takes a quarter of a long read's time.

use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;

use keelfs_proto::checksum::{CHUNK_BYTES, chunk_start};

/// The lengths that get a pooled buffer. They waste at most half of it.
const LENGTHS: RangeInclusive<usize> = (1 << 20) + 2 * CHUNKS_BYTES..=BUFFER_BYTES;
/// For the parts of the first and the last chunk that lie outside a range.
const CHUNKS_BYTES: usize = 2 * CHUNK_BYTES;
const BUFFER_BYTES: usize = (2 << 20) + CHUNKS_BYTES;
const POOLED_MAX: usize = 8;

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
        return BytesMut::with_capacity(length);
    }
    let kept = POOL.lock().pop();
    kept.unwrap_or_else(|| BytesMut::with_capacity(BUFFER_BYTES))
}

/// Cuts the wanted range out of its whole chunks. A pooled buffer goes back to the pool when the
/// last reference to these bytes is dropped.
pub(super) fn into_bytes(chunks: BytesMut, offset: u64, length: u64) -> Bytes {
    let is_pooled = chunks.capacity() == BUFFER_BYTES;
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
}
