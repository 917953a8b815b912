//! The one seam between KeelFS and local disks.
//!
//! Everything that changes a stored byte or name goes through a [`Disk`], so that the `faults`
//! feature can fail it, or take it back in a simulated power cut. Calls block, and their errors name
//! the path. Bytes are durable after [`File::sync`], and names after [`Disk::sync_dir`].
//!
//! This crate is internal to KeelFS, and its interface changes without notice. Programs use
//! `keelfs-client` and `keelfs-compute`.

mod buffer;
mod direct;
#[cfg(feature = "faults")]
pub mod faults;
mod file;
mod monitor;
mod ring;

use std::fs::{self, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

pub use buffer::{Buffer, BufferPool};
pub use direct::{DIRECT_ALIGN, DirectFile, PendingWrite};
pub use file::{File, Replacement, TEMPORARY_SUFFIX, temporary};
use monitor::Call;
pub use monitor::Monitor;
use ring::Ring;

/// How direct writes are issued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// Through io_uring, several at a time.
    Uring,
    /// By one system call after another.
    Plain,
}

/// The way to the local file systems. Clones share it.
#[derive(Clone)]
pub struct Disk {
    ring: Option<Ring>,
    monitor: Option<Arc<Monitor>>,
    #[cfg(feature = "faults")]
    faults: Option<Arc<faults::Injector>>,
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

/// A step that a test can make go wrong.
#[cfg_attr(not(feature = "faults"), expect(dead_code, reason = "only faults look inside"))]
enum Step<'a> {
    /// Opening a file, or asking about one.
    Inspect(&'static str),
    Read,
    Write(&'a fs::File, std::ops::Range<u64>),
    Resize(&'a fs::File, u64),
    Sync(&'a fs::File),
    Create,
    Remove,
    Rename {
        from: &'a Path,
    },
    SyncDir,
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

    /// A clone for the files of one disk, whose calls are timed by `monitor`.
    pub fn monitored_by(&self, monitor: Arc<Monitor>) -> Disk {
        Disk { monitor: Some(monitor), ..self.clone() }
    }

    /// Runs `work`, which uses the disk without going through this type, as one call that is timed.
    pub fn monitored<T>(&self, work: impl FnOnce() -> T) -> T {
        self.timed(Call::Metadata, work)
    }

    /// Whether something can be seen at `path`.
    pub fn exists(&self, path: &Path) -> bool {
        self.perform(Step::Inspect("find"), path, || fs::metadata(path)).is_ok()
    }

    /// The engine in use.
    pub fn engine(&self) -> Engine {
        if self.ring.is_some() { Engine::Uring } else { Engine::Plain }
    }

    /// Renames within one directory, replacing any file at `to`.
    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "one directory's sync must cover a rename");
        self.perform(Step::Rename { from }, to, || fs::rename(from, to))
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        match self.perform(Step::Remove, path, || fs::remove_file(path)) {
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
        self.perform(Step::Create, path, || fs::DirBuilder::new().mode(0o700).create(path))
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
        self.perform(Step::SyncDir, dir, || fs::File::open(dir)?.sync_all())
    }

    /// The names in a directory, in no order. Those that are not UTF-8 are not ours.
    pub fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let list = || -> io::Result<Vec<String>> {
            let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().into_string().ok()));
            names.filter_map(Result::transpose).collect()
        };
        self.perform(Step::Inspect("list"), dir, list)
    }

    /// The space on the file system that holds `path`.
    pub fn space(&self, path: &Path) -> io::Result<Space> {
        let measure = || -> io::Result<Space> {
            let (stats, device) = (rustix::fs::statvfs(path)?, rustix::fs::stat(path)?.st_dev);
            let [capacity, available] =
                [stats.f_blocks, stats.f_bavail].map(|n| n * stats.f_frsize);
            Ok(Space { capacity, available, device })
        };
        self.perform(Step::Inspect("measure"), path, measure)
    }

    /// Fails with `ResourceBusy` if the directory is locked already.
    pub fn lock_dir(&self, dir: &Path) -> io::Result<DirLock> {
        let held = self.perform(Step::Inspect("open"), dir, || fs::File::open(dir))?;
        match held.try_lock() {
            Ok(()) => Ok(DirLock { _held: held }),
            Err(TryLockError::Error(error)) => Err(about("lock", dir)(error)),
            Err(TryLockError::WouldBlock) => {
                let message =
                    format!("{} is in use by another node, or listed twice", dir.display());
                Err(io::Error::new(ErrorKind::ResourceBusy, message))
            }
        }
    }

    fn perform<T>(
        &self,
        step: Step<'_>,
        path: &Path,
        action: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let (verb, call) = match step {
            Step::Inspect(verb) => (verb, Call::Metadata),
            Step::Read => ("read", Call::Read),
            Step::Write(..) | Step::Resize(..) => ("write", Call::Write),
            Step::Sync(_) | Step::SyncDir => ("sync", Call::Sync),
            Step::Create => ("create", Call::Metadata),
            Step::Remove => ("remove", Call::Metadata),
            Step::Rename { .. } => ("rename to", Call::Metadata),
        };
        #[cfg(feature = "faults")]
        let action = || match &self.faults {
            Some(faults) => faults.perform(&step, path, action),
            None => action(),
        };
        self.timed(call, action).map_err(about(verb, path))
    }

    fn timed<T>(&self, call: Call, action: impl FnOnce() -> T) -> T {
        match &self.monitor {
            Some(monitor) => monitor.time(call, action),
            None => action(),
        }
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Puts what was being done in front of an error, and keeps its kind. A lack of descriptors or of
/// memory, which has none and says nothing about the disk, becomes `ResourceBusy`.
fn about(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    use rustix::io::Errno;
    move |error| {
        let kind = match Errno::from_io_error(&error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => ErrorKind::ResourceBusy,
            _ => error.kind(),
        };
        io::Error::new(kind, format!("{verb} {}: {error}", path.display()))
    }
}
