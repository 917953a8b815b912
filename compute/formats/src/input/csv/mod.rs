//! The records of CSV and TSV, each as it is written, without its line end.
//!
//! A piece owns the records that start in it. Every piece reads the file's first record too, which
//! is the header or at least says how many fields there are.

mod scan;

use std::io::BufRead;

use keelfs_codec::row::{Dialect, QUOTE};
use keelfs_job_protocol::error::{BoxError, Result};
use scan::{CUT_RECORD_BYTES_MAX, FIRST_WINDOW_BYTES, ScanState};

use super::layout::{Locator, OffsetUnit};
use super::lines::BYTE_ORDER_MARK;
use super::{Framing, Layout, Records, Source, too_long};

const USUAL_SEPARATORS: [(u8, &str); 4] = [(b'\t', "\\t"), (b';', ";"), (b',', ","), (b'|', "|")];
const BROKEN_QUOTE: &str = "text follows a closing quote. A quote within quotes must be doubled; if \
    the file has another separator give --separator, and if its quotes mean nothing, --no-quotes";

/// What the job has said about a header, and so how strictly records are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HeaderMode {
    /// The first record names the columns, and all others must have as many fields.
    Present,
    /// There is no header, and all records must have as many fields as the first.
    Absent,
    /// The user has not said, and the job treats all records alike. They may have any number of
    /// fields.
    Ignored,
    /// The user has not said, and the user's own code reads the file. That code gets the whole
    /// file, with its blank lines and whatever is malformed.
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) struct CsvSettings {
    pub(super) dialect: Dialect,
    pub(super) header: HeaderMode,
    /// Whether the separator is only a default. A file that seems to have another is then refused.
    pub(super) doubts_separator: bool,
}

struct CsvReader {
    source: Source,
    settings: CsvSettings,
    layout: Layout,
    /// The offset of the source's next byte.
    next: u64,
    /// Where the piece ends.
    end: u64,
    record: Vec<u8>,
    start: u64,
    fields: usize,
    /// How many fields the file's first record has.
    width: usize,
    /// Whether `record` holds the file's first record, which is yet to be returned.
    is_pending: bool,
}

pub(super) fn open(mut source: Source, settings: CsvSettings) -> Result<Box<dyn Records>> {
    let (piece, dialect) = (source.piece(), settings.dialect);
    let layout = Layout::new(Framing::Lines, Locator::new(&source, OffsetUnit::Text(None)));
    if piece.start > 0 {
        source.look_at_start();
    }
    let (record, next, start, fields, width) = Default::default();
    let (end, is_pending) = (u64::MAX, false);
    let mut reader =
        CsvReader { source, settings, layout, next, end, record, start, fields, width, is_pending };
    if reader.source.peek()?.starts_with(BYTE_ORDER_MARK) {
        reader.pass(BYTE_ORDER_MARK.len())?;
    }
    let first = reader.read_record()?.then(|| reader.record.clone());
    (reader.width, reader.end) = (reader.fields, piece.end);
    reader.check_separator()?;
    reader.is_pending =
        first.is_some() && settings.header != HeaderMode::Present && piece.start == 0;
    reader.layout.framing = match settings.header {
        HeaderMode::Unknown => {
            Framing::UnknownTable { first: first.unwrap_or_default(), offset: reader.start }
        }
        HeaderMode::Present => Framing::Table { dialect, header: first },
        HeaderMode::Absent | HeaderMode::Ignored => Framing::Table { dialect, header: None },
    };
    if piece.start > 0 {
        reader.go_to(piece.start)?;
    }
    Ok(Box::new(reader))
}

impl CsvReader {
    fn refuse(&self, reason: impl std::fmt::Display) -> BoxError {
        self.layout.locator.refuse(self.start, reason)
    }

    fn pass(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            self.source.fill_buf()?;
            self.source.consume(1);
            self.next += 1;
        }
        Ok(())
    }

    /// Refuses a file whose first record shows that it is not CSV with this separator.
    fn check_separator(&self) -> Result<()> {
        if self.settings.header != HeaderMode::Unknown
            && matches!(self.record[..], [b's', b'e', b'p', b'=', _])
        {
            return Err(self.refuse("this line is only a hint for Excel; remove it"));
        }
        if self.settings.header != HeaderMode::Unknown && self.record.starts_with(b"{\"") {
            return Err(self
                .refuse("this is JSON, and no table; `job run --output-format csv` converts it"));
        }
        let is_doubtful =
            self.settings.doubts_separator && self.settings.header != HeaderMode::Unknown;
        let unquoted = self.record.split(|byte| *byte == QUOTE).step_by(2).flatten();
        let is_likelier = |(other, _): &&(u8, &str)| {
            let count = unquoted.clone().filter(|byte| *byte == other).count();
            match (self.settings.dialect.separator, other) {
                _ if count == 0 => false,
                (b',', b'\t') => true,
                // Where the comma is the decimal mark, as in `9,5;2,5`, each field can hold one.
                (b',', b';') => count + 2 >= self.width,
                _ => self.width == 1,
            }
        };
        match USUAL_SEPARATORS.iter().filter(|_| is_doubtful).find(is_likelier) {
            Some((_, name)) => Err(self.refuse(format_args!(
                "the separator seems to be '{name}'; give --separator, or --right-separator for the right \
                 side of a join"
            ))),
            None => Ok(()),
        }
    }

    /// Moves from the end of the first record to the first one that starts at or after `offset`.
    fn go_to(&mut self, offset: u64) -> Result<()> {
        let (dialect, file) = (self.settings.dialect, self.source.file.uncounted());
        let mut state = ScanState::RecordStart;
        if offset > self.next {
            let most =
                if self.source.is_sample { FIRST_WINDOW_BYTES } else { CUT_RECORD_BYTES_MAX };
            let read = |range| file.read_at(range);
            state =
                scan::state_after(self.next..offset, dialect, (FIRST_WINDOW_BYTES, most), read)?
                    .map_err(|at| self.layout.locator.refuse(at, BROKEN_QUOTE))?;
            self.next = offset;
        }
        self.source.seek(self.next);
        // The record that the cut falls in is checked by the piece that owns it.
        while state != ScanState::RecordStart && self.next < self.end {
            let scanned = state.scan(self.source.fill_buf()?, dialect);
            self.source.consume(scanned.bytes);
            self.next += scanned.bytes as u64;
        }
        Ok(())
    }

    /// Reads the next record that starts in the piece and is not a blank line.
    fn read_record(&mut self) -> Result<bool> {
        while self.next < self.end {
            let has_ended = self.read_line()?;
            // The writer of an open file may have flushed half a record.
            if !has_ended && (self.record.is_empty() || self.source.file.being_written) {
                break;
            }
            let is_blank = self.record.is_empty()
                || (self.width != 1 && self.fields == 1 && self.record.trim_ascii().is_empty());
            if !is_blank || self.settings.header == HeaderMode::Unknown {
                return Ok(true);
            }
        }
        self.record.clear();
        Ok(false)
    }

    /// Reads up to a line end outside quotes, and returns whether there was one.
    fn read_line(&mut self) -> Result<bool> {
        let (mut state, is_strict) =
            (ScanState::RecordStart, self.settings.header != HeaderMode::Unknown);
        let most = self.source.record_bytes_max();
        self.record.clear();
        (self.start, self.fields) = (self.next, 1);
        loop {
            let bytes = self.source.fill_buf()?;
            let scanned = state.scan(bytes, self.settings.dialect);
            self.record.extend_from_slice(&bytes[..scanned.bytes]);
            self.source.consume(scanned.bytes);
            self.next += scanned.bytes as u64;
            self.fields += scanned.separators;
            let is_at_end = scanned.bytes == 0;
            match state {
                ScanState::Broken if is_strict => return Err(self.refuse(BROKEN_QUOTE)),
                ScanState::Quoted if is_at_end && is_strict && !self.source.file.being_written => {
                    return Err(self.refuse("a quote is never closed"));
                }
                // A quote that is never closed has taken in the file's last line end.
                ScanState::Quoted if is_at_end && !is_strict && self.record.ends_with(b"\n") => {
                    break;
                }
                _ if is_at_end => return Ok(false),
                _ if self.record.len() > most => {
                    let reason = too_long("a record", most);
                    return Err(self.refuse(format_args!("{reason}; is a quote not closed?")));
                }
                _ if self.next > self.end && self.record.len() as u64 > CUT_RECORD_BYTES_MAX => {
                    return Err(self.refuse(format_args!(
                        "a split ends within a record of over {} MiB. If no quote is left open there, \
                         set mapreduce.input.fileinputformat.split.minsize to the file's length",
                        CUT_RECORD_BYTES_MAX >> 20
                    )));
                }
                ScanState::RecordStart => break,
                _ => {}
            }
        }
        if self.record.pop() == Some(b'\r') && self.source.fill_buf()?.starts_with(b"\n") {
            self.pass(1)?;
        }
        Ok(true)
    }

    fn check_record(&self) -> Result<()> {
        let (fields, width) = (self.fields, self.width);
        let first = match (self.settings.header, &self.layout.framing) {
            (_, Framing::Table { header: Some(header), .. })
                if width > 1 && is_same_but_for_quotes(&self.record, header) =>
            {
                return Err(
                    self.refuse("the header is repeated; were several files joined into one?")
                );
            }
            (HeaderMode::Present, _) => "the header",
            (HeaderMode::Absent, _) => "the first record",
            // Most TSV has no quoting. A stray quote would then silently join all lines up to the
            // next quote.
            (HeaderMode::Ignored, _)
                if self.settings.dialect.separator == b'\t'
                    && memchr::memchr2(b'\n', b'\r', &self.record).is_some() =>
            {
                return Err(self.refuse(
                    "a quoted field spans lines. If that is meant, give --header or --no-header; if the \
                     quotes mean nothing, --no-quotes",
                ));
            }
            (HeaderMode::Ignored | HeaderMode::Unknown, _) => return Ok(()),
        };
        match fields == width {
            true => Ok(()),
            false => Err(self
                .refuse(format_args!("the record has {fields} fields, and {first} has {width}"))),
        }
    }
}

fn is_same_but_for_quotes(record: &[u8], header: &[u8]) -> bool {
    let record = record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record);
    let is_text = |byte: &&u8| **byte != QUOTE;
    record.iter().filter(is_text).eq(header.iter().filter(is_text))
}

impl Records for CsvReader {
    fn advance(&mut self) -> Result<bool> {
        let has_record = std::mem::take(&mut self.is_pending) || self.read_record()?;
        Ok(has_record && self.check_record().map(|()| true)?)
    }

    fn key(&self) -> &[u8] {
        &[]
    }

    fn value(&self) -> &[u8] {
        &self.record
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
    use keelfs_codec::file_format::Format;
    use keelfs_job_protocol::read_options::ReadOptions;

    use crate::input::{Consumer, Detect, records_of};

    fn read(header: Option<bool>, text: &str, size: usize) -> Result<Vec<String>, String> {
        let options = ReadOptions { format: Some(Format::Csv), header, ..ReadOptions::default() };
        let format = Detect::new(options, Consumer::Command).unwrap();
        let records =
            records_of(&format, text.as_bytes(), size).map_err(|error| error.to_string())?;
        Ok(records.iter().map(|(_, record)| record[1..].replace("\\\"", "'")).collect())
    }

    #[test]
    fn each_record_belongs_to_one_piece_wherever_the_cuts_fall() {
        let text = "\u{feff}\"a\nb\",c\r\n\r\n1,\"x\r\n2,y\"\r\n  \n\"\",5\"\r3,";
        let all = [r"'a\nb',c", r"1,'x\r\n2,y'", "'',5'", "3,"];
        for size in 1..=text.len() {
            assert_eq!(read(Some(true), text, size).unwrap(), all[1..], "{size}");
            assert_eq!(read(Some(false), text, size).unwrap(), all, "{size}");
            let verbatim = [all[0], "", all[1], "  ", all[2], all[3]];
            assert_eq!(read(None, text, size).unwrap(), verbatim, "{size}");
        }
    }

    #[test]
    fn what_is_malformed_is_named_with_its_line_at_any_size() {
        for (text, message) in [
            ("a,b\n1,\"x\ny\"\n1,2,3\n", "line 4: the record has 3 fields, and the header has 2"),
            ("a,b\n1,2\n\"x\"y,2\n3,4\n", "line 3: text follows a closing quote"),
            ("a,b\n1,\"x\n2,y\n", "line 2: a quote is never closed"),
            ("sep=,\na,b\n", "line 1: this line is only a hint for Excel"),
            ("1;9,5\n2;100,25\n", "line 1: the separator seems to be ';'"),
            ("a;b\n1;2\n", "line 1: the separator seems to be ';'"),
            ("a,b\n1,2\n\"a\",b\n", "line 3: the header is repeated"),
        ] {
            for size in 1..=text.len() {
                let error = read(Some(true), text, size).unwrap_err();
                assert!(error.contains(message), "{error}");
            }
            assert_eq!(
                read(None, text, 4).unwrap().join("\\n") + "\\n",
                text.replace('\n', "\\n").replace('"', "'")
            );
        }
    }
}
