//! Files of several compressed streams in a row, for the decoders that stop after one.

use std::io::{self, BufRead, Read};

use flate2::bufread::{GzDecoder, ZlibDecoder};
use lz4_flex::frame::FrameDecoder;

use crate::decoding::cut_short;

type Input = Box<dyn BufRead>;

pub(super) struct Members<D> {
    /// The decoder of the current stream, or `None` after the last stream.
    decoder: Option<D>,
    open: fn(Input) -> D,
    close: fn(D) -> Input,
}

impl Members<GzDecoder<Input>> {
    pub(super) fn gzip(input: Input) -> Self {
        Members::new(input, GzDecoder::new, GzDecoder::into_inner)
    }
}

impl Members<ZlibDecoder<Input>> {
    pub(super) fn zlib(input: Input) -> Self {
        Members::new(input, ZlibDecoder::new, ZlibDecoder::into_inner)
    }
}

impl Members<FrameDecoder<Unfinished>> {
    pub(super) fn lz4(input: Input) -> Self {
        Members::new(input, |input| FrameDecoder::new(Unfinished(input)), |old| old.into_inner().0)
    }
}

impl<D> Members<D> {
    fn new(input: Input, open: fn(Input) -> D, close: fn(D) -> Input) -> Members<D> {
        Members { decoder: Some(open(input)), open, close }
    }
}

impl<D: Read> Read for Members<D> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let count = decoder.read(out)?;
            if count > 0 || out.is_empty() {
                return Ok(count);
            }
            let mut input = (self.close)(self.decoder.take().expect("it has just been read"));
            // Tapes and `tar` pad a file with zeros, and no stream starts with one.
            while input.fill_buf()?.starts_with(&[0]) {
                input.consume(1);
            }
            if !input.fill_buf()?.is_empty() {
                self.decoder = Some((self.open)(input));
            }
        }
        Ok(0)
    }
}

/// The input of a frame that has not ended. `lz4_flex` would take the end of the file between two
/// blocks for the end of the frame, and so read a truncated file without complaint.
pub(super) struct Unfinished(Input);

impl Read for Unfinished {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.0.read(out)? {
            0 if !out.is_empty() => Err(cut_short()),
            count => Ok(count),
        }
    }
}
