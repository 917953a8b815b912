//! A task's process: one attempt of one map or reduce, from its assignment to its last report.
//!
//! The runner writes the assignment to a file, and passes a socket as standard input. The job's
//! code runs on the main thread, while another thread sends reports through that socket. After the
//! last report the process waits, so that the runner can find and kill all that it has started.

mod pipeline;
mod selection;
mod split_records;

use std::any::Any;
use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use keelfs_job_protocol::error::{Fatal, Result, unless_gone};
use keelfs_job_protocol::properties::Properties;
use keelfs_job_protocol::wire::{Assignment, AttemptResult, MapOutput, Report};
use keelfs_sandbox::processes;
use prost::Message;
use rustix::process::{Resource, Rlimit, getpid, set_child_subreaper, setrlimit};

use crate::logic::Logic;
use crate::metrics::TaskMetrics;
use crate::task::Task;

const REPORT_INTERVAL: Duration = Duration::from_millis(200);
const ERROR_CHARS_MAX: usize = 4000;

/// Builds a job's logic from its name and its properties.
pub type Define<'a> = &'a dyn Fn(&str, &Properties) -> Result<Logic>;

/// Runs the attempt that the file `assignment` describes. This returns only if there is no runner
/// to report to.
pub fn main(assignment: &Path, define: Define<'_>) -> Result<Infallible> {
    let bytes = bytes::Bytes::from(std::fs::read(assignment)?);
    // The assignment can hold credentials, which should not lie on the disk while the task runs.
    std::fs::remove_file(assignment)?;
    let assignment = Assignment::decode(bytes)?;
    let runner = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // The job's code, and what it starts, must not read from the runner's socket.
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    set_child_subreaper(Some(getpid()))?;
    let (metrics, (finish, finished)) = (Arc::<TaskMetrics>::default(), mpsc::channel());
    // Even if the job's code crashes the process at once, the runner has had a report.
    (&runner).write_all(&metrics.report().encode_length_delimited_to_vec())?;
    let reporter = std::thread::spawn({
        let metrics = metrics.clone();
        move || report(runner, &metrics, &finished)
    });

    let outcome = catch_unwind(AssertUnwindSafe(|| attempt(assignment, metrics.clone(), define)));
    let fingerprint = metrics.fingerprint.load(Ordering::Relaxed);
    let mut ended =
        AttemptResult { counts: metrics.counts(), fingerprint, ..AttemptResult::default() };
    let output = outcome.unwrap_or_else(|panic| Err(panic_message(&*panic).into())).unwrap_or_else(
        |error| {
            let message = error.to_string().chars().take(ERROR_CHARS_MAX).collect::<String>();
            ended.error =
                if message.is_empty() { "an error with no message".into() } else { message };
            ended.fatal = Fatal::is_cause_of(&error);
            None
        },
    );
    io::stdout().flush()?;
    finish.send(Report { ended: Some(ended), output, ..metrics.report() })?;
    reporter.join().map_err(|_| "the reporter panicked".into())
}

fn panic_message(panic: &(dyn Any + Send)) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    match formatted.or(panic.downcast_ref::<&str>().copied()) {
        Some(message) => format!("the task panicked: {message}"),
        None => "the task panicked".into(),
    }
}

fn attempt(
    assignment: Assignment,
    metrics: Arc<TaskMetrics>,
    define: Define<'_>,
) -> Result<Option<MapOutput>> {
    let task = Task::new(assignment, metrics)?;
    // The runner checks the task's resident memory only a few times a second. If memory grows
    // faster than that, the limit on data and the raised OOM score make the task fail, and not the
    // node.
    let data = Some(4 * task.memory_limit() + (1 << 30));
    // This fails if a lower limit is in force already, which serves as well.
    let _ = setrlimit(Resource::Data, Rlimit { current: data, maximum: data });
    processes::raise_oom_score();

    let mut logic = define(&task.spec().logic, task.properties())?;
    if let Some(selection) = &task.selection {
        if !selection.describe.is_empty() {
            // A run that only describes records drops the mappers, since setting one up can have
            // side effects.
            logic.mappers.clear();
            logic.reduced_mappers.clear();
        }
        // An earlier process of this attempt may have made the output directory.
        unless_gone(task.client().remove_all(task.output_dir()))?;
    }
    // The parent directory is removed when the job ends, and a late task must not make it again.
    task.client().create_dir(task.output_dir(), 0o755)?;
    let output =
        if task.is_map() { pipeline::map(&task, logic)? } else { pipeline::reduce(&task, logic)? };
    task.client().close()?;
    // Dropping the task's client would wait for the shuffle's fetching threads.
    std::mem::forget(task);
    Ok(output)
}

/// Sends reports until the runner kills the process. If the runner dies first, this function ends
/// the task and all that the task has started.
fn report(
    mut runner: UnixStream,
    metrics: &TaskMetrics,
    finished: &mpsc::Receiver<Report>,
) -> Infallible {
    loop {
        let report = finished.recv_timeout(REPORT_INTERVAL).unwrap_or_else(|_| metrics.report());
        let sent = runner.write_all(&report.encode_length_delimited_to_vec());
        if sent.is_err() || report.ended.is_some() {
            // The runner sends nothing, so this returns when it is gone.
            let _ = runner.read(&mut [0]);
            processes::kill_descendants(getpid());
            std::process::exit(1);
        }
    }
}
