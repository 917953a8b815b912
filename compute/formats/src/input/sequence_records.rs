//! The records of a piece of a SequenceFile, which owns those after each sync marker that starts in
//! it.

use std::io::{self, BufRead};

use keelfs_codec::sequence::{Reader, Writable};
use keelfs_codec::signature::Content;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;

use super::errors::mismatch;
use super::layout::{Locator, OffsetUnit};
use super::rendering::Rendering;
use super::source::undecodable;
use super::stored::Stream;
use super::{Framing, InputFormat, Layout, NoRecords, Records, Source, StoredFile};

/// A SequenceFile's keys and values as their `Writable`s serialized them, for classes that the
/// engine cannot turn into text. Any compression is undone.
#[derive(Clone, Copy, Debug)]
pub struct RawSequence;

/// A SequenceFile's keys and values as Hadoop prints them, for a Streaming job that has named this
/// class.
pub struct TextSequence(pub String);

/// The form in which a SequenceFile's record is passed on.
pub(super) enum RecordForm {
    Raw,
    /// The key and the value, each as Hadoop prints it.
    Hadoop,
    /// The same, but a `NullWritable` is empty.
    Pair,
    /// One line: the key, a tab and the value, without a `NullWritable`.
    Line,
    /// A row with the columns at these indexes, where 0 is `key` and 1 is `value`.
    Row(Rendering, Vec<usize>),
}

pub(super) const COLUMNS: [&str; 2] = ["key", "value"];

impl InputFormat for RawSequence {
    fn is_splittable(&self) -> bool {
        true
    }

    fn open(&self, source: Source) -> Result<Box<dyn Records>> {
        open_checked(source, RecordForm::Raw, "a SequenceFile")
    }
}

impl InputFormat for TextSequence {
    fn is_splittable(&self) -> bool {
        true
    }

    fn open(&self, source: Source) -> Result<Box<dyn Records>> {
        open_checked(
            source,
            RecordForm::Hadoop,
            &format!("a SequenceFile, which {} expects", self.0),
        )
    }
}

fn open_checked(mut source: Source, form: RecordForm, expected: &str) -> Result<Box<dyn Records>> {
    match source.decompress(false)? {
        None | Some(Content::Empty) => Ok(Box::new(NoRecords)),
        Some(Content::Sequence) => open(source, form),
        Some(content) => Err(mismatch(source.path(), expected, content)),
    }
}

pub(super) fn open(source: Source, form: RecordForm) -> Result<Box<dyn Records>> {
    if source.is_compressed() {
        fatal!("{:?} is a SequenceFile within a compressed file; decompress it", source.path());
    }
    let (file, piece) = (&source.file, source.piece());
    let failed = |error| undecodable(file, "a SequenceFile", error);
    let start =
        if piece.start == 0 { file.stream(piece.clone()) } else { file.uncounted().stream(0..0) };
    let mut reader = Reader::new(start).map_err(failed)?;
    if piece.start > 0 {
        let from = piece.start.max(reader.position());
        let marker = find(file, &reader.header.sync_pattern(), from, piece.end)?;
        let marker = marker.unwrap_or(file.length);
        reader.jump(file.stream(marker..piece.end), marker);
    }
    let writables = match form {
        RecordForm::Raw => None,
        _ => Some(reader.header.writables().map_err(failed)?),
    };
    let is_null = reader.header.classes.clone().map(|class| class.ends_with(".io.NullWritable"));
    let framing = match &form {
        RecordForm::Row(rendering, picks) => rendering.framing(picks.iter().map(|at| COLUMNS[*at])),
        _ => Framing::Lines,
    };
    Ok(Box::new(SequenceRecords {
        reader,
        end: piece.end,
        writables,
        is_null,
        form,
        layout: Layout::new(framing, Locator::new(&source, OffsetUnit::Bytes)),
        texts: Default::default(),
        line: Vec::new(),
    }))
}

/// Finds the first offset from `from` on at which `pattern` starts. The search gives up once it has
/// passed `end`, though it may return a match a little beyond that.
fn find(file: &StoredFile, pattern: &[u8], from: u64, end: u64) -> io::Result<Option<u64>> {
    let (mut stream, mut window, mut offset) =
        (file.uncounted().stream(from..from), Vec::new(), from);
    while offset < end {
        let bytes = stream.fill_buf()?;
        let count = bytes.len();
        window.extend_from_slice(bytes);
        stream.consume(count);
        match memchr::memmem::find(&window, pattern) {
            None if count > 0 => {
                let passed = window.len().saturating_sub(pattern.len() - 1);
                window.drain(..passed);
                offset += passed as u64;
            }
            found => return Ok(found.map(|at| offset + at as u64)),
        }
    }
    Ok(None)
}

struct SequenceRecords {
    reader: Reader<Stream>,
    end: u64,
    writables: Option<[Writable; 2]>,
    is_null: [bool; 2],
    form: RecordForm,
    layout: Layout,
    texts: [Vec<u8>; 2],
    line: Vec<u8>,
}

impl SequenceRecords {
    fn read(&mut self) -> io::Result<bool> {
        if !self.reader.advance(self.end)? {
            return Ok(false);
        }
        let serialized = [&self.reader.key, &self.reader.value];
        for (at, show) in self.writables.iter().flatten().enumerate() {
            self.texts[at].clear();
            if !self.is_null[at] || matches!(self.form, RecordForm::Hadoop) {
                show(&mut &serialized[at][..], &mut self.texts[at])?;
            }
        }
        Ok(true)
    }

    fn compose(&mut self) -> Result<(), &'static str> {
        self.line.clear();
        let field = |at: usize| Some(&self.texts[at][..]).filter(|_| !self.is_null[at]);
        match &self.form {
            RecordForm::Line | RecordForm::Hadoop
                if self.texts.iter().any(|text| text.contains(&b'\n')) =>
            {
                return Err(
                    "a record spans lines; `job run --columns key,value` gives records as JSON",
                );
            }
            RecordForm::Line => self.line = Vec::from_iter((0..2).filter_map(field)).join(&b'\t'),
            RecordForm::Row(Rendering::Table(dialect), picks) => {
                dialect.write_row(picks.iter().map(|at| field(*at)), &mut self.line);
            }
            RecordForm::Row(Rendering::Json, picks) => {
                let mut object = serde_json::Map::new();
                for at in picks {
                    let text = field(*at).map(str::from_utf8).transpose();
                    object.insert(COLUMNS[*at].into(), text.map_err(|_| "it is not UTF-8")?.into());
                }
                self.line = serde_json::Value::from(object).to_string().into();
            }
            RecordForm::Raw | RecordForm::Hadoop | RecordForm::Pair => {}
        }
        Ok(())
    }
}

impl Records for SequenceRecords {
    fn advance(&mut self) -> Result<bool> {
        let read = self.read();
        let locator = &self.layout.locator;
        match read {
            Ok(true) => {}
            Ok(false) => return Ok(false),
            // The writer of an open file may have flushed half a record.
            Err(error)
                if error.kind() == io::ErrorKind::UnexpectedEof
                    && locator.file.being_written
                    && self.reader.position() == locator.file.length =>
            {
                return Ok(false);
            }
            Err(error) => return Err(undecodable(&locator.file, "a SequenceFile", error).into()),
        }
        self.compose().map_err(|reason| self.layout.locator.refuse(self.offset(), reason))?;
        Ok(true)
    }

    fn key(&self) -> &[u8] {
        match self.form {
            RecordForm::Raw => &self.reader.key,
            RecordForm::Hadoop | RecordForm::Pair => &self.texts[0],
            RecordForm::Line | RecordForm::Row(..) => &[],
        }
    }

    fn value(&self) -> &[u8] {
        match self.form {
            RecordForm::Raw => &self.reader.value,
            RecordForm::Hadoop | RecordForm::Pair => &self.texts[1],
            RecordForm::Line | RecordForm::Row(..) => &self.line,
        }
    }

    fn offset(&self) -> u64 {
        self.reader.offset
    }

    fn layout(&self) -> Option<&Layout> {
        Some(&self.layout)
    }
}

#[cfg(test)]
mod tests {
    use super::super::records_of;
    use super::*;

    #[test]
    fn each_record_belongs_to_one_piece() {
        let class = &b"\x21org.apache.hadoop.io.ByteWritable"[..];
        let sync = [&[255; 4][..], &[7; 16]].concat();
        let header =
            |blocks| [b"SEQ\x06", class, class, &[0, blocks, 0, 0, 0, 0], &[7; 16]].concat();
        let record = |key: u8| vec![0, 0, 0, 2, 0, 0, 0, 1, key, key + 1];
        let block = |key: u8| vec![1, 1, 1, 1, key, 1, 1, 1, key + 1];
        let plain = [header(0), record(1), sync.clone(), record(3), sync.clone(), record(5)];
        let blocks = [header(1), sync.clone(), block(1), sync.clone(), block(3), sync, block(5)];
        for file in [plain.concat(), blocks.concat()] {
            for size in 1..=file.len() {
                let found = records_of(&TextSequence(String::new()), &file, size).unwrap();
                let found: Vec<_> = found.into_iter().map(|(_, record)| record).collect();
                assert_eq!(found, ["1|2", "3|4", "5|6"], "in pieces of {size}");
            }
            assert!(records_of(&TextSequence(String::new()), &file[..file.len() - 1], 50).is_err());
        }
    }
}
