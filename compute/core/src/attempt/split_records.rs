//! The records of a map's split, which are those of each of its pieces in turn. Reading them
//! updates the task's position and progress.

use std::sync::atomic::Ordering::Relaxed;

use keelfs_formats::input::{self, InputFormat, ReadCounters, Records, Source};
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::status::{INPUT_BYTES, NODE_BYTES, RACK_BYTES};
use keelfs_job_protocol::wire::SplitPiece;

use crate::task::Task;

/// Progress is worked out once for this many records.
const PROGRESS_EVERY: i64 = 256;

pub(super) struct SplitRecords<'a> {
    task: &'a Task,
    format: &'a dyn InputFormat,
    pieces: &'a [SplitPiece],
    current: Option<Box<dyn Records>>,
    counters: ReadCounters,
    bytes: u64,
    count: Counter,
}

impl<'a> SplitRecords<'a> {
    pub(super) fn new(task: &'a Task, format: &'a dyn InputFormat) -> SplitRecords<'a> {
        let [all, node, rack] = [INPUT_BYTES, NODE_BYTES, RACK_BYTES].map(|n| task.own_counter(n));
        let (place, pieces) = (task.launch.place.clone().unwrap_or_default(), task.pieces());
        SplitRecords {
            task,
            format,
            pieces,
            current: None,
            counters: ReadCounters { place, all, node, rack },
            bytes: pieces.iter().map(|piece| piece.end - piece.start).sum(),
            count: task.own_counter("map input records"),
        }
    }

    fn open(&mut self, piece: &SplitPiece) -> Result<()> {
        let (task, counters) = (self.task, Some(self.counters.clone()));
        let path = piece.file.as_ref().map(|file| as_path(&file.path).into());
        *task.metrics.input.lock() = path.map(|path| (path, piece.input));
        task.metrics.offset.store(piece.start, Relaxed);
        task.note_activity();
        task.pieces_opened.fetch_add(1, Relaxed);
        *task.layout.lock() = None;
        let source = Source::open(task.client(), piece, &task.tuning, false, counters)?;
        let records = self.current.insert(input::open(self.format, source)?);
        *task.layout.lock() = records.layout().cloned();
        Ok(())
    }
}

impl Records for SplitRecords<'_> {
    fn advance(&mut self) -> Result<bool> {
        loop {
            if let Some(records) = &mut self.current
                && records.advance()?
            {
                self.task.metrics.offset.store(records.offset(), Relaxed);
                if self.count.get() % PROGRESS_EVERY == 0 {
                    self.task
                        .set_progress(self.counters.all.get() as f32 / self.bytes.max(1) as f32);
                }
                self.count.add_unshared(1);
                return Ok(true);
            }
            self.current = None;
            let Some(piece) = self.pieces.split_off_first() else { return Ok(false) };
            self.open(piece)?;
        }
    }

    fn key(&self) -> &[u8] {
        self.current.as_ref().map_or(&[], |records| records.key())
    }

    fn value(&self) -> &[u8] {
        self.current.as_ref().map_or(&[], |records| records.value())
    }

    fn offset(&self) -> u64 {
        self.task.input_offset()
    }
}
