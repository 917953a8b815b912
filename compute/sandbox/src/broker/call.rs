//! A system call that a task's thread is suspended in: copying its arguments, and answering it.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use libc::{c_long, seccomp_notif, seccomp_notif_resp};
use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::processes;

#[derive(Clone, Copy)]
pub(super) struct SuspendedCall<'a> {
    listener: BorrowedFd<'a>,
    request: seccomp_notif,
}

impl<'a> SuspendedCall<'a> {
    pub(super) fn receive(listener: BorrowedFd<'a>) -> Option<SuspendedCall<'a>> {
        // SAFETY: the structure holds only integers, and the kernel demands that they be zero.
        let mut request: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills in one `seccomp_notif`.
        let status = unsafe {
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut request)
        };
        (status == 0).then_some(SuspendedCall { listener, request })
    }

    pub(super) fn number(&self) -> c_long {
        self.request.data.nr.into()
    }

    /// An argument that is a pointer or a size. Arguments count from 0.
    pub(super) fn word(&self, argument: usize) -> u64 {
        self.request.data.args[argument]
    }

    /// An argument of the type `int`, of which the kernel ignores the upper half.
    pub(super) fn int(&self, argument: usize) -> i32 {
        self.word(argument) as i32
    }

    /// The `length` bytes that an argument points to.
    pub(super) fn bytes(&self, argument: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.memory()?.read_exact_at(&mut bytes, self.word(argument)).map_err(|_| Errno::FAULT)?;
        Ok(bytes)
    }

    /// The C string that an argument points to.
    pub(super) fn string(&self, argument: usize) -> Result<CString> {
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        // The read is short if the memory ends before that.
        let read = self.memory()?.read_at(&mut bytes, self.word(argument));
        bytes.truncate(read.map_err(|_| Errno::FAULT)?);
        bytes.truncate(memchr::memchr(0, &bytes).ok_or(Errno::NAMETOOLONG)?);
        Ok(CString::new(bytes).expect("it was cut at its first zero"))
    }

    /// A copy of one of the caller's descriptors.
    pub(super) fn descriptor(&self, number: i32) -> Result<OwnedFd> {
        let process = Pid::from_raw(self.request.pid as i32).and_then(processes::of_thread);
        let process = pidfd_open(process.ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        self.check_waiting()?;
        pidfd_getfd(process, number, PidfdGetfdFlags::empty())
    }

    /// What `path` means to the caller, starting at its descriptor `dir` or at `AT_FDCWD`. The
    /// result is opened with `O_PATH`, so it stays the same file whatever is renamed afterwards.
    pub(super) fn resolve(&self, dir: i32, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
        let (own, flags) =
            (format!("/proc/{}/", self.request.pid), flags | OFlags::PATH | OFlags::CLOEXEC);
        // The C library uses `/proc/self/fd/N` to change an open file. Here `self` would be the
        // broker, so name the task instead.
        let path = match path.strip_prefix(b"/proc/self/") {
            Some(rest) => [own.as_bytes(), rest].concat(),
            None => path.to_vec(),
        };
        let start = match dir {
            _ if path.starts_with(b"/") => return openat(CWD, path, flags, Mode::empty()),
            libc::AT_FDCWD => {
                openat(CWD, own + "cwd", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?
            }
            dir => self.descriptor(dir)?,
        };
        openat(start, path, flags, Mode::empty())
    }

    /// Makes the task's call return `outcome`, without the kernel executing it.
    pub(super) fn finish(&self, outcome: Result<()>) {
        self.answer(outcome.err().map_or(0, |errno| -errno.raw_os_error()), 0);
    }

    /// Lets the kernel execute the task's call. That is safe only if the check has read none of the
    /// task's memory, which another thread could change.
    pub(super) fn resume(&self) {
        self.answer(0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    fn answer(&self, error: i32, flags: u32) {
        let answer = seccomp_notif_resp { id: self.request.id, val: 0, error, flags };
        // SAFETY: this request reads one `seccomp_notif_resp`. It fails if the caller has been
        // killed.
        unsafe {
            libc::ioctl(
                self.listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw const answer,
            )
        };
    }

    fn memory(&self) -> Result<File> {
        let memory = File::open(format!("/proc/{}/mem", self.request.pid));
        self.check_waiting()?;
        memory.map_err(|_| Errno::ACCESS)
    }

    /// Fails unless the caller is still suspended. If it has died, its pid may belong to another
    /// process, and so may whatever was just opened by that pid.
    fn check_waiting(&self) -> Result<()> {
        let (listener, id) = (self.listener.as_raw_fd(), self.request.id);
        // SAFETY: this request reads one `u64`.
        let status =
            unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) };
        if status == 0 { Ok(()) } else { Err(Errno::SRCH) }
    }
}

/// A name by which this process can reach an open file, even one that was opened with `O_PATH`.
pub(super) fn name_of(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
