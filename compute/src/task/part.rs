//! The part file that a job's last task writes, in its attempt's own directory.

use keelfs_client::blocking::FileWriter;

use crate::format::{Encoder, OutputFormat};
use crate::stages::Sink;
use crate::{Counter, Result, Task};

const BUFFER_BYTES: usize = 256 * 1024;

pub(super) struct Part<'a> {
    task: &'a Task,
    format: Box<dyn OutputFormat>,
    buffer: Vec<u8>,
    /// Made when it is first needed.
    file: Option<Encoder<FileWriter>>,
    records: Counter,
}

impl<'a> Part<'a> {
    pub(super) fn new(task: &'a Task, mut format: Box<dyn OutputFormat>) -> Result<Part<'a>> {
        let mut buffer = Vec::new();
        format.begin(&mut buffer)?;
        Ok(Part { task, format, buffer, file: None, records: task.own_counter("output records") })
    }

    /// Returns when the file is durable.
    pub(super) fn finish(mut self) -> Result<()> {
        if self.task.tuning.lazy_output && self.records.get() == 0 {
            return Ok(());
        }
        self.format.end(&mut self.buffer)?;
        self.drain()?;
        let file = self.file.expect("draining makes it").finish()?;
        self.task.own_counter("output bytes").add(file.position() as i64);
        Ok(file.close()?)
    }

    fn drain(&mut self) -> Result<()> {
        let (task, tuning) = (self.task, &self.task.tuning);
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let mut path = task.output_dir().join(format!("part-{:05}", task.index()));
                path.set_extension(tuning.codec.map_or("", |codec| codec.extension()));
                let file = task.client().create(path, &tuning.part_options)?;
                self.file.insert(Encoder::new(tuning.codec, file)?)
            }
        };
        file.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

impl Sink for Part<'_> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.format.write(key, value, &mut self.buffer)?;
        self.records.add_alone(1);
        if self.buffer.len() >= BUFFER_BYTES { self.drain() } else { Ok(()) }
    }
}
