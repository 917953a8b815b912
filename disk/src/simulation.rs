//! What a simulator must provide to take the place of the local file systems.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::types::{FileInfo, OpenMode, Space};

thread_local! {
    static CURRENT: RefCell<Option<Arc<dyn FileSystem>>> = const { RefCell::new(None) };
}

/// The files of one simulated machine, as one of its processes sees them. Each call is like the
/// system call of the same name, and may block.
pub trait FileSystem: Send + Sync {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn OpenFile>>;
    fn info(&self, path: &Path) -> io::Result<FileInfo>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a directory with all that is in it.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    fn space(&self, path: &Path) -> io::Result<Space>;
    /// The stand-in for the `sled` database of the volume in `dir`.
    fn database(&self, dir: &Path) -> Box<dyn Database>;
}

pub trait OpenFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn set_len(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// A map that, like `sled`, may forget its latest changes when its process dies.
pub trait Database: Send + Sync {
    fn rows(&self) -> Vec<(Vec<u8>, Vec<u8>)>;
    /// With `None`, removes the row.
    fn set(&self, key: &[u8], row: Option<&[u8]>);
    fn flush(&self);
}

/// Has each new [`Disk`](crate::Disk) on this thread use `files`. The simulator calls this whenever
/// it turns to another process.
pub fn set_current(files: Option<Arc<dyn FileSystem>>) {
    CURRENT.set(files);
}

pub(crate) fn current() -> Option<Arc<dyn FileSystem>> {
    CURRENT.with_borrow(Clone::clone)
}
