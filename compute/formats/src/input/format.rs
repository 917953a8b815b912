//! The trait that every reader of input files implements.

use std::path::Path;

use keelfs_codec::compression::Codec;
use keelfs_job_protocol::error::Result;

use super::records::Records;
use super::source::Source;

/// Finds the records in a piece of a file. A piece is a range of the file's bytes that one task
/// reads.
pub trait InputFormat {
    /// Whether a file may be cut into pieces at any byte. If so, `open` must give each record to
    /// exactly one of the pieces, and may read past its piece's end to finish one.
    fn is_splittable(&self) -> bool;

    /// Whether the file at `path` may be cut into pieces. By default, a file whose name says that
    /// it is compressed is not cut.
    fn splits(&self, path: &Path) -> bool {
        self.is_splittable() && Codec::named(path).is_none()
    }

    /// Whether `open` gets the bytes as they are stored. By default, a file with a name such as
    /// `a.gz` is decompressed first.
    fn wants_stored_bytes(&self) -> bool {
        false
    }

    /// The records of one piece.
    fn open(&self, source: Source) -> Result<Box<dyn Records>>;
}

/// Opens a piece, which is first decompressed if `format` leaves that to the engine.
pub fn open(format: &dyn InputFormat, mut source: Source) -> Result<Box<dyn Records>> {
    if !format.wants_stored_bytes() {
        source.decompress_by_name()?;
    }
    format.open(source)
}

/// The records of `bytes`, when it is cut into pieces of `size`.
#[cfg(test)]
pub(super) fn records_of(
    format: &dyn InputFormat,
    bytes: &[u8],
    size: usize,
) -> Result<Vec<(u64, String)>> {
    let mut found = Vec::new();
    for start in (0..bytes.len()).step_by(size) {
        let mut records = open(format, Source::of(bytes, start..bytes.len().min(start + size)))?;
        while records.advance()? {
            let (key, value) = (records.key().escape_ascii(), records.value().escape_ascii());
            found.push((records.offset(), format!("{key}|{value}")));
        }
    }
    Ok(found)
}
