//! Lines of text, by Hadoop's rules.
//!
//! A piece owns the lines that start after its first byte and no later than its end; the first
//! piece also owns the first line. So each piece skips to its first line end, and reads past its
//! own end.

use std::path::Path;

use keelfs_codec::compression::Codec;
use keelfs_codec::file_format::Format;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::read_options::ReadOptions;

use super::errors::{require_text, too_long};
use super::layout::{Locator, OffsetUnit};
use super::line_scanner::{LineEnd, LineScanner};
use super::{Framing, InputFormat, Layout, NoRecords, Records, Source};

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Each line is a record. Lines end at LF, CR or CRLF, the last needs no end, and a UTF-8
/// byte-order mark is dropped. The bytes need not be UTF-8, but a file that is plainly no text,
/// such as Parquet or UTF-16, is refused. A compressed file is decompressed, whatever its name.
#[derive(Clone, Debug)]
pub struct Lines {
    key: Key,
    delimiter: Option<Vec<u8>>,
    whole_files: bool,
    /// The user has said that the files are lines, so one that merely looks binary is read too.
    is_explicit: bool,
}

#[derive(Clone, Debug)]
enum Key {
    Empty,
    Line,
    Before(Vec<u8>),
}

impl Default for Lines {
    fn default() -> Lines {
        Lines { key: Key::Empty, delimiter: None, whole_files: false, is_explicit: false }
    }
}

impl Lines {
    /// Lines whose key is empty, and whose value is the line.
    pub fn new() -> Lines {
        Lines::default()
    }

    /// Lines whose key is the line, and whose value is empty.
    pub fn as_keys() -> Lines {
        Lines { key: Key::Line, ..Lines::new() }
    }

    /// Lines whose key is what comes before the first `separator`, and whose value is what follows
    /// it. A line without the separator is all key.
    pub fn key_value(separator: impl Into<Vec<u8>>) -> Lines {
        Lines { key: Key::Before(separator.into()), ..Lines::new() }
    }

    /// Ends records at `delimiter`, and no longer at line ends. An empty delimiter is ignored. If
    /// the delimiter has several bytes, files are not split, since a piece could start in the
    /// middle of a delimiter. The default is the job's `record_delimiter`.
    #[must_use]
    pub fn delimiter(self, delimiter: impl Into<Vec<u8>>) -> Lines {
        Lines { delimiter: Some(delimiter.into()).filter(|bytes| !bytes.is_empty()), ..self }
    }

    /// Gives all the lines of a file to one task.
    #[must_use]
    pub fn unsplit(self) -> Lines {
        Lines { whole_files: true, ..self }
    }

    /// Reads even a file that looks binary.
    #[doc(hidden)]
    pub fn of_any_bytes(self) -> Lines {
        Lines { is_explicit: true, ..self }
    }

    /// Applies the job's delimiter and format.
    #[doc(hidden)]
    pub fn with(self, options: &ReadOptions) -> Lines {
        let is_explicit = options.format == Some(Format::Lines) || options.delimiter.is_some();
        Lines { delimiter: self.delimiter.or(options.delimiter.clone()), is_explicit, ..self }
    }

    /// Opens the lines of a source that has been decompressed already.
    pub(super) fn read(&self, source: Source) -> Result<Box<dyn Records>> {
        let unit = OffsetUnit::Text(self.delimiter.clone());
        let layout = Layout::new(Framing::Lines, Locator::new(&source, unit));
        let scanner = LineScanner::new(source, self.delimiter.clone());
        let key = self.key.clone();
        let mut reader = LineReader { scanner, layout, key, start: 0, key_end: 0, value_start: 0 };
        if reader.scanner.next > 0 {
            reader.read_line(false)?;
        }
        Ok(Box::new(reader))
    }
}

impl InputFormat for Lines {
    fn is_splittable(&self) -> bool {
        !self.whole_files && self.delimiter.as_ref().is_none_or(|delimiter| delimiter.len() == 1)
    }

    fn splits(&self, path: &Path) -> bool {
        self.is_splittable() && matches!(Codec::named(path), None | Some(Codec::Bzip2))
    }

    fn wants_stored_bytes(&self) -> bool {
        true
    }

    fn open(&self, mut source: Source) -> Result<Box<dyn Records>> {
        let delimiter = self.delimiter.clone().or(source.delimiter.clone());
        let format = Lines { delimiter, ..self.clone() };
        let has_records = format.is_splittable() || source.claim_whole_file();
        match source.decompress(format.is_splittable())? {
            Some(content) if has_records => require_text(source.path(), content, self.is_explicit)?,
            _ => return Ok(Box::new(NoRecords)),
        }
        format.read(source)
    }
}

struct LineReader {
    scanner: LineScanner,
    layout: Layout,
    key: Key,
    /// The offset of the current line.
    start: u64,
    key_end: usize,
    value_start: usize,
}

impl LineReader {
    /// Moves past the next line end, and returns whether there was one.
    #[inline]
    fn read_line(&mut self, keep: bool) -> Result<bool> {
        match self.scanner.read_line(keep)? {
            LineEnd::Found => Ok(true),
            LineEnd::Missing => Ok(false),
            LineEnd::TooLong => {
                let reason = too_long("a line", self.scanner.source.record_bytes_max());
                Err(self.layout.locator.refuse(self.scanner.next, reason))
            }
        }
    }
}

impl Records for LineReader {
    fn advance(&mut self) -> Result<bool> {
        if self.scanner.next > self.scanner.source.piece().end {
            return Ok(false);
        }
        self.start = self.scanner.next;
        let ended = self.read_line(true)?;
        if self.start == 0 && self.scanner.line.starts_with(BYTE_ORDER_MARK) {
            self.scanner.line.drain(..BYTE_ORDER_MARK.len());
        }
        let length = self.scanner.line.len();
        (self.key_end, self.value_start) = match &self.key {
            Key::Empty => (0, 0),
            Key::Line => (length, length),
            Key::Before(separator) => memchr::memmem::find(&self.scanner.line, separator)
                .map_or((length, length), |at| (at, at + separator.len())),
        };
        // The writer of an open file may have flushed half a line.
        Ok(ended || (length > 0 && !self.scanner.source.file.being_written))
    }

    fn key(&self) -> &[u8] {
        &self.scanner.line[..self.key_end]
    }

    fn value(&self) -> &[u8] {
        &self.scanner.line[self.value_start..]
    }

    fn offset(&self) -> u64 {
        self.start
    }

    fn layout(&self) -> Option<&Layout> {
        Some(&self.layout)
    }
}

#[cfg(test)]
mod tests {
    use super::super::records_of;
    use super::*;

    fn assert_at_every_size(format: &Lines, text: &str, expected: &[(u64, &str)]) {
        let sizes = if format.is_splittable() { 1 } else { text.len() }..=text.len();
        for size in sizes {
            let found = records_of(format, text.as_bytes(), size).unwrap();
            let found: Vec<_> = found.iter().map(|(at, record)| (*at, record.as_str())).collect();
            assert_eq!(found, expected, "{text:?} in pieces of {size}");
        }
    }

    #[test]
    fn each_line_belongs_to_one_piece_wherever_the_cuts_fall() {
        let text = "\u{feff}a\r\n\r\n\nlong line\rb\n\r\rend";
        let lines = [(0, "|a"), (6, "|"), (8, "|"), (9, "|long line"), (19, "|b"), (21, "|")];
        assert_at_every_size(
            &Lines::new(),
            text,
            &[&lines[..], &[(22, "|"), (23, "|end")]].concat(),
        );
        assert_at_every_size(&Lines::as_keys(), "a\r\nb\r\n", &[(0, "a|"), (3, "b|")]);
        assert_at_every_size(&Lines::new(), "\u{feff}", &[]);
    }

    #[test]
    fn separators_and_delimiters_cut_where_they_say() {
        assert_at_every_size(&Lines::key_value("::"), "a::b::c\nd\n", &[(0, "a|b::c"), (8, "d|")]);
        assert_at_every_size(
            &Lines::new().delimiter(";"),
            "a\n;;b",
            &[(0, "|a\\n"), (3, "|"), (4, "|b")],
        );
        assert_at_every_size(
            &Lines::new().delimiter("\n\n"),
            "a\nb\n\nc",
            &[(0, "|a\\nb"), (5, "|c")],
        );
    }

    #[test]
    fn a_line_past_the_limit_is_an_error() {
        let error = records_of(&Lines::new(), &[b'x'; 101], 50).unwrap_err();
        assert!(error.to_string().contains("limit of 100 bytes"), "{error}");
    }
}
