//! A task that runs on a [`Selection`]: the job's code gets only the selected records. Skip mode saves
//! the bad ones, and the search for the record behind a failure has that record described.

use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;

use keelfs_client::CreateOptions;
use keelfs_client::blocking::FileWriter;
use keelfs_formats::input::{Framing, Records};
use keelfs_formats::output::{OutputFormat, Text};
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::excerpt::excerpt;
use keelfs_job_protocol::wire::{Description, Selection, Span};

use crate::order::Order;
use crate::task::Task;

struct SelectedRecords<'a> {
    task: &'a Task,
    selection: &'a Selection,
    records: &'a mut dyn Records,
    /// A reduce's groups are selected whole.
    grouping: Option<&'a dyn Order>,
    group_key: Vec<u8>,
    /// The number of the current record or group.
    number: u64,
    position: u64,
    is_past_trial: bool,
    saved: Option<FileWriter>,
}

/// Runs `work` on the records that the task is to have: without a selection, all.
pub(super) fn sift(
    task: &Task,
    records: &mut dyn Records,
    grouping: Option<&dyn Order>,
    work: impl FnOnce(&mut dyn Records) -> Result<()>,
) -> Result<()> {
    let Some(selection) = &task.selection else { return work(records) };
    if !selection.describe.is_empty() {
        return describe(task, records, &selection.describe);
    }
    let (group_key, number, position, is_past_trial, saved) = Default::default();
    let mut sieve = SelectedRecords {
        task,
        selection,
        records,
        grouping,
        group_key,
        number,
        position,
        is_past_trial,
        saved,
    };
    work(&mut sieve)?;
    Ok(sieve.saved.map_or(Ok(()), FileWriter::close)?)
}

/// Reports where the records with these `numbers` are.
fn describe(task: &Task, records: &mut dyn Records, numbers: &[u64]) -> Result<()> {
    let (mut read, reported) = (0, &task.meter.descriptions);
    for (index, number) in numbers.iter().enumerate() {
        while read <= *number {
            if !records.advance()? {
                return Ok(());
            }
            read += 1;
        }
        let (key, value) = (records.key(), records.value());
        let Some(file) = task.input_file() else {
            let place = format!("key {}", excerpt(key));
            reported.lock().push(Description { place, excerpt: String::new() });
            continue;
        };
        // Counting lines can mean reading a huge file from its start. The offset stands if the runner
        // cannot wait for that.
        let place = format!("{file:?} offset {}", task.input_offset());
        let excerpt = excerpt(if value.is_empty() { key } else { value });
        reported.lock().push(Description { place, excerpt });
        if let Some(place) = task.describe_position() {
            reported.lock()[index].place = place;
        }
    }
    Ok(())
}

impl SelectedRecords<'_> {
    /// A search adds the first record to each trial, as code may take it for a header. That is only
    /// right for plain lines. A table's header is given anyway, and a process that got the first line
    /// of a file and nothing else might fail for that reason.
    fn is_needless_header(&self) -> bool {
        let is_added = self.selection.by_record
            && self.number == 0
            && self.selection.bad.iter().any(|span| span.end > 0);
        is_added && self.task.input_layout().is_some_and(|layout| layout.framing != Framing::Lines)
    }

    fn save(&mut self, is_new: bool) -> Result<()> {
        let (task, mut line) = (self.task, Vec::new());
        let file = match &mut self.saved {
            Some(file) => file,
            None => {
                let name = format!(
                    "_skipped-{}-{:05}",
                    if task.is_map() { 'm' } else { 'r' },
                    task.index()
                );
                self.saved.insert(
                    task.client().create(task.output_dir().join(name), &CreateOptions::new())?,
                )
            }
        };
        Text::new().write(self.records.key(), self.records.value(), &mut line)?;
        task.own_counter("skipped records").add(1);
        if is_new && !task.is_map() {
            task.own_counter("skipped groups").add(1);
        }
        Ok(file.write_all(&line)?)
    }
}

impl Records for SelectedRecords<'_> {
    fn advance(&mut self) -> Result<bool> {
        let (Selection { only, bad, by_record, .. }, meter) = (self.selection, &self.task.meter);
        let note_failure = |_: &_| meter.is_unreadable.store(true, Relaxed);
        while !self.is_past_trial && self.records.advance().inspect_err(note_failure)? {
            let key = self.records.key();
            let is_new = self.position == 0
                || self.grouping.is_none_or(|order| order.compare(&self.group_key, key).is_ne());
            if is_new {
                key.clone_into(&mut self.group_key);
                self.number = self.position;
            }
            self.position += u64::from(is_new || *by_record);
            meter.position.store(self.position, Relaxed);
            let number = self.number;
            let holds = |span: &Span| (span.start..span.end).contains(&number);
            match (only, bad.iter().any(holds)) {
                // An empty trial reads on, to count them.
                (Some(only), _) if only.end > 0 && number >= only.end => self.is_past_trial = true,
                (None, true) => self.save(is_new)?,
                (Some(_), _) if self.is_needless_header() => {}
                (only, false) if only.as_ref().is_none_or(holds) => return Ok(true),
                _ => {}
            }
        }
        if *by_record {
            // A command that gets no record would get such a table's first line, which may be one.
            self.task
                .layout
                .lock()
                .take_if(|layout| matches!(layout.framing, Framing::UnknownTable { .. }));
        }
        Ok(false)
    }

    fn key(&self) -> &[u8] {
        self.records.key()
    }

    fn value(&self) -> &[u8] {
        self.records.value()
    }

    fn offset(&self) -> u64 {
        self.records.offset()
    }
}
