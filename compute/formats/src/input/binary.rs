//! Records that are not lines: those of a fixed length, and whole files.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;

use super::layout::{Locator, OffsetUnit};
use super::{Framing, InputFormat, Layout, Records, Source, too_long};
use crate::output::OutputFormat;

/// Reads records of a fixed length, each a key and then a value. A file that ends in the middle of
/// a record is an error.
#[derive(Clone, Copy, Debug)]
pub struct FixedLength {
    key_bytes: usize,
    value_bytes: usize,
}

impl FixedLength {
    /// Records of `key_bytes + value_bytes` bytes.
    pub fn new(key_bytes: usize, value_bytes: usize) -> FixedLength {
        FixedLength { key_bytes, value_bytes }
    }
}

impl InputFormat for FixedLength {
    fn is_splittable(&self) -> bool {
        true
    }

    fn open(&self, mut source: Source) -> Result<Box<dyn Records>> {
        let length = self.key_bytes.saturating_add(self.value_bytes);
        if length == 0 {
            fatal!("records cannot have a length of 0");
        } else if length > source.record_bytes_max() {
            return Err(too_long("a record", source.record_bytes_max()));
        }
        let start = source.piece().start;
        let next = start.next_multiple_of(length as u64);
        if next < source.piece().end {
            io::copy(&mut source.by_ref().take(next - start), &mut io::sink())?;
        }
        Ok(Box::new(FixedReader {
            source,
            next,
            record: vec![0; length],
            key_bytes: self.key_bytes,
        }))
    }
}

struct FixedReader {
    source: Source,
    next: u64,
    record: Vec<u8>,
    key_bytes: usize,
}

impl Records for FixedReader {
    fn advance(&mut self) -> Result<bool> {
        let (length, mut filled) = (self.record.len(), 0);
        while self.next < self.source.piece().end && filled < length {
            match self.source.read(&mut self.record[filled..])? {
                0 if filled == 0 => break,
                0 => {
                    fatal!("{:?} ends {filled} bytes into a record of {length}", self.source.path())
                }
                count => filled += count,
            }
        }
        self.next += filled as u64;
        Ok(filled > 0)
    }

    fn key(&self) -> &[u8] {
        &self.record[..self.key_bytes]
    }

    fn value(&self) -> &[u8] {
        &self.record[self.key_bytes..]
    }

    fn offset(&self) -> u64 {
        self.next - self.record.len() as u64
    }
}

/// Each file is one record, even an empty one: the key is its path, and the value its contents.
#[derive(Clone, Copy, Debug)]
pub struct WholeFiles;

impl InputFormat for WholeFiles {
    fn is_splittable(&self) -> bool {
        false
    }

    fn open(&self, source: Source) -> Result<Box<dyn Records>> {
        whole_file(source, false)
    }
}

/// Opens a file as one record. If the file `is_streamed` to a command, the value is left empty, and
/// the command gets the bytes without their being held in memory.
pub(super) fn whole_file(source: Source, is_streamed: bool) -> Result<Box<dyn Records>> {
    if source.file.being_written {
        fatal!("{:?} is still being written, so it cannot be read as a whole", source.path());
    }
    let framing = if is_streamed { Framing::WholeFile } else { Framing::Lines };
    let layout = Layout::new(framing, Locator::new(&source, OffsetUnit::File));
    Ok(Box::new(WholeReader { source, layout, contents: None }))
}

struct WholeReader {
    source: Source,
    layout: Layout,
    contents: Option<Vec<u8>>,
}

impl Records for WholeReader {
    fn advance(&mut self) -> Result<bool> {
        if self.contents.is_some() {
            return Ok(false);
        }
        let (most, contents) = (self.source.record_bytes_max(), self.contents.insert(Vec::new()));
        if self.layout.framing != Framing::WholeFile
            && self.source.by_ref().take(most as u64 + 1).read_to_end(contents)? > most
        {
            return Err(self.layout.locator.refuse(0, too_long("the file", most)));
        }
        Ok(true)
    }

    fn key(&self) -> &[u8] {
        self.source.path().as_os_str().as_bytes()
    }

    fn value(&self) -> &[u8] {
        self.contents.as_deref().unwrap_or_default()
    }

    fn layout(&self) -> Option<&Layout> {
        Some(&self.layout)
    }
}

/// Writes each key and then its value, with nothing between or after them.
#[derive(Clone, Copy, Debug)]
pub struct Raw;

impl OutputFormat for Raw {
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(key);
        out.extend_from_slice(value);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::records_of;
    use super::*;

    #[test]
    fn fixed_records_belong_to_one_piece_and_a_partial_one_is_an_error() {
        let expected =
            [(0, "a|bcd"), (4, "e|f\\ng"), (8, "h|ijk")].map(|(at, r)| (at, r.to_owned()));
        for size in 1..=12 {
            let format = FixedLength::new(1, 3);
            assert_eq!(records_of(&format, b"abcdef\nghijk", size).unwrap(), expected);
            let error = records_of(&format, b"abcdef\nghij", size).unwrap_err();
            assert!(error.to_string().contains("3 bytes into a record of 4"), "{error}");
        }
    }

    #[test]
    fn a_whole_file_is_one_record_up_to_the_limit() {
        assert_eq!(records_of(&WholeFiles, b"a\nb", 3).unwrap(), [(0, "/file|a\\nb".into())]);
        assert!(records_of(&WholeFiles, &[0; 101], 101).is_err());
    }
}
