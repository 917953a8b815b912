//! Feeding a process and reading both its outputs, from one thread.
//!
//! The thread never blocks on any one pipe. If it did block while writing input, a process that is
//! itself blocked on writing its output would never read again.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use keelfs_job_protocol::error::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub(super) const CHUNK_BYTES: usize = 64 * 1024;
const POLL_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// After a command has ended, something that it started may still write to its output. After this
/// much silence the task fails, since its output may be incomplete.
const STRAGGLER_GRACE: Duration = Duration::from_secs(5);

/// Supplies a process's input, and takes its output.
pub(super) trait PipeHandler {
    /// Appends about [`CHUNK_BYTES`] of input, or nothing at its end.
    fn fill(&mut self, input: &mut Vec<u8>) -> Result<()>;
    /// Takes some of the process's standard output. Empty `bytes` mean its end.
    fn take_output(&mut self, bytes: &[u8]) -> Result<()>;
    /// Takes some of the process's standard error. Empty `bytes` mean its end.
    fn take_errors(&mut self, bytes: &[u8]) -> Result<()>;
}

/// Runs a process to its end. Its three standard streams must be pipes. It gets `input` and then
/// what `handler` supplies, for as long as it reads.
pub(super) fn communicate(
    mut child: Child,
    mut input: Vec<u8>,
    handler: &mut dyn PipeHandler,
) -> Result<ExitStatus> {
    let (mut stdin, mut stdout, mut stderr) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let ends = [
        stdin.as_ref().map(AsFd::as_fd),
        stdout.as_ref().map(AsFd::as_fd),
        stderr.as_ref().map(AsFd::as_fd),
    ];
    ends.into_iter().flatten().try_for_each(|end| rustix::io::ioctl_fionbio(end, true))?;
    let (mut sent, mut buffer) = (0, vec![0; CHUNK_BYTES]);
    let (mut status, mut last_output) = (None, Instant::now());
    loop {
        if let Some(pipe) = &mut stdin {
            if sent == input.len() {
                input.clear();
                handler.fill(&mut input)?;
                sent = 0;
            }
            match pipe.write(&input[sent..]) {
                Ok(0) => stdin = None,
                Ok(count) => sent += count,
                Err(error) if error.kind() == ErrorKind::BrokenPipe => stdin = None,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
        if let Some(bytes) = read(&mut stdout, &mut buffer)? {
            handler.take_output(bytes)?;
            last_output = Instant::now();
        }
        read(&mut stderr, &mut buffer)?.map(|bytes| handler.take_errors(bytes)).transpose()?;

        if status.is_none() {
            let all_closed = stdin.is_none() && stdout.is_none() && stderr.is_none();
            status = if all_closed { Some(child.wait()?) } else { child.try_wait()? };
            last_output = Instant::now();
        }
        match status {
            Some(status) if stdout.is_none() || last_output.elapsed() > STRAGGLER_GRACE => {
                // What the command itself wrote is all in the pipe by now, which one read empties.
                read(&mut stderr, &mut buffer)?
                    .map(|bytes| handler.take_errors(bytes))
                    .transpose()?;
                handler.take_errors(&[])?;
                if stdout.is_some() && status.success() {
                    let advice = "`wait` for that process, or redirect its output";
                    return Err(format!(
                        "the command has left a process that holds its output; {advice}"
                    )
                    .into());
                }
                handler.take_output(&[])?;
                return Ok(status);
            }
            _ => {
                let writable = stdin.iter().map(|pipe| PollFd::new(pipe, PollFlags::OUT));
                let readable = stdout.iter().map(AsFd::as_fd).chain(stderr.iter().map(AsFd::as_fd));
                let readable = readable.map(|pipe| PollFd::from_borrowed_fd(pipe, PollFlags::IN));
                let mut pipes: Vec<_> = writable.chain(readable).collect();
                rustix::io::retry_on_intr(|| poll(&mut pipes, Some(&POLL_TIMEOUT)))?;
            }
        }
    }
}

/// Reads what has arrived, if anything. At its end the pipe is closed, and set to `None`.
fn read<'a>(pipe: &mut Option<impl Read>, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
    match pipe.as_mut().map(|pipe| pipe.read(buffer)) {
        Some(Ok(count @ 1..)) => return Ok(Some(&buffer[..count])),
        Some(Ok(0)) => *pipe = None,
        Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => return Err(error),
        _ => {}
    }
    Ok(None)
}
