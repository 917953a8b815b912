//! The part file that a job's last task writes, in its attempt's own directory.

use keelfs_client::blocking::FileWriter;
use keelfs_codec::compression::{Codec, Encoder};
use keelfs_formats::output::{OutputFormat, Shape, writer};
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::error::Result;

use crate::stages::Sink;
use crate::task::Task;

const BUFFER_BYTES: usize = 256 * 1024;

pub struct Part<'a> {
    task: &'a Task,
    format: Box<dyn OutputFormat>,
    codec: Option<Codec>,
    buffer: Vec<u8>,
    /// Made when it is first needed.
    file: Option<Encoder<FileWriter>>,
    records: Counter,
}

impl<'a> Part<'a> {
    /// `lines` makes a line of each record, from which the job's settings may make a row of a table.
    pub fn new(task: &'a Task, lines: Box<dyn OutputFormat>, shape: &Shape) -> Result<Part<'a>> {
        let (mut format, codec) = writer(&task.tuning.output, lines, shape, task.memory_limit())?;
        let (mut buffer, records) = (Vec::new(), task.own_counter("output records"));
        format.begin(&mut buffer)?;
        Ok(Part { task, format, codec, buffer, file: None, records })
    }

    /// Returns when the file is durable.
    pub fn finish(mut self) -> Result<()> {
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
                let extensions = self
                    .format
                    .extension()
                    .into_iter()
                    .chain(self.codec.map(|codec| codec.extension()));
                let name = extensions
                    .fold(format!("part-{:05}", task.index()), |name, more| name + "." + more);
                let path = task.output_dir().join(name);
                let file = task.client().create(path, &tuning.part_options)?;
                self.file.insert(Encoder::new(self.codec, file)?)
            }
        };
        file.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

impl Sink for Part<'_> {
    #[inline]
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.format.write(key, value, &mut self.buffer)?;
        self.records.add_alone(1);
        if self.buffer.len() >= BUFFER_BYTES { self.drain() } else { Ok(()) }
    }
}
