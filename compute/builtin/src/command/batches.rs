//! The input of a stage, divided among the processes that read it.
//!
//! A task may have many small files. Their lines can go to one process, but the rows of two tables
//! cannot unless their headers are equal, and a whole file needs a process of its own. A *batch* is
//! the records that one process gets.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use keelfs_compute_core::task::Task;
use keelfs_formats::input::{Framing, Layout, Records};
use keelfs_job_protocol::error::Result;

use super::lines::InputLineFormat;
use super::pipe::CHUNK_BYTES;

/// A cursor over a stage's batches, which yields each batch as lines.
pub(super) struct Batches<'a> {
    records: &'a mut dyn Records,
    task: &'a Task,
    feed: &'a InputLineFormat,
    /// Whether the records come from the task's files, and not from a sort.
    is_mapper: bool,
    cursor: Cursor,
    /// The framing that all records of the current batch share.
    framing: Framing,
    /// Which of the task's pieces the batch has reached.
    piece: usize,
    /// The header line that comes before the batch's first record, if any.
    preamble: Vec<u8>,
    whole_file: Option<Box<dyn Read>>,
}

/// Where `records` stands.
#[derive(Clone, Copy, PartialEq)]
enum Cursor {
    /// At a record of this batch that has not been fed.
    Unfed,
    Fed,
    AtNextBatch,
    AtEnd,
}

impl<'a> Batches<'a> {
    /// Starts at the first batch. There always is one, even with no record.
    pub(super) fn new(
        records: &'a mut dyn Records,
        task: &'a Task,
        feed: &'a InputLineFormat,
        is_mapper: bool,
    ) -> Result<Batches<'a>> {
        let cursor = if records.advance()? { Cursor::Unfed } else { Cursor::AtEnd };
        let (framing, piece, preamble, whole_file) = (Framing::Lines, 0, Vec::new(), None);
        let mut batches = Batches {
            records,
            task,
            feed,
            is_mapper,
            cursor,
            framing,
            piece,
            preamble,
            whole_file,
        };
        batches.begin();
        Ok(batches)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cursor == Cursor::AtEnd
    }

    /// The batch's file, if the batch is of a kind that has only one.
    pub(super) fn sole_file(&self) -> Option<Arc<Path>> {
        self.task.input_file().filter(|_| self.stands_alone())
    }

    fn stands_alone(&self) -> bool {
        matches!(self.framing, Framing::WholeFile | Framing::UnknownTable { .. })
    }

    fn layout(&self) -> Option<Layout> {
        self.task.input_layout().filter(|_| self.is_mapper)
    }

    fn begin(&mut self) {
        let (layout, has_record) = (self.layout(), self.cursor == Cursor::Unfed);
        self.piece = self.task.pieces_opened();
        self.framing = layout.as_ref().map_or(Framing::Lines, |layout| layout.framing.clone());
        (self.preamble, self.whole_file) = (Vec::new(), None);
        match (&self.framing, layout) {
            (Framing::Table { header: Some(header), .. }, _) => {
                self.feed.append_header(header, &mut self.preamble);
            }
            // The file's first line may be a header. If a trial in the search for a bad record
            // leaves that line out, feed it anyway, or the command would fail for lack of it.
            (Framing::UnknownTable { first, offset }, _)
                if !first.is_empty() && (!has_record || self.records.offset() > *offset) =>
            {
                self.feed.append_header(first, &mut self.preamble);
            }
            (Framing::WholeFile, Some(Layout { locator, .. })) if has_record => {
                self.whole_file = Some(Box::new(locator.file.stream(0..locator.file.length)));
                self.cursor = Cursor::Fed;
            }
            _ => {}
        }
    }

    /// Moves to a record of this batch that has not been fed, if there is one.
    fn has_record(&mut self) -> Result<bool> {
        if self.cursor == Cursor::Fed {
            self.cursor = if self.records.advance()? { Cursor::Unfed } else { Cursor::AtEnd };
            if self.is_mapper
                && self.cursor == Cursor::Unfed
                && self.piece != self.task.pieces_opened()
            {
                self.piece = self.task.pieces_opened();
                let framing = self.layout().map_or(Framing::Lines, |layout| layout.framing);
                if self.stands_alone() || framing != self.framing {
                    self.cursor = Cursor::AtNextBatch;
                }
            }
        }
        Ok(self.cursor == Cursor::Unfed)
    }

    /// Appends about [`CHUNK_BYTES`] of the batch, or nothing at its end.
    pub(super) fn fill(&mut self, input: &mut Vec<u8>) -> Result<()> {
        input.append(&mut self.preamble);
        if let Some(file) = &mut self.whole_file {
            self.task.note_activity();
            file.take(CHUNK_BYTES as u64).read_to_end(input)?;
            return Ok(());
        }
        while input.len() < CHUNK_BYTES && self.has_record()? {
            self.feed.append(self.records, self.task, input);
            self.cursor = Cursor::Fed;
        }
        Ok(())
    }

    /// Moves to the next batch, past what the process has left unread, and returns whether there is
    /// one.
    pub(super) fn next_batch(&mut self) -> Result<bool> {
        let has_pieces = self.is_mapper && self.task.pieces_opened() < self.task.pieces().len();
        while has_pieces && self.has_record()? {
            self.cursor = Cursor::Fed;
        }
        let has_next = self.cursor == Cursor::AtNextBatch;
        if has_next {
            self.cursor = Cursor::Unfed;
            self.begin();
        }
        Ok(has_next)
    }
}
