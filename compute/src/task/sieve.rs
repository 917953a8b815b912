//! Skip mode in a task: giving the job's code only the selected records, and saving the bad ones.

use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;

use keelfs_client::CreateOptions;
use keelfs_client::blocking::FileWriter;

use crate::format::{OutputFormat, Text};
use crate::wire::{Selection, Span};
use crate::{Order, Records, Result, Task};

struct Sieve<'a> {
    task: &'a Task,
    selection: &'a Selection,
    records: &'a mut dyn Records,
    /// A reduce counts groups, and a map records.
    grouping: Option<&'a dyn Order>,
    group_key: Vec<u8>,
    position: u64,
    saved: Option<FileWriter>,
}

/// Runs `work` on the records that the task is to have: outside skip mode, all.
pub(super) fn sift(
    task: &Task,
    records: &mut dyn Records,
    grouping: Option<&dyn Order>,
    work: impl FnOnce(&mut dyn Records) -> Result<()>,
) -> Result<()> {
    let Some(selection) = &task.selection else { return work(records) };
    let (group_key, position, saved) = Default::default();
    let mut sieve = Sieve { task, selection, records, grouping, group_key, position, saved };
    work(&mut sieve)?;
    Ok(sieve.saved.map_or(Ok(()), FileWriter::close)?)
}

impl Sieve<'_> {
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

impl Records for Sieve<'_> {
    fn advance(&mut self) -> Result<bool> {
        let Selection { only, bad } = self.selection;
        while self.records.advance()? {
            let key = self.records.key();
            let is_new = self.position == 0
                || self.grouping.is_none_or(|order| order.compare(&self.group_key, key).is_ne());
            if is_new {
                key.clone_into(&mut self.group_key);
                self.position += 1;
                self.task.meter.position.store(self.position, Relaxed);
            }
            let number = self.position - 1;
            let holds = |span: &Span| (span.start..span.end).contains(&number);
            match (only, bad.iter().any(holds)) {
                // An empty trial reads on, to count them.
                (Some(only), _) if only.end > 0 && number >= only.end => break,
                (None, true) => self.save(is_new)?,
                (only, false) if only.as_ref().is_none_or(holds) => return Ok(true),
                _ => {}
            }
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
