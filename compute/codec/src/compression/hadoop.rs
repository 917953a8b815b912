//! Hadoop's framing of Snappy and LZ4.
//!
//! A file is a series of blocks. A block starts with its length once it is expanded, and consists
//! of pieces, each of which starts with its length in the file.

use std::io::{self, BufRead, Cursor, Read, Write};

use crate::decoding::{PIECE_BYTES_MAX, array, damaged, take};

/// The size of the blocks that are written. Hadoop reads a piece into a buffer of 256 KiB, which
/// the piece must fit even if compression has made it larger.
const BLOCK_BYTES: usize = 128 * 1024;

type Expand = fn(&[u8], u64) -> io::Result<Vec<u8>>;
type Compress = fn(&[u8]) -> io::Result<Vec<u8>>;

/// Decompresses one piece of raw Snappy, which may expand to at most `room` bytes.
pub fn unsnap(piece: &[u8], room: u64) -> io::Result<Vec<u8>> {
    if snap::raw::decompress_len(piece).map_err(damaged)? as u64 > room {
        return Err(damaged("a piece is longer than its block"));
    }
    snap::raw::Decoder::new().decompress_vec(piece).map_err(damaged)
}

pub(super) fn unlz4(piece: &[u8], room: u64) -> io::Result<Vec<u8>> {
    // LZ4 expands at most 255 times, which bounds the buffer for a short piece.
    lz4_flex::block::decompress(piece, (room as usize).min(piece.len() * 255)).map_err(damaged)
}

pub(super) struct Decoder<R> {
    input: R,
    expand: Expand,
    /// How many bytes the block's remaining pieces must expand to.
    left: u64,
    piece: Cursor<Vec<u8>>,
}

impl<R> Decoder<R> {
    pub(super) fn new(input: R, expand: Expand) -> Decoder<R> {
        Decoder { input, expand, left: 0, piece: Cursor::default() }
    }
}

impl<R: BufRead> Read for Decoder<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.piece.fill_buf()?.is_empty() {
            if self.left > 0 {
                let length = i32::from_be_bytes(array(&mut self.input)?);
                let piece = (self.expand)(&take(&mut self.input, length.into())?, self.left)?;
                self.left = self.left.saturating_sub(piece.len() as u64);
                self.piece = Cursor::new(piece);
            } else if self.input.fill_buf()?.is_empty() {
                break;
            } else {
                self.left = u32::from_be_bytes(array(&mut self.input)?).into();
                if self.left > PIECE_BYTES_MAX {
                    return Err(damaged("it has neither Hadoop's framing nor the usual one"));
                }
            }
        }
        self.piece.read(out)
    }
}

pub struct Encoder<W> {
    file: W,
    compress: Compress,
    block: Vec<u8>,
}

impl<W: Write> Encoder<W> {
    pub(super) fn snappy(file: W) -> Encoder<W> {
        let compress: Compress = |block| Ok(snap::raw::Encoder::new().compress_vec(block)?);
        Encoder { file, compress, block: Vec::new() }
    }

    pub(super) fn lz4(file: W) -> Encoder<W> {
        Encoder { file, compress: |block| Ok(lz4_flex::block::compress(block)), block: Vec::new() }
    }

    pub(super) fn finish(mut self) -> io::Result<W> {
        self.flush().map(|()| self.file)
    }
}

impl<W: Write> Write for Encoder<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == BLOCK_BYTES {
            self.flush()?;
        }
        self.block.write(&bytes[..bytes.len().min(BLOCK_BYTES - self.block.len())])
    }

    /// Ends the block.
    fn flush(&mut self) -> io::Result<()> {
        if !self.block.is_empty() {
            let piece = (self.compress)(&self.block)?;
            let lengths = [self.block.len(), piece.len()].map(|n| (n as u32).to_be_bytes());
            self.file.write_all(&[lengths.as_flattened(), &piece].concat())?;
            self.block.clear();
        }
        Ok(())
    }
}
