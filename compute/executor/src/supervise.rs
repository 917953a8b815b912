//! Watching a task's process until it reports its end, dies, or passes a limit, and then killing it
//! with all that it has started.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::wire::Report;
use keelfs_net::data::frame;
use keelfs_net::threads::blocking;
use keelfs_sandbox::processes::{self, Footprint};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use crate::live_attempt::LiveAttempt;
use crate::log::Log;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// How long to wait for the end of the log once the task is dead. Only a process that has escaped
/// from the task's process tree can keep the log open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) memory: u64,
    pub(crate) threads: u64,
    pub(crate) silence: Option<Duration>,
    pub(crate) deadline: Option<Instant>,
}

/// The task has passed one of its [`Limits`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct OverLimit(String);

/// Runs `command` as a task's process, and returns its last report. With `echo`, what goes to `log`
/// also goes to this process's standard error. `broker` is the socket for the task's broker, if it
/// is to have one.
pub(crate) async fn run(
    command: Command,
    broker: Option<OwnedFd>,
    limits: Limits,
    live: &LiveAttempt,
    log: &Mutex<Log>,
    echo: bool,
) -> Result<Report> {
    let (mut child, reports, errors) =
        spawn(command, broker).await.map_err(|error| format!("start: {error}"))?;
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or("it has no process")?;
    *live.process.lock() = Some(pid);
    let mut logging = std::pin::pin!(futures::future::maybe_done(read_log(errors, log, echo)));
    let outcome: Result<_> = tokio::select! {
        last = read_reports(reports, live) => Ok(last),
        broken = watch(pid, limits, live) => Err(OverLimit(broken).into()),
        reason = live.evicted() => Err(reason.into()),
        () = live.stop.cancelled() => Err("it was stopped".into()),
        never = async { logging.as_mut().await; std::future::pending().await } => never,
    };

    // The task's process is stopped, and killed last. It is a subreaper, so while it lives, orphans
    // become its children and can be found.
    let _ = kill_process(pid, Signal::STOP);
    blocking(move || processes::kill_descendants(pid)).await;
    // This fails only if the process group is empty.
    let _ = kill_process_group(pid, Signal::KILL);
    *live.process.lock() = None;
    let status = child.wait().await?;
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, logging).await;
    Ok(outcome?.ok_or_else(|| format!("the task's process ended without a result ({status})"))?)
}

async fn spawn(
    mut command: Command,
    broker: Option<OwnedFd>,
) -> io::Result<(Child, UnixStream, pipe::Receiver)> {
    let ((ours, theirs), (log, log_input)) = (std::os::unix::net::UnixStream::pair()?, io::pipe()?);
    // The broker takes its socket from standard output, and puts the log in its place.
    let output = broker.map_or_else(|| log_input.try_clone().map(OwnedFd::from), Ok)?;
    command.stdin(OwnedFd::from(theirs)).stdout(output).stderr(log_input);
    command.process_group(0);
    let mut tries = 0;
    let child = loop {
        match command.spawn() {
            // The program was just written, and another task's process, between its fork and its
            // exec, still has the file open for writing.
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy && tries < 10 => {
                tries += 1;
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
            spawned => break spawned?,
        }
    };
    ours.set_nonblocking(true)?;
    Ok((child, UnixStream::from_std(ours)?, pipe::Receiver::from_owned_fd(log.into())?))
}

/// Reads reports until the last one, or returns `None` if the process ends before that.
async fn read_reports(socket: UnixStream, live: &LiveAttempt) -> Option<Report> {
    let mut socket = BufReader::new(socket);
    loop {
        let report: Report = frame::read(&mut socket).await.ok()?;
        *live.report.lock() = Some(report.clone());
        if report.ended.is_some() {
            return Some(report);
        }
    }
}

async fn read_log(mut errors: pipe::Receiver, log: &Mutex<Log>, echo: bool) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(count @ 1..) = errors.read(&mut buffer).await {
        log.lock().push(&buffer[..count]);
        if echo {
            // The job goes on even if nobody reads standard error.
            let _ = io::stderr().write_all(&buffer[..count]);
        }
    }
}

/// Checks the task against its limits, and returns the reason once it has passed one.
async fn watch(pid: Pid, limits: Limits, live: &LiveAttempt) -> String {
    let (mut activity, mut since) = (0, Instant::now());
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        let Footprint { memory_bytes, threads } =
            blocking(move || processes::footprint(pid, limits.memory)).await;
        if threads > limits.threads {
            let limit = limits.threads;
            return format!(
                "it had {threads} processes and threads, and its limit is {limit} (task_processes)"
            );
        } else if memory_bytes > limits.memory {
            let (used, limit) = (memory_bytes >> 20, limits.memory >> 20);
            return format!("it used {used} MiB of memory, and its limit is {limit} MiB");
        } else if limits.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return "its time has run out".into();
        }
        let now = live.report.lock().as_ref().map_or(0, |report| report.activity);
        if std::mem::replace(&mut activity, now) != now {
            since = Instant::now();
        } else if let Some(limit) = limits.silence.filter(|limit| since.elapsed() > *limit) {
            return format!("it made no progress for {limit:?} (mapreduce.task.timeout)");
        }
    }
}
