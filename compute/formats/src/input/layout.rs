//! What the engine knows of a file's records besides their bytes: whether they may go to the same
//! command as another file's, and how to tell a user where one of them is.

use std::ops::Range;
use std::time::{Duration, Instant};

use arrow_schema::DataType;
use keelfs_codec::row::Dialect;
use keelfs_job_protocol::error::{BoxError, Fatal, Result};

use super::line_scanner::{LineEnd, LineScanner};
use super::source::Source;
use super::stored::StoredFile;

/// To name a line, the lines are counted from the start of the file. After this long, the error
/// gives a byte offset instead.
const COUNTING_TIME_MAX: Duration = Duration::from_secs(30);
const COUNTED_LINE_BYTES_MAX: usize = 32 << 20;

/// What a built-in input format knows of the file that it reads, such as a table's header. A
/// program can only pass a layout on, and cannot look into it.
#[derive(Clone)]
pub struct Layout {
    #[doc(hidden)]
    pub framing: Framing,
    #[doc(hidden)]
    pub locator: Locator,
    /// The types of a table's columns, if the file states them.
    pub(crate) types: Option<Vec<DataType>>,
}

/// The form of a file's records. One process of a command reads the records of several files only
/// if their framings are equal.
#[derive(Clone, Debug, PartialEq)]
pub enum Framing {
    Lines,
    Json,
    Table {
        dialect: Dialect,
        header: Option<Vec<u8>>,
    },
    /// A table that may or may not have a header, and so gets a process of its own. Its first
    /// record and that record's offset are here for the trials that give a command only some
    /// records.
    UnknownTable {
        first: Vec<u8>,
        offset: u64,
    },
    /// The one record stands for the file, whose bytes are streamed to a process of its own.
    WholeFile,
}

/// What the offset of a record counts.
#[derive(Clone)]
pub(super) enum OffsetUnit {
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
    pub(super) unit: OffsetUnit,
    pub is_compressed: bool,
    /// The piece, in stored bytes. In a later piece of a bzip2 file, a record's offset is the
    /// piece's start plus the decompressed bytes before the record.
    pub(super) piece: Range<u64>,
}

impl Layout {
    pub(super) fn new(framing: Framing, locator: Locator) -> Layout {
        Layout { framing, locator, types: None }
    }
}

impl Locator {
    pub(super) fn new(source: &Source, unit: OffsetUnit) -> Locator {
        let (file, piece) = (source.file.clone(), source.planned.clone());
        Locator { file, unit, is_compressed: source.is_compressed(), piece }
    }

    /// Names the record at `offset`, as in `"/in/c.csv" line 7`. Counting lines reads the file up
    /// to there again.
    pub fn describe(&self, offset: u64) -> String {
        let path = &self.file.path;
        match &self.unit {
            OffsetUnit::File => format!("{path:?}"),
            OffsetUnit::Rows => format!("{path:?} row {}", offset + 1),
            OffsetUnit::Text(delimiter) => match (self.count(delimiter, offset), delimiter) {
                (Ok(number), None) => format!("{path:?} line {number}"),
                (Ok(number), Some(_)) => format!("{path:?} record {number}"),
                // The lines could not be counted, but the offset still leads to the record.
                (Err(_), _) => format!("{path:?} at byte {offset}"),
            },
            OffsetUnit::Bytes => format!("{path:?} at byte {offset}"),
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
        for (piece, last) in pieces {
            let mut file = self.file.uncounted();
            file.being_written = false;
            let mut source = Source::new(file, piece, COUNTED_LINE_BYTES_MAX);
            source.decompress(true)?;
            let mut scanner = LineScanner::new(source, delimiter.clone());
            // A later piece starts within a line that the piece before it has counted.
            if scanner.next > 0 && matches!(scanner.read_line(false)?, LineEnd::TooLong) {
                return Err("a line is too long".into());
            }
            while scanner.next <= scanner.source.piece().end.min(last) {
                match scanner.read_line(true)? {
                    LineEnd::TooLong => return Err("a line is too long".into()),
                    LineEnd::Missing if scanner.line.is_empty() => break,
                    LineEnd::Found | LineEnd::Missing => {}
                }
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
    use crate::input::Lines;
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
