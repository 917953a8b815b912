//! What the engine knows of a file's records besides their bytes: which may go to one process
//! together, and how to tell a user where one is.

use std::ops::Range;
use std::time::{Duration, Instant};

use arrow_schema::DataType;
use keelfs_codec::row::Dialect;
use keelfs_job_protocol::error::{BoxError, Fatal, Result};

use super::{Lines, Source, StoredFile};

/// Lines are counted from the start of the file, for no longer than this.
const COUNTING_TIME_MAX: Duration = Duration::from_secs(30);
const COUNTED_LINE_BYTES_MAX: usize = 32 << 20;

/// What the engine's own formats know of the file that they read. It has no public parts.
#[derive(Clone)]
pub struct Layout {
    #[doc(hidden)]
    pub framing: Framing,
    #[doc(hidden)]
    pub locator: Locator,
    /// Of a table's columns, if the file states them.
    pub(crate) types: Option<Vec<DataType>>,
}

/// A command's process reads the records of several files only if their framings are equal.
#[derive(Clone, Debug, PartialEq)]
pub enum Framing {
    Lines,
    Json,
    Table {
        dialect: Dialect,
        header: Option<Vec<u8>>,
    },
    /// A table that may or may not have a header, and so shares no process. Its first record and that
    /// record's offset are here for the trials that give a command only some records.
    UnknownTable {
        first: Vec<u8>,
        offset: u64,
    },
    /// The one record stands for the file, whose bytes are streamed to a process of its own.
    WholeFile,
}

/// What the offset of a record counts.
#[derive(Clone)]
pub(super) enum Unit {
    /// Bytes of text, whose records end at this delimiter, or else at line ends.
    Text(Option<Vec<u8>>),
    Rows,
    Bytes,
    File,
}

/// Turns a record's offset into words.
#[derive(Clone)]
pub struct Locator {
    pub file: StoredFile,
    pub(super) unit: Unit,
    pub is_compressed: bool,
    /// In stored bytes. In a later piece of a bzip2 file, offsets go on from its start in decompressed ones.
    pub(super) piece: Range<u64>,
}

impl Layout {
    pub(super) fn new(framing: Framing, locator: Locator) -> Layout {
        Layout { framing, locator, types: None }
    }
}

impl Locator {
    /// Such as `"/in/c.csv" line 7`. It reads the file up to there again.
    pub fn describe(&self, offset: u64) -> String {
        let path = &self.file.path;
        match &self.unit {
            Unit::File => format!("{path:?}"),
            Unit::Rows => format!("{path:?} row {}", offset + 1),
            Unit::Text(delimiter) => match (self.count(delimiter, offset), delimiter) {
                (Ok(number), None) => format!("{path:?} line {number}"),
                (Ok(number), Some(_)) => format!("{path:?} record {number}"),
                // The offset still leads to the record.
                (Err(_), _) => format!("{path:?} at byte {offset}"),
            },
            Unit::Bytes => format!("{path:?} at byte {offset}"),
        }
    }

    /// The error for a record that no attempt could read.
    pub fn refuse(&self, offset: u64, reason: impl std::fmt::Display) -> BoxError {
        Fatal::new(format!("{}: {reason}", self.describe(offset))).into()
    }

    /// The number of the line that holds the byte at `offset`.
    fn count(&self, delimiter: &Option<Vec<u8>>, offset: u64) -> Result<u64> {
        let pieces = match self.is_compressed && self.piece.start > 0 {
            true => vec![(0..self.piece.start, u64::MAX), (self.piece.clone(), offset)],
            false => vec![(0..self.file.length, offset)],
        };
        let (started, mut lines) = (Instant::now(), 0u64);
        let format = Lines::new().delimiter(delimiter.clone().unwrap_or_default());
        for (piece, last) in pieces {
            let mut file = self.file.uncounted();
            file.being_written = false;
            let mut source = Source::new(file, piece, COUNTED_LINE_BYTES_MAX);
            source.decompress(true)?;
            let mut records = format.read_at(source, Unit::Bytes)?;
            while records.advance()? && records.offset() <= last {
                lines += 1;
                if lines.is_multiple_of(4096) && started.elapsed() > COUNTING_TIME_MAX {
                    return Err("it takes too long".into());
                }
            }
        }
        Ok(lines.max(1))
    }
}

#[cfg(test)]
mod tests {
    use keelfs_codec::compression::{Codec, Encoder};

    use super::*;
    use crate::input::open;

    #[test]
    fn a_line_has_the_same_number_in_any_piece_of_any_codec() {
        let parts = ["\u{feff}1\r\n2", "\n3\r4\n", "5\n6"];
        for codec in [None, Some(Codec::Gzip), Some(Codec::Bzip2)] {
            let pack = |part: &str| {
                let mut encoder = Encoder::new(codec, Vec::new()).unwrap();
                encoder.write_all(part.as_bytes()).unwrap();
                encoder.finish().unwrap()
            };
            let (bytes, mut seen) = (parts.map(pack).concat(), 0);
            for start in (0..bytes.len()).step_by(5) {
                let piece = start..bytes.len().min(start + 5);
                let mut records = open(&Lines::new(), Source::of(&bytes, piece)).unwrap();
                while records.advance().unwrap() {
                    let place = records.layout().unwrap().locator.describe(records.offset());
                    assert_eq!(place, format!("\"/file\" line {}", records.value().escape_ascii()));
                    seen += 1;
                }
            }
            assert_eq!(seen, 6, "{codec:?}");
        }
    }
}
