//! Giving the job's code only some of a task's records, as a [`Selection`] says.
//!
//! The executor sends a selection in skip mode, and when it searches for the record behind a
//! failure. Records are numbered from 0 in the order in which the task reads them, and the task
//! reads them all, whether or not the code gets them. A selection is one of three things:
//!
//! - A trial (`only` is set): the code gets the records of that span, except those in `bad`.
//! - A real run in skip mode: the code gets all but those in `bad`, which are saved in a file such
//!   as `_skipped-m-00003` beside the output.
//! - A request to `describe` records: the code gets none, and the task reports where they are.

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
    /// In a reduce, the order that says which keys form a group. A group is selected whole.
    grouping: Option<&'a dyn Order>,
    group_key: Vec<u8>,
    /// The number of the current record or group.
    number: u64,
    /// How many records or groups have been read.
    position: u64,
    is_past_trial: bool,
    /// The file of skipped records, once there is one.
    saved: Option<FileWriter>,
}

/// Runs `work` on the records that the task's selection allows, or on all if it has none.
pub(super) fn with_selection(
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
    let mut selected = SelectedRecords {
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
    work(&mut selected)?;
    Ok(selected.saved.map_or(Ok(()), FileWriter::close)?)
}

/// Reports where the records with these `numbers` are.
fn describe(task: &Task, records: &mut dyn Records, numbers: &[u64]) -> Result<()> {
    let (mut read, reported) = (0, &task.metrics.descriptions);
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
        // Counting lines can mean reading a huge file from its start. So the offset is reported
        // first, and stands if the runner cannot wait for the line number.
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
    /// Whether the current record is the task's first, and is in the trial only because a search
    /// adds it to every trial, in case the code takes it for a header.
    ///
    /// That is right only for plain lines. A table's header is given to the code anyway, and a
    /// process that got the first line of a file and nothing else might fail for that reason.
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
        let (Selection { only, bad, by_record, .. }, metrics) =
            (self.selection, &self.task.metrics);
        let note_failure = |_: &_| metrics.is_unreadable.store(true, Relaxed);
        while !self.is_past_trial && self.records.advance().inspect_err(note_failure)? {
            let key = self.records.key();
            let is_new = self.position == 0
                || self.grouping.is_none_or(|order| order.compare(&self.group_key, key).is_ne());
            if is_new {
                key.clone_into(&mut self.group_key);
                self.number = self.position;
            }
            self.position += u64::from(is_new || *by_record);
            metrics.position.store(self.position, Relaxed);
            let number = self.number;
            let holds = |span: &Span| (span.start..span.end).contains(&number);
            match (only, bad.iter().any(holds)) {
                // A trial stops after its span. An empty trial reads on, to count the records.
                (Some(only), _) if only.end > 0 && number >= only.end => self.is_past_trial = true,
                (None, true) => self.save(is_new)?,
                (Some(_), _) if self.is_needless_header() => {}
                (only, false) if only.as_ref().is_none_or(holds) => return Ok(true),
                _ => {}
            }
        }
        if *by_record {
            // A command that gets no record would still get the first line of a table with an
            // unknown header. That line may be a record, so the layout is forgotten.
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
