//! How files become records: the traits, the engine's own readers, and the choice among them.

mod binary;
mod bzip2_blocks;
mod csv;
mod detect;
mod layout;
mod lines;
#[cfg(feature = "parquet")]
mod parquet;
mod partitions;
mod sequence_records;
mod source;
mod stored;
mod table;

use std::path::Path;

pub use binary::{FixedLength, Raw, WholeFiles};
pub use detect::{BY_NUMBER, Consumer, Detect, are_numbers};
use keelfs_codec::compression::Codec;
use keelfs_job_protocol::error::Result;
pub use layout::{Framing, Layout};
pub use lines::{Lines, too_long};
pub use sequence_records::{RawSequence, TextSequence};
pub use source::Source;
pub(crate) use stored::StoredFile;
pub use stored::Tally;
pub use table::{Heading, Table};

/// A cursor over records. It starts before the first.
pub trait Records {
    /// Moves to the next record, and returns whether there is one.
    fn advance(&mut self) -> Result<bool>;
    /// The current record's key.
    fn key(&self) -> &[u8];
    /// The current record's value.
    fn value(&self) -> &[u8];
    /// Where the current record starts in its file, if it is from one.
    fn offset(&self) -> u64 {
        0
    }
    /// What the engine's own formats know of their file. Records that wrap others may pass it on.
    fn layout(&self) -> Option<&Layout> {
        None
    }
}

/// Finds the records in a piece of a file.
pub trait InputFormat {
    /// Whether a file may be cut into pieces at any byte. If so, `open` must give each record to
    /// exactly one of the pieces, and may read past its piece's end to finish one.
    fn is_splittable(&self) -> bool;

    /// Whether the file of this name is to be cut. By default a compressed one is not.
    fn splits(&self, path: &Path) -> bool {
        self.is_splittable() && Codec::named(path).is_none()
    }

    /// Whether `open` gets the bytes as they are stored, even those of a file named `a.gz`.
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

/// The records of a piece that has none, because the file's first piece reads all of the file.
pub struct NoRecords;

impl Records for NoRecords {
    fn advance(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn key(&self) -> &[u8] {
        &[]
    }

    fn value(&self) -> &[u8] {
        &[]
    }
}

/// The records of `bytes`, when it is cut into pieces of `size`.
#[cfg(test)]
fn records_of(format: &dyn InputFormat, bytes: &[u8], size: usize) -> Result<Vec<(u64, String)>> {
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
