//! The job's tasks. A map copies the items of one split, and a reduce joins the files that came in
//! parts. Both write an outcome for each file, which the driver reads.

use std::cell::Cell;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use keelfs_compute_core::logic::Logic;
use keelfs_compute_core::stages::{Output, RecordLoop, Reducer, Values};
use keelfs_compute_core::task::Task;
use keelfs_formats::input::{Raw, Records};
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::properties::Properties;
use prost::Message;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::address::System;
use crate::copy::{Copier, FileResult, PartState};
use crate::digest::Digest;
use crate::disk_list::{frame, messages};
use crate::limits::FILES_AT_ONCE;
use crate::store::Stores;
use crate::store::access::Access;
use crate::transfer::{ByteCounters, Transfer};
use crate::wire::{Action, Blocker, Item, Outcome, Settings};

/// The name under which the executable defines [`logic`].
pub const LOGIC: &str = keelfs_job_protocol::logic_name::COPY_LOGIC;
/// The property that names the file of settings.
pub(crate) const SETTINGS_KEY: &str = "distcp.settings";
const GROUP: &str = "DistCp";
/// After this many failures in one task, they probably share one cause, and the job stops.
const FAILURES_MAX: usize = 20;
const HEARTBEAT: Duration = Duration::from_millis(500);

/// The map and the reduce of a copy.
pub fn logic(_: &Properties) -> Result<Logic> {
    Ok(Logic::new().map_loop(CopySplit).reduce(JoinParts(None)).write(Raw))
}

/// The settings, stores and counters of one task.
struct TaskContext {
    settings: Settings,
    access: Access,
    stores: Stores,
    written: Counter,
    compared: Counter,
    read: Counter,
    /// The job succeeds even if files fail, since the driver needs its output. This counter shows
    /// the failures in the job's status.
    failed: Counter,
}

impl TaskContext {
    fn open(task: &Task) -> Result<TaskContext> {
        let Some(path) = task.properties().get(SETTINGS_KEY) else {
            fatal!("only `keelfs distcp` starts this job")
        };
        let mut bytes = Vec::new();
        task.client().open(path)?.read_to_end(&mut bytes)?;
        let mut context = TaskContext {
            settings: Settings::decode(&*bytes)?,
            access: Access(task.launch.credentials.clone()),
            stores: Stores(Vec::new()),
            written: task.counter(GROUP, "bytes written")?,
            compared: task.counter(GROUP, "bytes compared")?,
            read: task.counter(GROUP, "bytes read")?,
            failed: task.counter(GROUP, "files failed")?,
        };
        match task.client().block_on(async |here| context.connect(here).await) {
            Ok(None) => Ok(context),
            Ok(Some(obstacle)) => fatal!("{obstacle}"),
            Err(error) => Err(context.access.redact(&error).into()),
        }
    }

    /// Opens the stores, and checks that this node sees the driver's files. Returns the reason if
    /// it does not, since another attempt would then fail too.
    async fn connect(
        &mut self,
        here: &keelfs_client::Client,
    ) -> keelfs_client::Result<Option<String>> {
        let (settings, stores) = (&self.settings, &mut self.stores);
        for address in &settings.systems {
            stores.open(&System::split(address.as_ref())?.0, here, &self.access).await?;
        }
        let unshared = |path| {
            format!(
                "this node does not see {path:?}; a file:// path must be the same on every DataNode, or add --local to copy from this machine alone"
            )
        };
        if let Some(sample_source) = &settings.sample_source {
            let open =
                || rustix::fs::open(sample_source.path(), OFlags::NONBLOCK, Mode::empty()).err();
            if open() == Some(Errno::ACCESS) {
                return Ok(Some(format!(
                    "tasks on this node cannot read {:?}; it must be open to their uid, and for an ordinary user's also in the setting task_readable; or add --local",
                    sample_source.path()
                )));
            }
            let seen = stores.store(sample_source.system).stat(sample_source.path(), true).await?;
            // Only a directory's version is compared, since that of a file changes with its bytes.
            if !seen
                .is_some_and(|seen| !seen.is_dir() || seen.version == sample_source.entry().version)
            {
                return Ok(Some(unshared(sample_source.path())));
            }
        }
        let has_scratch = stores.has_scratch(settings);
        if has_scratch && stores.target().stat(as_path(&settings.scratch), false).await?.is_none() {
            return Ok(Some(match stores.system(0) {
                System::Local => unshared(as_path(&settings.target)),
                _ => "the copy's hidden directory is gone; has another run of it begun?".into(),
            }));
        }
        let may_write =
            || rustix::fs::access(as_path(&settings.scratch), rustix::fs::Access::WRITE_OK).is_ok();
        if has_scratch && *stores.system(0) == System::Local && !may_write() {
            return Ok(Some("tasks on this node cannot write in the target; it must be open to their uid, and for an ordinary user's also in the setting task_writable; or add --local".into()));
        }
        Ok(None)
    }

    fn copier<'a>(&'a self, task: &Task, counters: &'a dyn ByteCounters) -> Copier<'a> {
        Copier {
            transfer: Transfer::new(&self.stores, &self.settings, counters),
            is_repeat: task.attempt.number > 0,
            creation_dirs: Default::default(),
        }
    }

    fn outcome(&self, item: Item, result: keelfs_client::Result<FileResult>) -> Outcome {
        let failed = Outcome { item: Some(item), ..Outcome::default() };
        match result {
            Ok(FileResult { action, is_open, warnings }) => {
                Outcome { action: action.into(), is_open, warnings, ..failed }
            }
            Err(error) => {
                let may_postpone = self.settings.may_postpone;
                let blocker = if may_postpone { Blocker::of(&error) } else { Blocker::None };
                Outcome { error: self.access.redact(&error), blocker: blocker.into(), ..failed }
            }
        }
    }

    /// Counts the failure of a whole file. A blocked file is not counted, since it gets a second
    /// round.
    fn count_failure(&self, outcome: &Outcome) {
        if outcome.action() == Action::Failed && outcome.blocker() == Blocker::None {
            self.failed.add(1);
        }
    }

    /// Keeps the task from counting as hung while `work` waits for a slow or throttling bucket.
    async fn with_heartbeat<T>(&self, task: &Task, work: impl Future<Output = T>) -> T {
        let beat = async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                if self.stores.is_waiting() {
                    task.note_activity();
                }
            }
        };
        tokio::select! { done = work => done, never = beat => never }
    }
}

impl ByteCounters for TaskContext {
    fn written(&self, bytes: u64) {
        self.written.add(bytes as i64);
    }

    fn compared(&self, bytes: u64) {
        self.compared.add(bytes as i64);
    }

    fn read(&self, bytes: u64) {
        self.read.add(bytes as i64);
    }
}

/// A map's progress: the bytes written, or the weight of the items done if that is more.
struct Progress<'a> {
    task: &'a Task,
    context: &'a TaskContext,
    done: Cell<u64>,
    total: u64,
}

impl Progress<'_> {
    fn show(&self) {
        self.task.set_progress(
            self.done.get().max(self.context.written.get() as u64) as f32 / self.total as f32,
        );
        self.task.note_activity();
    }
}

impl ByteCounters for Progress<'_> {
    fn written(&self, bytes: u64) {
        self.context.written(bytes);
        self.show();
    }

    fn compared(&self, bytes: u64) {
        self.context.compared(bytes);
    }

    fn read(&self, bytes: u64) {
        self.context.read(bytes);
    }
}

struct CopySplit;

impl RecordLoop for CopySplit {
    fn run(&mut self, _: &mut dyn Records, out: &mut Output<'_>) -> Result<()> {
        let task = out.task();
        let (context, items) = (&TaskContext::open(task)?, read_split(task)?);
        let progress =
            Progress { task, context, done: 0.into(), total: items.iter().map(Item::weight).sum() };
        let copier = context.copier(task, &progress);
        let copy = async |item: Item| {
            let (result, digest) = match item.part_bytes {
                0 => (copier.whole(&item).await, None),
                _ => match copier.part(&item).await {
                    Ok(PartState::Ready(digest)) => {
                        (Ok(FileResult::new(Action::Copied, &item)), digest)
                    }
                    other => (other.map(|_| FileResult::new(Action::Skipped, &item)), None),
                },
            };
            progress.done.set(progress.done.get() + item.weight());
            progress.show();
            let digest =
                digest.map(|digest| Bytes::copy_from_slice(digest.as_bytes())).unwrap_or_default();
            Outcome { digest, ..context.outcome(item, result) }
        };
        let outcomes = task.client().block_on(async |_| -> Result<_> {
            let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
            let mut copies = stream::iter(items).map(&copy).buffer_unordered(FILES_AT_ONCE);
            while let Some(outcome) = context.with_heartbeat(task, copies.next()).await {
                // A part gets another chance in the reduce, and a blocked file in the second round.
                let is_final =
                    |item: &&Item| item.part_bytes == 0 && outcome.blocker() == Blocker::None;
                let item = outcome.item.as_ref().filter(is_final);
                if let Some(item) = item
                    .filter(|_| outcome.action() == Action::Failed && !context.settings.keep_going)
                {
                    failures.push(format!(
                        "{:?}: {}",
                        context.stores.address(item.origin()),
                        outcome.error
                    ));
                    if failures.len() == FAILURES_MAX {
                        fatal!(
                            "{FAILURES_MAX} files have failed; -i goes on regardless.\n{}",
                            failures.join("\n")
                        );
                    }
                }
                outcomes.push(outcome);
            }
            context.stores.close().await;
            Ok(outcomes)
        })?;
        for outcome in outcomes {
            if outcome.item.as_ref().is_some_and(|item| item.part_bytes == 0) {
                context.count_failure(&outcome);
            }
            let key = outcome.item.as_ref().filter(|_| task.reduces() > 0).map(|item| &*item.to);
            out.emit(key.unwrap_or_default(), &frame(&outcome))?;
        }
        Ok(())
    }
}

fn read_split(task: &Task) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for piece in task.pieces() {
        let mut plan = task.client().open(as_path(&piece.file.clone().unwrap_or_default().path))?;
        plan.limit_read_ahead(piece.end);
        plan.seek(SeekFrom::Start(piece.start))?;
        for item in messages(BufReader::new(plan.take(piece.end - piece.start))) {
            items.push(item?);
        }
    }
    Ok(items)
}

struct JoinParts(Option<TaskContext>);

impl Reducer for JoinParts {
    fn set_up(&mut self, task: &Task) -> Result<()> {
        self.0 = Some(TaskContext::open(task)?);
        Ok(())
    }

    fn reduce(&mut self, _: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result<()> {
        let (context, task) = (self.0.as_ref().expect("it is set up"), out.task());
        let (mut file, mut parts) = (None, Vec::new());
        while let Some(value) = values.next_value()? {
            let outcome: Outcome = messages(value).next().ok_or("a record is empty")??;
            let Some(item) = outcome.item.as_ref().filter(|item| item.part_bytes > 0) else {
                out.emit(b"", value)?;
                continue;
            };
            parts.resize(item.parts() as usize, PartState::Failed);
            parts[item.part as usize] = match outcome.action() {
                Action::Copied => PartState::Ready(Digest::from_slice(&outcome.digest).ok()),
                Action::Skipped => PartState::Unneeded,
                _ => PartState::Failed,
            };
            file = outcome.item;
        }
        let Some(item) = file else { return Ok(()) };
        let result = task.client().block_on(async |_| {
            context.with_heartbeat(task, context.copier(task, context).join(&item, &parts)).await
        });
        let outcome = context.outcome(item, result);
        context.count_failure(&outcome);
        out.emit(b"", &frame(&outcome))
    }

    fn clean_up(&mut self, out: &mut Output<'_>) -> Result<()> {
        if let Some(context) = &self.0 {
            out.task().client().block_on(async |_| context.stores.close().await);
        }
        Ok(())
    }
}
