//! A `/dev/shm` of the task's own, where POSIX semaphores and shared memory live.
//!
//! Python's `multiprocessing` cannot make a lock without it. The machine's is no use: all ordinary
//! users' tasks have one uid, so each could read the others' objects, and what a killed task left
//! there would take memory for ever. So the task gets a tmpfs in its own mount namespace, which
//! ends with its last process, and which the runner [counts](crate::processes::footprint) as the
//! task's memory.
//!
//! A node that may not mount makes a user namespace first (see `user_namespaces(7)`), in which the
//! task keeps its uid. Some distributions and container runtimes forbid that, and the task then has
//! none.

use std::ffi::CString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use keelfs_job_protocol::wire::Confinement;
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, mount};
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

use super::mounts::unshare_mounts;
use crate::paths::existing;
use crate::processes::SHARED_MEMORY_DIR;

/// The most files in the tmpfs. Each takes about 1 KiB of kernel memory, which is not counted as
/// the task's.
const OBJECTS_MAX: u32 = 16_384;
const FLAGS: MountFlags = MountFlags::NODEV.union(MountFlags::NOSUID);

/// Where the task's tmpfs goes, if it is to have one. It must not cover what the task has been
/// given: the machine's own `/dev/shm` through `task_writable`, or its directories on a volume
/// there.
pub(super) fn place(plan: &Confinement) -> Option<PathBuf> {
    let dir = Path::new(SHARED_MEMORY_DIR).canonicalize().ok()?;
    let mut given =
        [&plan.own, &plan.readable, &plan.writable].into_iter().flat_map(|paths| existing(paths));
    let can_mount = plan.mounts || plan.user_namespace;
    (!plan.trusted && can_mount && !given.any(|path| path.starts_with(&dir))).then_some(dir)
}

/// With `plan.mounts`, the process must have its own mount namespace already.
pub(super) fn mount_own(dir: &Path, plan: &Confinement) -> io::Result<()> {
    if !plan.mounts {
        OwnIds::new().enter_namespaces()?;
    }
    let bytes = plan.shared_memory_bytes;
    let options = CString::new(format!("mode=1777,size={bytes},nr_inodes={OBJECTS_MAX}"))?;
    Ok(mount("tmpfs", dir, "tmpfs", FLAGS, &*options)?)
}

/// Whether a task could mount its tmpfs in a user namespace. Every step is tried in a child
/// process: under AppArmor the first step can succeed and the next fail, and a process cannot leave
/// a user namespace.
pub(super) fn works_in_user_namespace() -> bool {
    let (ids, mut child) = (OwnIds::new(), Command::new("/bin/sh"));
    let dir = CString::new(SHARED_MEMORY_DIR).expect("it has no NUL byte");
    let rehearse = move || {
        ids.enter_namespaces()?;
        Ok(mount(c"tmpfs", &*dir, c"tmpfs", FLAGS, c"size=4k")?)
    };
    // SAFETY: `rehearse` makes only system calls, on strings that were made before the fork. It
    // neither allocates nor takes a lock.
    unsafe { child.pre_exec(rehearse) };
    child.args(["-c", ":"]).status().is_ok_and(|status| status.success())
}

/// The lines that map this process's user and group to themselves, which is all that an ordinary
/// user may map. Files of other users then seem to belong to `nobody`.
struct OwnIds {
    user: String,
    group: String,
}

impl OwnIds {
    fn new() -> OwnIds {
        let line = |id: u32| format!("{id} {id} 1");
        OwnIds { user: line(geteuid().as_raw()), group: line(getegid().as_raw()) }
    }

    /// The process must have one thread.
    fn enter_namespaces(&self) -> io::Result<()> {
        // SAFETY: only unsharing the table of descriptors is unsound, and this flag does not.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER) }?;
        for (file, line) in [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", &self.user),
            (c"/proc/self/gid_map", &self.group),
        ] {
            let file = rustix::fs::open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(file, line.as_bytes())?;
        }
        unshare_mounts()
    }
}
