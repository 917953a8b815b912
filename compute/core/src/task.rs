//! What a job's code can know of the task that runs it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use keelfs_client::Config;
use keelfs_client::blocking::Client;
use keelfs_formats::input::{self, InputFormat, Layout, Records, Source, TableSchema};
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::properties::Properties;
use keelfs_job_protocol::staging::umask_of;
use keelfs_job_protocol::status::ENGINE;
use keelfs_job_protocol::tuning::JobSettings;
use keelfs_job_protocol::wire::{
    Assignment, AttemptId, Launch, MapOutput, PlannedFile, Selection, Spec, SplitPiece,
};
use keelfs_sandbox::isolate::spawn_isolated;
use parking_lot::Mutex;

use crate::metrics::TaskMetrics;

/// One attempt of one map or reduce.
pub struct Task {
    #[doc(hidden)]
    pub attempt: AttemptId,
    #[doc(hidden)]
    pub launch: Launch,
    pub(crate) tuning: JobSettings,
    pub(crate) config: Config,
    pub(crate) scratch: Vec<PathBuf>,
    /// The maps' outputs, in a reduce that runs without a scheduler and reads them in place.
    pub(crate) local_outputs: Option<Vec<MapOutput>>,
    pub(crate) selection: Option<Selection>,
    pub(crate) metrics: Arc<TaskMetrics>,
    /// The layout of the piece that is being read.
    pub(crate) layout: Mutex<Option<Layout>>,
    pub(crate) pieces_opened: AtomicUsize,
    spec: Spec,
    properties: Properties,
    client: Client,
}

/// A file of a [side input](crate::job::Job::side_input), as it was when the job was planned.
#[derive(Clone, Debug)]
pub struct InputFile(PlannedFile);

impl InputFile {
    /// The file's path in the cluster.
    pub fn path(&self) -> &Path {
        as_path(&self.0.path)
    }
}

impl Task {
    pub(crate) fn new(assignment: Assignment, metrics: Arc<TaskMetrics>) -> Result<Task> {
        let mut launch = assignment.launch.unwrap_or_default();
        let spec = launch.spec.take().unwrap_or_default();
        let (properties, config) = (
            Properties(spec.properties.clone()),
            Config::from_environment()?.with_umask(umask_of(&spec)),
        );
        Ok(Task {
            attempt: launch.id.clone().unwrap_or_default(),
            launch,
            tuning: JobSettings::of(&properties)?,
            client: Client::connect(config.clone())?,
            config,
            scratch: assignment.scratch.iter().map(|dir| as_path(dir).into()).collect(),
            local_outputs: assignment.local.then_some(assignment.map_outputs),
            selection: assignment.selection,
            metrics,
            layout: Mutex::default(),
            pieces_opened: AtomicUsize::default(),
            spec,
            properties,
        })
    }

    /// The job's properties.
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// A client for the cluster's files, with the rights of the user who submitted the job.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Whether this is a map task.
    pub fn is_map(&self) -> bool {
        !self.attempt.reduce
    }

    /// Which of the job's maps or reduces this is, from 0.
    pub fn index(&self) -> u32 {
        self.attempt.task
    }

    /// How many maps the job has.
    pub fn maps(&self) -> u32 {
        self.spec.maps
    }

    /// How many reduces the job has.
    pub fn reduces(&self) -> u32 {
        self.spec.reduces
    }

    /// How many bytes of memory the task may use, together with all the processes that it starts.
    pub fn memory_limit(&self) -> u64 {
        self.tuning.memory[usize::from(self.attempt.reduce)]
    }

    /// The file of the last record read.
    pub fn input_file(&self) -> Option<Arc<Path>> {
        self.metrics.input.lock().as_ref().map(|(file, _)| file.clone())
    }

    /// Where the last record read starts in its file.
    #[inline]
    pub fn input_offset(&self) -> u64 {
        self.metrics.offset.load(Relaxed)
    }

    /// Which call of [`Job::input`](crate::job::Job::input) named the file of the last record read,
    /// from 0.
    #[inline]
    pub fn input_index(&self) -> usize {
        self.metrics.input.lock().as_ref().map_or(0, |(_, index)| *index as usize)
    }

    /// Describes where the last record read is, as in `"/in/c.csv" line 7`. Finding the line number
    /// may read the file again.
    pub fn describe_position(&self) -> Option<String> {
        let (path, offset) = (self.input_file()?, self.input_offset());
        Some(match self.input_layout() {
            Some(layout) => layout.locator.describe(offset),
            None => format!("{path:?} at byte {offset}"),
        })
    }

    /// The names in the header of the CSV file that the last record is from. They can differ from
    /// one file to the next, unless the job [chooses its columns](crate::job::Job::columns).
    pub fn input_columns(&self) -> Option<Vec<String>> {
        let names = TableSchema::of(&self.input_layout()?)?.names?;
        Some(names.iter().map(|name| String::from_utf8_lossy(name).into()).collect())
    }

    /// The files of the job's side input number `index`, in order of path.
    pub fn side_input(&self, index: usize) -> Vec<InputFile> {
        let files = self.spec.side_inputs.get(index).into_iter().flat_map(|set| &set.files);
        files.cloned().map(InputFile).collect()
    }

    /// Opens a whole file as records.
    pub fn open(&self, file: &InputFile, format: &dyn InputFormat) -> Result<Box<dyn Records>> {
        let piece =
            SplitPiece { file: Some(file.0.clone()), end: file.0.length, ..SplitPiece::default() };
        input::open(
            format,
            Source::open(&self.client, &piece, &self.tuning, self.attempt.reduce, None)?,
        )
    }

    /// This attempt's directory in the cluster. Files put there join the job's output if this is
    /// the attempt whose result counts for its task, so their names must differ from those of other
    /// tasks' files.
    pub fn output_dir(&self) -> PathBuf {
        as_path(&self.launch.attempts_dir).join(self.attempt.to_string())
    }

    /// The counter with this name, which starts at 0. Keep the counter, since looking it up for
    /// each record is slow.
    pub fn counter(&self, group: &str, name: &str) -> Result<Counter> {
        self.metrics.counter(group, name)
    }

    /// Sets the line that `keelfs job status` shows for this attempt.
    pub fn set_status(&self, status: &str) {
        self.metrics.set_status(status);
        self.note_activity();
    }

    /// Shows that the task is alive, so that it is not stopped as hung. Call this during long work
    /// that reads no record, emits none and changes no counter.
    #[inline]
    pub fn note_activity(&self) {
        self.metrics.activity.fetch_add(1, Relaxed);
    }

    /// Starts one of the job's commands. In a trial, the command is isolated.
    #[doc(hidden)]
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        match self.selection.as_ref().is_some_and(|selection| selection.is_isolated) {
            true => spawn_isolated(command, &self.scratch),
            false => command.spawn(),
        }
    }

    #[doc(hidden)]
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    #[doc(hidden)]
    pub fn pieces(&self) -> &[SplitPiece] {
        self.launch.split.as_ref().map_or(&[], |split| &split.pieces)
    }

    /// Whether this is a trial that looks for the record behind a failure.
    #[inline]
    #[doc(hidden)]
    pub fn is_search_trial(&self) -> bool {
        self.selection.as_ref().is_some_and(|selection| selection.by_record)
    }

    #[doc(hidden)]
    pub fn input_layout(&self) -> Option<Layout> {
        self.layout.lock().clone()
    }

    /// How many pieces have been opened. A rise shows that the records come from another piece.
    #[inline]
    #[doc(hidden)]
    pub fn pieces_opened(&self) -> usize {
        self.pieces_opened.load(Relaxed)
    }

    #[doc(hidden)]
    pub fn record_bytes_max(&self) -> usize {
        self.tuning.record_bytes_max(self.attempt.reduce)
    }

    /// One of the engine's own counters.
    pub(crate) fn own_counter(&self, name: &str) -> Counter {
        self.metrics.unchecked_counter(ENGINE, name)
    }

    #[doc(hidden)]
    pub fn set_progress(&self, progress: f32) {
        self.metrics.set_progress(progress);
    }
}
