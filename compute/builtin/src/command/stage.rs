//! A command as one stage of a job: starting it, applying the counters and statuses that it reports
//! on standard error, and deciding whether it has failed.

use std::io::{self, Write};
use std::process::Stdio;

use keelfs_compute_core::stages::{Output, RecordLoop};
use keelfs_compute_core::task::Task;
use keelfs_formats::input::Records;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::properties::command_key as key;

use super::batches::Batches;
use super::environment::input_file_variables;
use super::lines::{InputLineFormat, LineCutter, OutputSplitter};
use super::pipe::{PipeHandler, communicate};
use super::pipefail::notes::{self, Note};
use super::program::CommandLine;

/// A longer line of standard error is passed on in parts.
const ERROR_LINE_BYTES_MAX: usize = 64 * 1024;
/// What a shell returns for a command that it cannot find.
const NOT_FOUND: i32 = 127;

pub(super) struct CommandStage {
    /// The command. Without one, the input lines are taken for the output, as with `cat`.
    pub(super) program: Option<CommandLine>,
    pub(super) feed: InputLineFormat,
    pub(super) fields: OutputSplitter,
    /// Whether the command is started only if there is a record for it, as Hadoop does for a
    /// reducer.
    pub(super) needs_records: bool,
    pub(super) is_mapper: bool,
}

impl RecordLoop for CommandStage {
    fn check(&self, task: &Task) -> Result<()> {
        self.program.iter().try_for_each(|program| program.check(task))
    }

    fn run(&mut self, records: &mut dyn Records, out: &mut Output<'_>) -> Result<()> {
        let mut batches = Batches::new(records, out.task(), &self.feed, self.is_mapper)?;
        if batches.is_empty() && self.needs_records && !out.task().is_search_trial() {
            return Ok(());
        }
        loop {
            self.run_batch(&mut batches, out)?;
            if !batches.next_batch()? {
                return Ok(());
            }
        }
    }
}

impl CommandStage {
    fn run_batch(&self, batch: &mut Batches<'_>, out: &mut Output<'_>) -> Result<()> {
        let (task, file) = (out.task(), batch.sole_file());
        let properties = task.properties();
        let mut command_io = CommandIo {
            batch,
            out,
            fields: &self.fields,
            output: self.fields.line_cutter(task.record_bytes_max()),
            errors: Vec::new(),
            prefix: properties.get(key::REPORTER_PREFIX).unwrap_or("reporter:"),
        };
        let Some(program) = &self.program else { return command_io.echo() };
        let mut first = Vec::new();
        command_io.fill(&mut first)?;
        let mut command = program.command(task)?;
        command.envs(file.iter().flat_map(|file| input_file_variables(file)));
        let child = match task
            .spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))
        {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
                ) =>
            {
                fatal!(
                    "cannot run {}, or the interpreter in its first line: {error}",
                    program.excerpt()
                )
            }
            spawned => {
                spawned.map_err(|error| format!("cannot run {}: {error}", program.excerpt()))?
            }
        };
        let (status, note) = (communicate(child, first, &mut command_io), notes::take());
        let (status, shown) = (status?, program.excerpt());
        let on_file = file.map(|file| format!(" on {file:?}")).unwrap_or_default();
        let ending =
            |Note { status, part }: &Note| format!("{part} ended with exit status: {status}");
        let remedy = |note: &Note| match i32::from(note.status) {
            NOT_FOUND => "",
            _ => "; if that is no failure, write that part as `{ ... || true; }`",
        };
        let (code, failure) = match note? {
            None => (status.code(), format!("{shown} ended with {status}{on_file}")),
            Some(note) if status.success() => (
                Some(note.status.into()),
                format!("in {shown}, {}{on_file}{}", ending(&note), remedy(&note)),
            ),
            Some(note) => (
                status.code(),
                format!("{shown} ended with {status}{on_file}, and {}", ending(&note)),
            ),
        };
        match code {
            Some(0) => Ok(()),
            _ if !properties.flag(key::EXIT_IS_FAILURE, true)? => Ok(()),
            Some(NOT_FOUND) => fatal!("{failure}, which means that a command does not exist"),
            _ => Err(failure.into()),
        }
    }
}

/// Connects one process of a command to its batch of records and to the next stage.
struct CommandIo<'a, 'b, 'c> {
    batch: &'a mut Batches<'c>,
    out: &'a mut Output<'b>,
    fields: &'a OutputSplitter,
    output: LineCutter,
    /// The start of a line of standard error whose end has not arrived yet.
    errors: Vec<u8>,
    prefix: &'a str,
}

impl CommandIo<'_, '_, '_> {
    fn echo(&mut self) -> Result<()> {
        let mut lines = Vec::new();
        loop {
            self.fill(&mut lines)?;
            self.take_output(&lines)?;
            if lines.is_empty() {
                return Ok(());
            }
            lines.clear();
        }
    }

    /// Applies a line of standard error such as `reporter:counter:GROUP,NAME,1`. Returns false for
    /// any other line, which belongs in the log.
    fn apply_report(&self, line: &[u8]) -> Result<bool> {
        let Some(report) = line.strip_prefix(self.prefix.as_bytes()) else { return Ok(false) };
        let (task, report) = (self.out.task(), String::from_utf8_lossy(report));
        if let Some(status) = report.strip_prefix("status:") {
            task.set_status(status.trim());
            return Ok(true);
        }
        let fields =
            report.strip_prefix("counter:").map(|rest| rest.trim().split(',').collect::<Vec<_>>());
        let Some(&[group, name, amount]) = fields.as_deref() else { return Ok(false) };
        let Ok(amount) = amount.parse() else { return Ok(false) };
        task.counter(group, name).map(|counter| counter.add(amount)).map(|()| true)
    }
}

impl PipeHandler for CommandIo<'_, '_, '_> {
    fn fill(&mut self, input: &mut Vec<u8>) -> Result<()> {
        self.batch.fill(input)
    }

    fn take_output(&mut self, bytes: &[u8]) -> Result<()> {
        self.output.push(bytes, |line| {
            let (key, value) = self.fields.split(line);
            self.out.emit(key, value)
        })
    }

    fn take_errors(&mut self, bytes: &[u8]) -> Result<()> {
        self.out.task().note_activity();
        self.errors.extend_from_slice(bytes);
        let whole = match memchr::memrchr(b'\n', &self.errors) {
            _ if bytes.is_empty() => self.errors.len(),
            None if self.errors.len() > ERROR_LINE_BYTES_MAX => self.errors.len(),
            last => last.map_or(0, |at| at + 1),
        };
        let mut log = Vec::new();
        for line in self.errors[..whole].split_inclusive(|byte| *byte == b'\n') {
            if !self.apply_report(line)? {
                log.extend_from_slice(line);
            }
        }
        self.errors.drain(..whole);
        Ok(io::stderr().write_all(&log)?)
    }
}
