//! Decompressing a bzip2 file from the middle.
//!
//! bzip2 compresses blocks of up to 900 kB independently. Each starts with a 48-bit marker, at any
//! bit, and has a checksum of its own; another marker ends a stream. A piece of the file owns the
//! blocks whose markers start in it. The library reads only whole streams, so each block is wrapped
//! in one.
//!
//! Compressed data can hold a marker by chance, about once in 17 TB. The block then fails its
//! checksum, and so does the job: no wrong byte gets through.

use std::cell::Cell;
use std::io::{self, BufRead, Cursor, Read};
use std::ops::Range;
use std::rc::Rc;

use bzip2::bufread::BzDecoder;
use keelfs_codec::decoding::{cut_short, damaged};

const BLOCK_MARKER: u64 = 0x3141_5926_5359;
const END_MARKER: u64 = 0x1772_4538_5090;
const MARKER_BITS: usize = 48;
const CHECKSUM_BITS: usize = 32;
/// The header of a bzip2 stream. The digit 9 allows the largest blocks.
const STREAM_HEADER: &[u8] = b"BZh9";
/// This is well above the largest block, even of data that does not compress.
const BLOCK_BYTES_MAX: usize = 4 << 20;

/// Reads the decompressed bytes of a piece's blocks, and then those of the rest of the file, in
/// which the piece's last line may end.
pub(crate) struct Bzip2Blocks<R> {
    input: R,
    /// Compressed bytes, from the one in which `marker` starts.
    pending: Vec<u8>,
    /// The offset of `pending` in the file.
    offset: u64,
    piece: Range<u64>,
    /// The position of the next marker in `pending`, in bits, and the marker itself. It is `None`
    /// at the end of the file.
    marker: Option<(usize, u64)>,
    block: Option<BzDecoder<Cursor<Vec<u8>>>>,
    produced: u64,
    decoded_end: Rc<Cell<u64>>,
}

impl<R: BufRead> Bzip2Blocks<R> {
    /// `input` starts where `piece` does. Before a byte of another piece's block is returned,
    /// `decoded_end` is set to the piece's start plus the length of its own blocks.
    pub(crate) fn new(
        input: R,
        piece: Range<u64>,
        decoded_end: Rc<Cell<u64>>,
    ) -> io::Result<Bzip2Blocks<R>> {
        decoded_end.set(u64::MAX);
        let (pending, offset) = (Vec::new(), piece.start);
        let mut blocks = Bzip2Blocks {
            input,
            pending,
            offset,
            piece,
            marker: None,
            block: None,
            produced: 0,
            decoded_end,
        };
        blocks.marker = blocks.find_marker(0)?;
        Ok(blocks)
    }

    /// The first marker from bit `from` of `pending` on, which grows as needed.
    fn find_marker(&mut self, from: usize) -> io::Result<Option<(usize, u64)>> {
        // At whichever bit a marker starts, it covers all of the next byte. A table of that byte's
        // 16 possible values rules out most places quickly.
        let mut could_be_second = [false; 256];
        for shift in 0..8 {
            for marker in [BLOCK_MARKER, END_MARKER] {
                could_be_second[usize::from((marker >> (32 + shift)) as u8)] = true;
            }
        }
        for at in from / 8..BLOCK_BYTES_MAX {
            while self.pending.len() < at + 8 {
                let bytes = self.input.fill_buf()?;
                let count = bytes.len().min(64 * 1024);
                if count == 0 {
                    return Ok(None);
                }
                self.pending.extend_from_slice(&bytes[..count]);
                self.input.consume(count);
            }
            if could_be_second[usize::from(self.pending[at + 1])] {
                let found = (from.max(at * 8)..at * 8 + 8)
                    .map(|bit| (bit, bits(&self.pending, bit, MARKER_BITS)))
                    .find(|(_, value)| [BLOCK_MARKER, END_MARKER].contains(value));
                if found.is_some() {
                    return Ok(found);
                }
            }
        }
        Err(damaged("a block does not end"))
    }

    /// Moves on to the next block, and returns whether there is one.
    fn next_block(&mut self) -> io::Result<bool> {
        while let Some((bit, kind)) = self.marker {
            self.pending.drain(..bit / 8);
            self.offset += (bit / 8) as u64;
            let start = bit % 8;
            if self.offset >= self.piece.end && self.decoded_end.get() == u64::MAX {
                self.decoded_end.set(self.piece.start + self.produced);
            }
            self.marker = self.find_marker(start + MARKER_BITS)?;
            if kind == BLOCK_MARKER {
                let (end, _) = self.marker.ok_or_else(cut_short)?;
                self.block = Some(BzDecoder::new(Cursor::new(wrap(&self.pending, start..end))));
                return Ok(true);
            }
            // Only the end of the file, or another stream, may follow. A block whose marker is
            // damaged would otherwise be passed over.
            let stream_end = (start + MARKER_BITS + CHECKSUM_BITS).div_ceil(8);
            let is_tight = match self.marker {
                Some((next, _)) => next == (stream_end + STREAM_HEADER.len()) * 8,
                None => self.pending.len() == stream_end,
            };
            if !is_tight {
                return Err(damaged("what follows a stream is not another"));
            }
        }
        Ok(false)
    }
}

impl<R: BufRead> Read for Bzip2Blocks<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.block.as_mut().map_or(Ok(0), |block| block.read(out))?;
            self.produced += count as u64;
            if count > 0 || out.is_empty() || !self.next_block()? {
                return Ok(count);
            }
        }
    }
}

/// Up to 56 bits from bit `from` on. `bytes` must have eight bytes from there.
fn bits(bytes: &[u8], from: usize, count: usize) -> u64 {
    let word = bytes[from / 8..].first_chunk().expect("a marker is found with eight bytes in hand");
    u64::from_be_bytes(*word) << (from % 8) >> (64 - count)
}

/// Wraps one block in a complete bzip2 stream. `block` is its range of bits, which starts in the
/// first byte and is followed by a marker. The checksum of such a stream is that of its only block.
fn wrap(bytes: &[u8], block: Range<usize>) -> Vec<u8> {
    let (whole, spare) = (block.len() / 8, block.len() % 8);
    let shifted = |pair: &[u8]| (u16::from_be_bytes([pair[0], pair[1]]) << block.start >> 8) as u8;
    let mut stream = STREAM_HEADER.to_vec();
    stream.extend(bytes.windows(2).take(whole).map(shifted));
    let last = u128::from(shifted(&bytes[whole..])) >> (8 - spare);
    let checksum = bits(bytes, block.start + MARKER_BITS, CHECKSUM_BITS);
    let tail =
        (last << MARKER_BITS | u128::from(END_MARKER)) << CHECKSUM_BITS | u128::from(checksum);
    let tail_bits = spare + MARKER_BITS + CHECKSUM_BITS;
    stream.extend_from_slice(&(tail << (128 - tail_bits)).to_be_bytes()[..tail_bits.div_ceil(8)]);
    stream
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use keelfs_codec::compression::{Codec, Encoder};

    use crate::input::{Lines, records_of};

    fn compress(codec: Codec, bytes: &[u8]) -> Vec<u8> {
        let mut encoder = Encoder::new(Some(codec), Vec::new()).unwrap();
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn lines(packed: &[u8], size: usize) -> keelfs_job_protocol::error::Result<String> {
        let records = records_of(&Lines::new(), packed, size)?;
        Ok(records.iter().map(|(_, line)| format!("{}\n", &line[1..])).collect())
    }

    #[test]
    fn each_line_is_read_once_wherever_streams_and_pieces_end() {
        let parts = ["a\nb", "c\r", "\nd\n", "", "e\n", "f", "g", "\nh"];
        let packed = parts.map(|part| compress(Codec::Bzip2, part.as_bytes())).concat();
        for size in (1..50).chain([100, 150]) {
            assert_eq!(lines(&packed, size).unwrap(), "a\nbc\nd\ne\nfg\nh\n", "{size}");
        }
    }

    #[test]
    fn blocks_are_found_at_any_bit_and_damage_is_an_error() {
        let text: String = (0..60_000).map(|number| format!("{}\n", number * 7919)).collect();
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        let mut packed = encoder.finish().unwrap();
        let size = packed.len() / 4;
        assert!(lines(&packed, size).unwrap() == text);
        assert!(lines(&packed[..packed.len() - 20], size).is_err());
        packed[size * 2] ^= 1;
        assert!(lines(&packed, size).is_err());
    }
}
