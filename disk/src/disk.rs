//! [`Disk`], through which every call to a local file system passes, and its calls on directories.

use std::fs::{self, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use crate::backend::Backend;
#[cfg(feature = "faults")]
use crate::faults;
use crate::monitor::{CallKind, Monitor};
use crate::operation::{Operation, in_context, parent};
use crate::ring::Ring;
use crate::types::{FileInfo, Space};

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
    pub(crate) backend: Backend,
    pub(crate) ring: Option<Ring>,
    monitor: Option<Arc<Monitor>>,
    #[cfg(feature = "faults")]
    pub(crate) faults: Option<Arc<faults::Injector>>,
}

/// Keeps other processes out of a directory until it is dropped.
#[derive(Debug)]
pub struct DirLock {
    _held: Option<fs::File>,
}

impl Disk {
    /// Uses `engine` if the kernel allows it, and otherwise says so and uses plain calls.
    pub fn new(engine: Engine) -> Disk {
        let warn = |error: &io::Error| {
            tracing::warn!(%error, "io_uring is unavailable; using plain system calls");
        };
        Disk {
            backend: Backend::current(),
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
        self.info(path).is_ok()
    }

    pub fn info(&self, path: &Path) -> io::Result<FileInfo> {
        self.perform(Operation::Inspect("find"), path, || self.backend.info(path))
    }

    /// The stand-in for the `sled` database of the volume in `dir`, on a simulated disk.
    #[cfg(feature = "simulation")]
    pub fn simulated_database(&self, dir: &Path) -> Option<Box<dyn crate::simulation::Database>> {
        match &self.backend {
            Backend::Real => None,
            Backend::Simulated(files) => Some(files.database(dir)),
        }
    }

    /// The engine in use.
    pub fn engine(&self) -> Engine {
        if self.ring.is_some() { Engine::Uring } else { Engine::Plain }
    }

    /// Renames within one directory, replacing any file at `to`.
    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "one directory's sync must cover a rename");
        self.perform(Operation::Rename { from }, to, || self.backend.rename(from, to))
    }

    /// Renames a directory within its parent, in place of any directory at `to` and all that is in
    /// it. The fault journal cannot undo this, and does not see it.
    pub fn rename_dir(&self, from: &Path, to: &Path) -> io::Result<()> {
        let rename = || {
            if self.backend.info(to).is_ok() {
                self.backend.remove_tree(to)?;
            }
            self.backend.rename(from, to)
        };
        self.monitored(rename).map_err(in_context("rename to", to))
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        match self.perform(Operation::Remove, path, || self.backend.remove(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    /// Makes a directory for the owner alone, unless it is there. The caller syncs its parent.
    pub fn create_dir(&self, path: &Path) -> io::Result<()> {
        if self.is_dir(path) {
            return Ok(());
        }
        match self.perform(Operation::Create, path, || self.backend.create_dir(path)) {
            // Another thread or process was quicker, as when two volumes open in one new folder.
            Err(error) if error.kind() == ErrorKind::AlreadyExists && self.is_dir(path) => Ok(()),
            outcome => outcome,
        }
    }

    fn is_dir(&self, path: &Path) -> bool {
        self.monitored(|| self.backend.info(path)).is_ok_and(|found| found.is_dir)
    }

    /// Makes a directory and its parents, durably, even if they are there already.
    pub fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        let path = std::path::absolute(path)?;
        let missing: Vec<&Path> = path.ancestors().take_while(|dir| !self.is_dir(dir)).collect();
        // An earlier process may have made the last directory that is there, and died before the
        // sync. A power cut would then take away that directory, with all that is stored in it.
        if let Some(above) = path.ancestors().nth(missing.len() + 1) {
            self.sync_dir(above).or_else(|error| match error.kind() {
                // No process of ours has made a directory where it cannot sync one.
                PermissionDenied | ReadOnlyFilesystem | InvalidInput => Ok(()),
                _ => Err(error),
            })?;
        }
        for dir in missing.into_iter().rev() {
            self.create_dir(dir)?;
            self.sync_dir(parent(dir))?;
        }
        Ok(())
    }

    /// Makes the names in a directory durable.
    pub fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.perform(Operation::SyncDir, dir, || self.backend.sync_dir(dir))
    }

    /// The names in a directory, in no order. Those that are not UTF-8 are not ours.
    pub fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.perform(Operation::Inspect("list"), dir, || self.backend.list(dir))
    }

    /// The space on the file system that holds `path`.
    pub fn space(&self, path: &Path) -> io::Result<Space> {
        self.perform(Operation::Inspect("measure"), path, || self.backend.space(path))
    }

    /// Fails with `ResourceBusy` if the directory is locked already.
    pub fn lock_dir(&self, dir: &Path) -> io::Result<DirLock> {
        let held = self.perform(Operation::Inspect("open"), dir, || self.backend.open_dir(dir))?;
        match held.as_ref().map_or(Ok(()), fs::File::try_lock) {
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

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn threads_may_make_the_same_parents_at_once_but_no_directory_replaces_a_file() {
        let (home, disk) = (tempfile::tempdir().unwrap(), Disk::new(Engine::Plain));
        let start = Barrier::new(4);
        for round in 0..20 {
            let parent = home.path().join(format!("{round}/a/b"));
            std::thread::scope(|scope| {
                for own in ["one", "two", "three", "four"].map(|name| parent.join(name)) {
                    let (start, disk) = (&start, &disk);
                    scope.spawn(move || {
                        start.wait();
                        disk.create_dir_all(&own).unwrap();
                    });
                }
            });
            assert_eq!(disk.list(&parent).unwrap().len(), 4);
        }
        let file = home.path().join("file");
        disk.create(&file).unwrap();
        assert_eq!(disk.create_dir_all(&file).unwrap_err().kind(), ErrorKind::AlreadyExists);
    }
}
