//! CRC32C over chunks of 512 bytes, each sum stored and sent as four big-endian bytes.

use std::ops::Range;

/// The checksums of this many bytes fit well within one reply.
pub const STEP_BYTES: u64 = 8 << 20;
/// Data bytes under one checksum. Hadoop's file checksums depend on this value.
pub const CHUNK_BYTES: usize = 512;
/// Bytes in one checksum.
pub const SUM_BYTES: usize = 4;

/// How many chunks are summed together.
const GROUP: usize = 8;
type ChunkGroup = [[u8; CHUNK_BYTES]; GROUP];

/// The checksum of one chunk.
pub fn sum(chunk: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(chunk)
}

/// The CRC32 of zip and Ethernet, which Hadoop's writers may send instead. It is never stored.
pub fn ieee_sum(chunk: &[u8]) -> u32 {
    crc_fast::crc32_iso_hdlc(chunk)
}

/// How many bytes the checksums of `data_bytes` bytes take.
pub fn sums_len(data_bytes: usize) -> usize {
    data_bytes.div_ceil(CHUNK_BYTES) * SUM_BYTES
}

/// Appends the checksum of each chunk of `data` to `sums`.
pub fn append_sums(data: &[u8], sums: &mut Vec<u8>) {
    sums.reserve(sums_len(data.len()));
    let (groups, rest) = in_groups(data);
    for group in groups {
        sums.extend_from_slice(group_sums(group).as_flattened());
    }
    for chunk in rest.chunks(CHUNK_BYTES) {
        sums.extend_from_slice(&sum(chunk).to_be_bytes());
    }
}

/// The offset in `data` of the first chunk that does not match its checksum or lacks one.
pub fn first_mismatch(data: &[u8], sums: &[u8]) -> Option<usize> {
    let sums = sums.as_chunks::<SUM_BYTES>().0;
    let groups = in_groups(data).0.iter().zip(sums.as_chunks().0);
    let good = groups.take_while(|(group, sums)| group_sums(group) == **sums).count() * GROUP;
    let mut sums = sums[good..].iter();
    let bad = |chunk| sums.next() != Some(&sum(chunk).to_be_bytes());
    let position = data[good * CHUNK_BYTES..].chunks(CHUNK_BYTES).position(bad)?;
    Some((good + position) * CHUNK_BYTES)
}

/// Cuts `data` into whole groups of chunks, and the bytes that are left over.
fn in_groups(data: &[u8]) -> (&[ChunkGroup], &[u8]) {
    let groups = data.as_chunks().0.as_chunks().0;
    (groups, &data[size_of_val(groups)..])
}

fn group_sums(group: &ChunkGroup) -> [[u8; SUM_BYTES]; GROUP] {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("sse4.2") {
        // SAFETY: the processor has the one feature that the function needs.
        return unsafe { interleaved_sums(group) };
    }
    group.each_ref().map(|chunk| sum(chunk).to_be_bytes())
}

/// Each step of a CRC waits for the step before it, but the processor can work on the CRCs of
/// several chunks at once. That is half as fast again as one library call for each chunk.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse4.2")]
fn interleaved_sums(group: &ChunkGroup) -> [[u8; SUM_BYTES]; GROUP] {
    const WORDS: usize = CHUNK_BYTES / 8;
    let mut sums = [u64::from(u32::MAX); GROUP];
    let words = group.as_flattened().as_chunks().0;
    for word in 0..WORDS {
        for chunk in 0..GROUP {
            let word = u64::from_le_bytes(words[chunk * WORDS + word]);
            sums[chunk] = std::arch::x86_64::_mm_crc32_u64(sums[chunk], word);
        }
    }
    sums.map(|sum| (!(sum as u32)).to_be_bytes())
}

/// The start of the chunk that holds `offset`.
pub fn chunk_start(offset: u64) -> u64 {
    offset - offset % CHUNK_BYTES as u64
}

/// The first chunk boundary at or after `offset`.
pub fn chunk_end(offset: u64) -> u64 {
    offset.next_multiple_of(CHUNK_BYTES as u64)
}

/// Cuts `range` into parts of `size`, and a last one that may be shorter.
pub fn steps(range: Range<u64>, size: u64) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(size as usize).map(move |start| start..range.end.min(start + size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sum_is_crc32c() {
        assert_eq!(sum(b"123456789"), 0xE306_9283);
        assert_eq!(ieee_sum(b"123456789"), 0xCBF4_3926);
    }

    #[test]
    fn chunks_have_the_same_sums_in_groups_as_alone_and_each_is_checked() {
        let mut data = Vec::from_iter((0..10_000u32).map(|n| (n * n % 251) as u8));
        let mut sums = Vec::new();
        append_sums(&data, &mut sums);
        let alone = data.chunks(CHUNK_BYTES).flat_map(|chunk| sum(chunk).to_be_bytes());
        assert_eq!(sums, Vec::from_iter(alone));
        for at in (0..data.len()).step_by(97) {
            let chunk = at / CHUNK_BYTES;
            assert_eq!(first_mismatch(&data, &sums[..chunk * 4]), Some(chunk * CHUNK_BYTES));
            data[at] ^= 1;
            assert_eq!(first_mismatch(&data, &sums), Some(chunk * CHUNK_BYTES));
            data[at] ^= 1;
        }
    }

    #[test]
    fn a_flipped_bit_or_a_missing_sum_names_its_chunk() {
        let mut data: Vec<u8> = (0..1300).map(|n| n as u8).collect();
        let mut sums = Vec::new();
        append_sums(&data, &mut sums);
        assert_eq!(first_mismatch(&data, &sums), None);
        assert_eq!(first_mismatch(&data, &sums[..8]), Some(1024));
        data[600] ^= 4;
        assert_eq!(first_mismatch(&data, &sums), Some(512));
    }
}
