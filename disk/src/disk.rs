//! [`Disk`], through which every call to a local file system passes, and its calls on directories.

use std::fs::{self, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

#[cfg(feature = "faults")]
use crate::faults;
use crate::monitor::{CallKind, Monitor};
use crate::operation::{Operation, in_context, parent};
use crate::ring::Ring;

/// How direct writes are issued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// Through io_uring, several at a time.
    Uring,
    /// By one system call after another.
    Plain,
}

/// The handle through which a node uses its local file systems. Clones share one io_uring.
#[derive(Clone)]
pub struct Disk {
    pub(crate) ring: Option<Ring>,
    monitor: Option<Arc<Monitor>>,
    #[cfg(feature = "faults")]
    pub(crate) faults: Option<Arc<faults::Injector>>,
}

/// The size of a file system, and what an ordinary user can still write to it.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub capacity: u64,
    pub available: u64,
    /// The same for every path on one file system.
    pub device: u64,
}

/// Keeps other processes out of a directory until it is dropped.
#[derive(Debug)]
pub struct DirLock {
    _held: fs::File,
}

impl Disk {
    /// Uses `engine` if the kernel allows it, and otherwise says so and uses plain calls.
    pub fn new(engine: Engine) -> Disk {
        let warn = |error: &io::Error| {
            tracing::warn!(%error, "io_uring is unavailable; using plain system calls");
        };
        Disk {
            ring: (engine == Engine::Uring).then(|| Ring::start().inspect_err(warn).ok()).flatten(),
            monitor: None,
            #[cfg(feature = "faults")]
            faults: std::env::var_os(faults::VARIABLE).map(|dir| faults::Injector::new(dir.into())),
        }
    }

    /// A disk that follows the fault rule in `dir`, whatever the environment says.
    #[cfg(feature = "faults")]
    pub fn with_faults(dir: &Path) -> Disk {
        Disk { faults: Some(faults::Injector::new(dir.into())), ..Disk::new(Engine::Plain) }
    }

    /// A clone for the files of one disk, whose calls are timed by `monitor`.
    pub fn monitored_by(&self, monitor: Arc<Monitor>) -> Disk {
        Disk { monitor: Some(monitor), ..self.clone() }
    }

    /// Runs `work`, which uses the disk without going through this type, as one call that is timed.
    pub fn monitored<T>(&self, work: impl FnOnce() -> T) -> T {
        self.timed(CallKind::Metadata, work)
    }

    /// Whether something can be seen at `path`.
    pub fn exists(&self, path: &Path) -> bool {
        self.perform(Operation::Inspect("find"), path, || fs::metadata(path)).is_ok()
    }

    /// The engine in use.
    pub fn engine(&self) -> Engine {
        if self.ring.is_some() { Engine::Uring } else { Engine::Plain }
    }

    /// Renames within one directory, replacing any file at `to`.
    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "one directory's sync must cover a rename");
        self.perform(Operation::Rename { from }, to, || fs::rename(from, to))
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        match self.perform(Operation::Remove, path, || fs::remove_file(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    /// Makes a directory for the owner alone, unless it is there. The caller syncs its parent.
    pub fn create_dir(&self, path: &Path) -> io::Result<()> {
        use std::os::unix::fs::DirBuilderExt;
        if self.monitored(|| path.is_dir()) {
            return Ok(());
        }
        self.perform(Operation::Create, path, || fs::DirBuilder::new().mode(0o700).create(path))
    }

    /// Makes a directory and its parents, durably.
    pub fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let missing: Vec<&Path> =
            path.ancestors().take_while(|dir| !self.monitored(|| dir.is_dir())).collect();
        for dir in missing.into_iter().rev() {
            self.create_dir(dir)?;
            self.sync_dir(parent(dir))?;
        }
        Ok(())
    }

    /// Makes the names in a directory durable.
    pub fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.perform(Operation::SyncDir, dir, || fs::File::open(dir)?.sync_all())
    }

    /// The names in a directory, in no order. Those that are not UTF-8 are not ours.
    pub fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let list = || -> io::Result<Vec<String>> {
            let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().into_string().ok()));
            names.filter_map(Result::transpose).collect()
        };
        self.perform(Operation::Inspect("list"), dir, list)
    }

    /// The space on the file system that holds `path`.
    pub fn space(&self, path: &Path) -> io::Result<Space> {
        let measure = || -> io::Result<Space> {
            let (stats, device) = (rustix::fs::statvfs(path)?, rustix::fs::stat(path)?.st_dev);
            let [capacity, available] =
                [stats.f_blocks, stats.f_bavail].map(|n| n * stats.f_frsize);
            Ok(Space { capacity, available, device })
        };
        self.perform(Operation::Inspect("measure"), path, measure)
    }

    /// Fails with `ResourceBusy` if the directory is locked already.
    pub fn lock_dir(&self, dir: &Path) -> io::Result<DirLock> {
        let held = self.perform(Operation::Inspect("open"), dir, || fs::File::open(dir))?;
        match held.try_lock() {
            Ok(()) => Ok(DirLock { _held: held }),
            Err(TryLockError::Error(error)) => Err(in_context("lock", dir)(error)),
            Err(TryLockError::WouldBlock) => {
                let message =
                    format!("{} is in use by another node, or listed twice", dir.display());
                Err(io::Error::new(ErrorKind::ResourceBusy, message))
            }
        }
    }

    /// Runs `action`, which does `operation` on `path`. The call is timed and open to injected
    /// faults, and its error names the operation and the path.
    pub(crate) fn perform<T>(
        &self,
        operation: Operation<'_>,
        path: &Path,
        action: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let (verb, call) = match operation {
            Operation::Inspect(verb) => (verb, CallKind::Metadata),
            Operation::Read => ("read", CallKind::Read),
            Operation::Write(..) | Operation::Resize(..) => ("write", CallKind::Write),
            Operation::Sync(_) | Operation::SyncDir => ("sync", CallKind::Sync),
            Operation::Create => ("create", CallKind::Metadata),
            Operation::Remove => ("remove", CallKind::Metadata),
            Operation::Rename { .. } => ("rename to", CallKind::Metadata),
        };
        #[cfg(feature = "faults")]
        let action = || match &self.faults {
            Some(faults) => faults.perform(&operation, path, action),
            None => action(),
        };
        self.timed(call, action).map_err(in_context(verb, path))
    }

    pub(crate) fn timed<T>(&self, call: CallKind, action: impl FnOnce() -> T) -> T {
        match &self.monitor {
            Some(monitor) => monitor.time(call, action),
            None => action(),
        }
    }
}
