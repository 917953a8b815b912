//! The broker: the parent process of an ordinary user's task, which makes some system calls on the
//! task's behalf.
//!
//! Landlock cannot tell one network address from another, and does not cover `chmod`, `chown` and
//! similar calls. A seccomp filter cannot check those calls either, because it sees only registers,
//! and addresses and paths are in memory. So the `filter` suspends such a call and passes it to the
//! broker (see `seccomp_unotify(2)`). For example, when the task calls `connect`:
//!
//! 1. The kernel suspends the task's thread, and notifies the broker.
//! 2. The broker copies the address from the task's memory, and duplicates the task's socket.
//! 3. The broker asks the runner whether the address is allowed.
//! 4. The broker connects the duplicate to its copy of the address, or refuses.
//! 5. The task's call returns the broker's result.
//!
//! It would be simpler to check the address and let the task's own call continue. But another
//! thread of the task could change the address between the check and the call. So only calls that
//! are checked by their registers alone, such as `kill`, are allowed to continue. Likewise a path
//! is opened once, and the open file is both checked and changed.
//!
//! # Invariants
//!
//! - The broker has the task's user and mounts, and no capabilities. A call that it makes gains no
//!   right that the task's user lacks.
//! - The broker is outside the task's Landlock domain, so the task cannot trace it.
//! - Only the broker holds the filter's listener, so the task cannot answer its own calls.
//! - The broker is a subreaper. When the task ends or the runner goes away, the broker kills
//!   everything that the task has started.

mod call;
mod filter;
mod metadata;
mod sockets;

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use call::SuspendedCall;
pub(crate) use filter::forbid_connections;
use keelfs_job_protocol::wire::Confinement;
use metadata::ChangeableFiles;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{
    DumpableBehavior, Pid, PidfdFlags, PidfdGetfdFlags, WaitOptions, getpid, pidfd_getfd,
    pidfd_open, set_child_subreaper, set_dumpable_behavior, setsid, waitpid,
};
pub use sockets::DNS_PORT;
use sockets::SocketBroker;

use crate::processes;

/// The task's end of the exchange in which the broker takes over the filter's descriptor.
pub(crate) struct Handover(UnixStream);

/// Why this machine cannot run a broker, if it cannot.
pub(crate) fn obstacle() -> Option<&'static str> {
    let copy_own = |own: OwnedFd| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty());
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if !filter::is_supported() {
        Some("it needs seccomp, on x86-64, AArch64 or RISC-V")
    } else if pidfd_open(getpid(), PidfdFlags::empty()).and_then(copy_own).is_err() {
        Some("the system call pidfd_getfd is denied; in a container, add the capability SYS_PTRACE")
    } else if yama.trim().parse().is_ok_and(|scope: u32| scope > 1) {
        Some("it needs kernel.yama.ptrace_scope to be 0 or 1")
    } else {
        None
    }
}

/// Turns this process into the broker, and returns only in its child, which goes on as the task.
/// The process must have one thread, and its standard output must be the broker's socket to the
/// runner.
pub(crate) fn fork(plan: &Confinement) -> io::Result<Handover> {
    let runner = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(io::stderr())?;
    let (brokers_end, tasks_end) = UnixStream::pair()?;
    set_child_subreaper(Some(getpid()))?;
    // SAFETY: the process has one thread, so the child inherits no lock that another thread holds.
    let forked = unsafe { libc::fork() };
    if forked < 0 {
        return Err(io::Error::last_os_error());
    }
    let Some(task) = Pid::from_raw(forked) else {
        // In a session of its own, the task can join no process group but those that it makes.
        setsid()?;
        return Ok(Handover(tasks_end));
    };
    drop(tasks_end);
    let Err(error) = serve(task, brokers_end, runner, plan);
    processes::kill_descendants(getpid());
    Err(io::Error::other(format!("the sandbox's broker: {error}")))
}

impl Handover {
    /// Puts the task under the filter, and hands the listener to the broker. The task must have set
    /// `no_new_privs`, as entering a Landlock domain does.
    pub(crate) fn install_filter(
        mut self,
        plan: &Confinement,
        landlock_scopes_signals: bool,
    ) -> io::Result<()> {
        let listener = filter::for_task(plan, landlock_scopes_signals).install()?;
        self.0.write_all(&listener.as_raw_fd().to_ne_bytes())?;
        // Wait until the broker has the listener. The task's own copy is then closed, since the
        // task could answer its own calls with it.
        self.0.read_exact(&mut [0])
    }
}

fn serve(
    task: Pid,
    mut handover: UnixStream,
    runner: UnixStream,
    plan: &Confinement,
) -> io::Result<Infallible> {
    let (process, mut number) = (pidfd_open(task, PidfdFlags::empty())?, [0; 4]);
    if handover.read_exact(&mut number).is_err() {
        // The task has failed to confine itself, and has said why.
        return exit_as(task);
    }
    let listener = pidfd_getfd(&process, i32::from_ne_bytes(number), PidfdGetfdFlags::empty())?;
    handover.write_all(&[1])?;
    let (files, sockets) =
        (ChangeableFiles::new(plan), SocketBroker::new(plan, runner.try_clone()?));
    std::thread::scope(|scope| {
        loop {
            let mut events = [
                PollFd::new(&process, PollFlags::IN),
                PollFd::new(&runner, PollFlags::RDHUP),
                PollFd::new(&listener, PollFlags::IN),
            ];
            retry_on_intr(|| poll(&mut events, None))?;
            let [task_ended, runner_left, calls] = events.map(|event| event.revents());
            if !(task_ended | runner_left).is_empty() || !calls.contains(PollFlags::IN) {
                return exit_as(task);
            }
            // The call is gone if a signal has interrupted the caller.
            let Some(call) = SuspendedCall::receive(listener.as_fd()) else { continue };
            if call.number() == libc::SYS_connect {
                // Connecting may block, so it gets a thread. The caller's thread is suspended
                // meanwhile, so the task's limit on threads also bounds the broker's.
                let sockets = &sockets;
                let connect = move || call.finish(sockets.connect(&call));
                if std::thread::Builder::new().spawn_scoped(scope, connect).is_err() {
                    call.finish(Err(Errno::AGAIN));
                }
            } else if call.number() == libc::SYS_listen {
                call.finish(sockets.listen(&call));
            } else if let Some(target) = filter::target_process(&call) {
                match check_target(target) {
                    // The target is in a register, which no other thread can change.
                    Ok(()) => call.resume(),
                    refusal => call.finish(refusal),
                }
            } else {
                call.finish(files.change(&call));
            }
        }
    })
}

/// Allows a task to signal, reschedule or limit only its own processes. A negative `target` names a
/// process group.
fn check_target(target: i32) -> Result<(), Errno> {
    let id = target.checked_abs().and_then(Pid::from_raw).filter(|_| target != -1);
    let id = id.ok_or(Errno::PERM)?;
    let is_own = match target < 0 {
        true => id != getpid() && processes::has_group(getpid(), id),
        false => processes::is_descendant(id, getpid()).ok_or(Errno::SRCH)?,
    };
    is_own.then_some(()).ok_or(if target < 0 { Errno::SRCH } else { Errno::PERM })
}

/// Kills the task's remaining processes, and exits with the status or signal of its first process,
/// which the runner is waiting to see.
fn exit_as(task: Pid) -> io::Result<Infallible> {
    processes::kill_descendants(getpid());
    let status = waitpid(Some(task), WaitOptions::empty())?.map(|(_, status)| status);
    if let Some(signal) = status.and_then(|status| status.terminating_signal()) {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        // SAFETY: restoring a signal's default action and raising it touch no memory.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    std::process::exit(status.and_then(|status| status.exit_status()).unwrap_or(1))
}
