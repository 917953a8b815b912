//! Changing a file's mode, owner, times or extended attributes for a task, if it may write there.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use keelfs_job_protocol::wire::Confinement;
use libc::c_long;
use rustix::fs::{self as sys, AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::call::{SuspendedCall, name_of};
use crate::paths::existing;

/// The number of `fchmodat2`. It is the same on every architecture, but the `libc` crate lacks it
/// for some.
const SYS_FCHMODAT2: c_long = 452;
const XATTR_BYTES_MAX: u64 = 64 * 1024;

/// How a call's first arguments name its file.
#[derive(Clone, Copy)]
pub(super) enum FileArgument {
    Descriptor,
    Path,
    /// A path whose last part is not followed.
    Link,
    /// A directory and a path, and perhaps `AT_` flags in the argument with this index.
    At(Option<usize>),
}

/// What a call changes. The new value follows the arguments that name the file.
#[derive(Clone, Copy)]
pub(super) enum MetadataChange {
    Mode,
    Owner,
    Times,
    SetXattr,
    RemoveXattr,
}

pub(super) const CALLS: &[(c_long, FileArgument, MetadataChange)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, FileArgument::Path, MetadataChange::Mode),
    (libc::SYS_fchmod, FileArgument::Descriptor, MetadataChange::Mode),
    (libc::SYS_fchmodat, FileArgument::At(None), MetadataChange::Mode),
    (SYS_FCHMODAT2, FileArgument::At(Some(3)), MetadataChange::Mode),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, FileArgument::Path, MetadataChange::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, FileArgument::Link, MetadataChange::Owner),
    (libc::SYS_fchown, FileArgument::Descriptor, MetadataChange::Owner),
    (libc::SYS_fchownat, FileArgument::At(Some(4)), MetadataChange::Owner),
    (libc::SYS_utimensat, FileArgument::At(Some(3)), MetadataChange::Times),
    (libc::SYS_setxattr, FileArgument::Path, MetadataChange::SetXattr),
    (libc::SYS_lsetxattr, FileArgument::Link, MetadataChange::SetXattr),
    (libc::SYS_fsetxattr, FileArgument::Descriptor, MetadataChange::SetXattr),
    (libc::SYS_removexattr, FileArgument::Path, MetadataChange::RemoveXattr),
    (libc::SYS_lremovexattr, FileArgument::Link, MetadataChange::RemoveXattr),
    (libc::SYS_fremovexattr, FileArgument::Descriptor, MetadataChange::RemoveXattr),
];

/// Where a task may change files.
pub(super) struct ChangeableFiles {
    own: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
    /// The shipped files, by device and inode. They are hard-linked into the task's directory, but
    /// other tasks share them, so the task must not change them.
    shipped: Vec<(u64, u64)>,
}

impl ChangeableFiles {
    pub(super) fn new(plan: &Confinement) -> ChangeableFiles {
        let [own, writable, hidden, shipped] =
            [&plan.own, &plan.writable, &plan.hidden, &plan.shipped].map(|paths| existing(paths));
        let shipped = shipped.iter().filter_map(|path| sys::stat(path).ok());
        let shipped = shipped.map(|found| (found.st_dev, found.st_ino)).collect();
        ChangeableFiles { own, writable, hidden, shipped }
    }

    /// Checks and executes one of [`CALLS`] for the task.
    pub(super) fn change(&self, call: &SuspendedCall<'_>) -> Result<()> {
        let known = CALLS.iter().find(|(number, ..)| *number == call.number());
        let &(_, naming, change) = known.ok_or(Errno::NOSYS)?;
        let (file, next) =
            (open(call, naming)?, if let FileArgument::At(_) = naming { 2 } else { 1 });
        let (name, found) = (name_of(&file), sys::fstat(&file)?);
        if self.shipped.contains(&(found.st_dev, found.st_ino)) {
            // Scripts often run `chmod +x` on a shipped file, which is executable already.
            let is_harmless = matches!(change, MetadataChange::Mode) && call.int(next) & 0o222 == 0;
            return if is_harmless { Ok(()) } else { Err(Errno::PERM) };
        } else if found.st_nlink > 0 && !self.may_change(&name) {
            return Err(Errno::PERM);
        }
        match change {
            MetadataChange::Mode => {
                sys::chmod(name, Mode::from_bits_truncate(call.int(next) as u32))
            }
            MetadataChange::Owner => {
                let id = |argument| Some(call.int(argument) as u32).filter(|id| *id != u32::MAX);
                sys::chown(name, id(next).map(Uid::from_raw), id(next + 1).map(Gid::from_raw))
            }
            MetadataChange::Times => {
                sys::utimensat(sys::CWD, name, &times(call, next)?, AtFlags::empty())
            }
            MetadataChange::SetXattr if call.word(next + 2) > XATTR_BYTES_MAX => Err(Errno::TOOBIG),
            MetadataChange::SetXattr => {
                let value = call.bytes(next + 1, call.word(next + 2) as usize)?;
                let flags = XattrFlags::from_bits_retain(call.int(next + 3) as u32);
                sys::setxattr(name, call.string(next)?, &value, flags)
            }
            MetadataChange::RemoveXattr => sys::removexattr(name, call.string(next)?),
        }
    }

    /// Whether the task may change an open file. `name` is the file's link in `/proc`, which gives
    /// its real path.
    fn may_change(&self, name: &str) -> bool {
        fs::read_link(name).is_ok_and(|path| {
            let is_in = |tops: &[PathBuf]| tops.iter().any(|top| path.starts_with(top));
            // The mode of a folder above the node's files decides whether the node can reach them.
            let holds_hidden = self.hidden.iter().any(|hidden| hidden.starts_with(&path));
            // A pipe or a socket has no path.
            path.is_relative()
                || is_in(&self.own)
                || (is_in(&self.writable) && !is_in(&self.hidden) && !holds_hidden)
        })
    }
}

fn open(call: &SuspendedCall<'_>, naming: FileArgument) -> Result<OwnedFd> {
    let (dir, path, flags) = match naming {
        FileArgument::Descriptor => return call.descriptor(call.int(0)),
        // This is how `futimens` calls `utimensat`.
        FileArgument::At(_) if call.word(1) == 0 => return call.descriptor(call.int(0)),
        FileArgument::Path => (libc::AT_FDCWD, call.string(0)?, 0),
        FileArgument::Link => (libc::AT_FDCWD, call.string(0)?, libc::AT_SYMLINK_NOFOLLOW),
        FileArgument::At(flags) => {
            (call.int(0), call.string(1)?, flags.map_or(0, |at| call.int(at)))
        }
    };
    if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
        return match dir {
            libc::AT_FDCWD => call.resolve(dir, b".", OFlags::empty()),
            dir => call.descriptor(dir),
        };
    }
    let follows = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
    call.resolve(dir, path.as_bytes(), if follows { OFlags::empty() } else { OFlags::NOFOLLOW })
}

/// The two `struct timespec` that an argument points to. A null pointer means now.
fn times(call: &SuspendedCall<'_>, argument: usize) -> Result<Timestamps> {
    if call.word(argument) == 0 {
        let now = Timespec { tv_sec: 0, tv_nsec: sys::UTIME_NOW };
        return Ok(Timestamps { last_access: now, last_modification: now });
    }
    let bytes = call.bytes(argument, 32)?;
    let field = |index: usize| i64::from_ne_bytes(bytes.as_chunks().0[index]);
    let time = |first| Timespec { tv_sec: field(first), tv_nsec: field(first + 1) };
    Ok(Timestamps { last_access: time(0), last_modification: time(2) })
}
