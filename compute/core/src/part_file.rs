//! The part file that a reduce writes, or a map in a job without reducers. It lies in the attempt's
//! own directory until the job publishes its output.

use keelfs_client::blocking::FileWriter;
use keelfs_codec::compression::{Codec, Encoder};
use keelfs_formats::output::{OutputFormat, Shape, writer};
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::error::Result;

use crate::stages::RecordSink;
use crate::task::Task;

const BUFFER_BYTES: usize = 256 * 1024;

pub struct PartFile<'a> {
    task: &'a Task,
    format: Box<dyn OutputFormat>,
    codec: Option<Codec>,
    buffer: Vec<u8>,
    /// The file is made when it is first needed, so that lazy output can leave an empty one out.
    file: Option<Encoder<FileWriter>>,
    records: Counter,
}

impl<'a> PartFile<'a> {
    /// `lines` makes a line of each record, from which the job's settings may make a row of a
    /// table.
    pub fn new(
        task: &'a Task,
        lines: Box<dyn OutputFormat>,
        shape: &Shape,
    ) -> Result<PartFile<'a>> {
        let (mut format, codec) = writer(&task.tuning.output, lines, shape, task.memory_limit())?;
        let (mut buffer, records) = (Vec::new(), task.own_counter("output records"));
        format.begin(&mut buffer)?;
        Ok(PartFile { task, format, codec, buffer, file: None, records })
    }

    /// Ends the file, and returns when it is durable.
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

impl RecordSink for PartFile<'_> {
    #[inline]
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.format.write(key, value, &mut self.buffer)?;
        self.records.add_unshared(1);
        if self.buffer.len() >= BUFFER_BYTES { self.drain() } else { Ok(()) }
    }
}
