//! Reading the parts of a binary container, so that a damaged length takes no memory.

use std::fmt::Display;
use std::io::{self, Read};

/// The largest record, line, or block before or after its compression. A few are held at once.
pub const PIECE_BYTES_MAX: u64 = 256 << 20;

/// The error for bytes that break their format.
pub fn damaged(how: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("Cannot be decoded: {how}"))
}

pub fn too_large() -> io::Error {
    damaged(format_args!("a record or block has over {} MiB", PIECE_BYTES_MAX >> 20))
}

/// Reads exactly `length` bytes. Memory is taken as the bytes arrive, so a damaged length costs
/// none.
pub fn take(input: &mut impl Read, length: i64) -> io::Result<Vec<u8>> {
    let length = u64::try_from(length).map_err(|_| damaged("a length is negative"))?;
    let bytes = all(input.take(length))?;
    if bytes.len() as u64 == length { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// Reads to the end, and fails beyond [`PIECE_BYTES_MAX`].
pub fn all(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(PIECE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > PIECE_BYTES_MAX { Err(too_large()) } else { Ok(bytes) }
}

pub fn array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// Reads a sync marker. SequenceFiles and Avro files both repeat 16 random bytes of their header
/// between their blocks.
pub fn require_marker(input: &mut impl Read, marker: [u8; 16]) -> io::Result<()> {
    if array(input)? == marker { Ok(()) } else { Err(damaged("a sync marker is wrong")) }
}

pub fn cut_short() -> io::Error {
    damaged("it is cut short")
}

pub fn unknown_codec(codec: &str) -> io::Error {
    damaged(format_args!("the codec {codec} is not supported"))
}
