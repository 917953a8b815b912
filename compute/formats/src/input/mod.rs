//! How files become records: the traits, the engine's own readers, and the choice among them.
//!
//! # Splitting a file at record boundaries
//!
//! The planner cuts a large file into *pieces* at byte offsets, without reading it, and a different
//! map reads each piece. A cut nearly always falls within a record. The maps never talk to each
//! other, and yet every record must be read whole, by exactly one of them.
//!
//! So each format has a rule that says which piece *owns* a record, and that two neighbours can
//! both apply from the bytes alone. A reader skips what it does not own at its start, and reads
//! past its end to finish the last record that it does own.
//!
//! | Format | A piece owns | It finds its first record by |
//! | --- | --- | --- |
//! | Lines | Lines that start after its first byte, up to and at its end | Skipping a line |
//! | CSV, TSV | Records that start in it | Scanning the bytes before it |
//! | Fixed length | Records that start in it | Arithmetic |
//! | SequenceFile | Records after each sync marker that starts in it | Searching for the marker |
//! | Parquet | Row groups whose middles lie in it | Reading the footer |
//! | Lines in bzip2 | Lines, as above, of the blocks that start in it | Searching for a block |
//!
//! ## Lines
//!
//! Take `ant\nbee\ncat\n`, in which lines start at 0, 4 and 8, cut into pieces of 4 bytes:
//!
//! | Piece | Skips | Reads |
//! | --- | --- | --- |
//! | 0..4 | Nothing, since it is the first | `ant`, and `bee`, which starts at its end |
//! | 4..8 | `bee` | `cat` |
//! | 8..12 | `cat` | Nothing |
//!
//! The second piece cannot tell whether byte 4 starts a line without looking at byte 3. So it
//! always skips through its first line end, and the piece before it always takes that line. A
//! delimiter of several bytes could itself be cut, so a file with one is not split.
//!
//! ## CSV with quotes
//!
//! In `1,"two\nlines"\n`, the first line end is within quotes and ends nothing. A piece that
//! skipped to it would take `lines"` for a record. Whether an offset is within quotes depends on
//! every byte before it, so the reader scans a window before its piece under each possible state,
//! and widens the window until the surviving guesses agree. `csv/scan.rs` has the details.
//!
//! Every piece also reads the file's first record, for the header or the number of fields. If the
//! user's code reads CSV and the job has not said whether there is a header, the file is not split,
//! since the code of a later piece might drop its first record as one.
//!
//! ## Compressed files
//!
//! A gzip, zstd or xz stream can be decoded only from its start, so one map reads all of it. The
//! planner goes by names alone, and may still cut gzip that is named `log.1`. Every piece therefore
//! looks at the file's first bytes. The first piece then reads the whole file, and the others have
//! no records. Only bzip2 has blocks that can be found and decoded from the middle, and only lines
//! are read from it in that way.
//!
//! ## Files that are being written
//!
//! A job reads a file up to the length that it had when the job was planned. A writer may have
//! flushed half a record by then, so the last line, CSV record or SequenceFile record of an open
//! file is dropped unless it is complete.
//!
//! ## Why the planner does not find the boundaries
//!
//! Exact cuts would make the readers simpler. But the submitting machine would have to read around
//! every cut of every file, and all of a CSV file, before any task could start.

mod binary;
mod bzip2_blocks;
mod csv;
mod detect;
mod errors;
mod format;
mod layout;
mod line_scanner;
mod lines;
#[cfg(feature = "parquet")]
mod parquet;
mod partitions;
mod records;
mod rendering;
mod sequence_records;
mod source;
mod stored;
mod table;

pub use binary::{FixedLength, Raw, WholeFiles};
pub use detect::{BY_NUMBER, Consumer, Detect, are_numbers};
pub use errors::too_long;
#[cfg(test)]
use format::records_of;
pub use format::{InputFormat, open};
pub use layout::{Framing, Layout};
pub use lines::Lines;
pub use records::{NoRecords, Records};
pub use sequence_records::{RawSequence, TextSequence};
pub use source::Source;
pub use stored::ReadCounters;
pub(crate) use stored::StoredFile;
pub use table::{Table, TableSchema};
