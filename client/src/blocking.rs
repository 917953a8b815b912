//! The client for plain threads.
//!
//! Each type runs its asynchronous namesake on a runtime of its own, so none may be used, or
//! dropped, inside a Tokio task.
//!
//! ```no_run
//! use std::io::{BufRead, Write};
//! use keelfs_client::{Config, CreateOptions, blocking::Client};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect(Config::from_environment()?)?;
//! let mut writer = client.create("/notes", &CreateOptions::new())?;
//! writeln!(writer, "first line")?;
//! writer.close()?;
//! for line in client.open("/notes")?.lines() {
//!     println!("{}", line?);
//! }
//! client.close()?;
//! # Ok(())
//! # }
//! ```

use std::ffi::{OsStr, OsString};
use std::io::{self, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::runtime::Runtime;

use crate::{
    Acl, AclEdit, Attributes, BlockLocation, Bytes, Config, CreateOptions, DirEntry, DirPage,
    FileChecksum, Quota, QuotaLimits, Restored, Result, Snapshot, SnapshotChange, SnapshotList,
    SnapshotRoot, SnapshotSchedule, Space, Status, Summary,
};

/// Declares methods that wait for the asynchronous method of the same name.
macro_rules! wait_for {
    ($type:ident: $(fn $name:ident(&self $(, $arg:ident: $kind:ty)*) -> $out:ty;)*) => {$(
        #[doc = concat!("See [`crate::", stringify!($type), "::", stringify!($name), "`].")]
        pub fn $name(&self $(, $arg: $kind)*) -> Result<$out> {
            self.runtime.block_on(self.inner.$name($($arg),*))
        }
    )*};
    ($type:ident: $(fn $name:ident(&mut self $(, $arg:ident: $kind:ty)*) -> $out:ty;)*) => {$(
        #[doc = concat!("See [`crate::", stringify!($type), "::", stringify!($name), "`].")]
        pub fn $name(&mut self $(, $arg: $kind)*) -> Result<$out> {
            self.runtime.block_on(self.inner.$name($($arg),*))
        }
    )*};
}

/// The blocking form of [`crate::Client`]. Clones share the connection and work from any thread.
#[derive(Clone, Debug)]
pub struct Client {
    inner: crate::Client,
    runtime: Arc<Runtime>,
}

impl Client {
    /// See [`crate::Client::connect`].
    pub fn connect(config: Config) -> Result<Client> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).thread_name("keelfs").enable_all().build()?;
        let inner = runtime.block_on(crate::Client::connect(config))?;
        Ok(Client { inner, runtime: Arc::new(runtime) })
    }

    /// See [`crate::Client::user`].
    pub fn user(&self) -> &str {
        self.inner.user()
    }

    /// See [`crate::Client::umask`].
    pub fn umask(&self) -> u32 {
        self.inner.umask()
    }

    /// See [`crate::Client::trash_lifetime`].
    pub fn trash_lifetime(&self) -> Option<Duration> {
        self.inner.trash_lifetime()
    }

    /// See [`crate::Client::trash_dir`].
    pub fn trash_dir(&self) -> PathBuf {
        self.inner.trash_dir()
    }

    /// Runs `work` with the asynchronous client, for example to make many calls at once.
    pub fn block_on<T>(&self, work: impl AsyncFnOnce(&crate::Client) -> T) -> T {
        self.runtime.block_on(work(&self.inner))
    }

    /// See [`crate::Client::open`].
    pub fn open(&self, path: impl AsRef<Path>) -> Result<FileReader> {
        let inner = self.runtime.block_on(self.inner.open(path))?;
        Ok(FileReader { inner, runtime: self.runtime.clone() })
    }

    /// See [`crate::Client::create`].
    pub fn create(&self, path: impl AsRef<Path>, options: &CreateOptions) -> Result<FileWriter> {
        let inner = self.runtime.block_on(self.inner.create(path, options))?;
        Ok(FileWriter { inner, runtime: self.runtime.clone() })
    }

    /// See [`crate::Client::append`].
    pub fn append(&self, path: impl AsRef<Path>) -> Result<FileWriter> {
        let inner = self.runtime.block_on(self.inner.append(path))?;
        Ok(FileWriter { inner, runtime: self.runtime.clone() })
    }

    /// See [`crate::Client::open_for_update`].
    pub fn open_for_update(&self, path: impl AsRef<Path>) -> Result<FileUpdater> {
        let inner = self.runtime.block_on(self.inner.open_for_update(path))?;
        Ok(FileUpdater { inner, runtime: self.runtime.clone() })
    }

    wait_for! { Client:
        fn read(&self, path: impl AsRef<Path>) -> Bytes;
        fn write(&self, path: impl AsRef<Path>, data: impl Into<Bytes>, options: &CreateOptions) -> ();
        fn stat(&self, path: impl AsRef<Path>) -> Status;
        fn symlink_stat(&self, path: impl AsRef<Path>) -> Status;
        fn exists(&self, path: impl AsRef<Path>) -> bool;
        fn list(&self, path: impl AsRef<Path>) -> Vec<DirEntry>;
        fn list_page(&self, path: impl AsRef<Path>, after: impl AsRef<OsStr>) -> DirPage;
        fn summary(&self, path: impl AsRef<Path>) -> Summary;
        fn quota(&self, path: impl AsRef<Path>) -> Quota;
        fn set_quota(&self, path: impl AsRef<Path>, limits: &QuotaLimits) -> ();
        fn create_snapshot(&self, dir: impl AsRef<Path>, name: Option<&str>) -> Snapshot;
        fn delete_snapshot(&self, dir: impl AsRef<Path>, name: &str) -> ();
        fn rename_snapshot(&self, dir: impl AsRef<Path>, from: &str, to: &str) -> ();
        fn snapshots(&self, dir: impl AsRef<Path>) -> SnapshotList;
        fn snapshot_roots(&self) -> Vec<(PathBuf, SnapshotRoot)>;
        fn diff_snapshots(&self, dir: impl AsRef<Path>, from: &str, to: Option<&str>) -> Vec<SnapshotChange>;
        fn restore_snapshot(&self, dir: impl AsRef<Path>, name: &str, path: impl AsRef<Path>) -> Restored;
        fn schedule_snapshots(&self, dir: impl AsRef<Path>, schedule: Option<SnapshotSchedule>) -> ();
        fn move_to_trash(&self, path: impl AsRef<Path>) -> PathBuf;
        fn expire_trash(&self, trash: impl AsRef<Path>, period: Duration, lifetime: Duration) -> usize;
        fn space(&self) -> Space;
        fn create_dir(&self, path: impl AsRef<Path>, mode: u32) -> ();
        fn create_dir_all(&self, path: impl AsRef<Path>, mode: u32) -> ();
        fn mkdir(&self, path: impl AsRef<Path>, mode: u32) -> ();
        fn mkdir_all(&self, path: impl AsRef<Path>, mode: u32) -> ();
        fn acl(&self, path: impl AsRef<Path>) -> Acl;
        fn edit_acl(&self, path: impl AsRef<Path>, edit: AclEdit) -> ();
        fn check_access(&self, path: impl AsRef<Path>, rights: u32) -> ();
        fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> ();
        fn rename_no_replace(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> ();
        fn remove_file(&self, path: impl AsRef<Path>) -> ();
        fn remove_dir(&self, path: impl AsRef<Path>) -> ();
        fn remove_all(&self, path: impl AsRef<Path>) -> ();
        fn symlink(&self, points_to: impl AsRef<Path>, link: impl AsRef<Path>) -> ();
        fn hard_link(&self, existing: impl AsRef<Path>, link: impl AsRef<Path>) -> ();
        fn set_attributes(&self, path: impl AsRef<Path>, attributes: &Attributes) -> ();
        fn xattr(&self, path: impl AsRef<Path>, name: impl AsRef<OsStr>) -> Bytes;
        fn list_xattrs(&self, path: impl AsRef<Path>) -> Vec<OsString>;
        fn set_xattr(&self, path: impl AsRef<Path>, name: impl AsRef<OsStr>, value: impl Into<Bytes>) -> ();
        fn remove_xattr(&self, path: impl AsRef<Path>, name: impl AsRef<OsStr>) -> ();
        fn recover(&self, path: impl AsRef<Path>) -> Status;
        fn truncate(&self, path: impl AsRef<Path>, length: u64) -> ();
        fn concat(&self, path: impl AsRef<Path>, sources: &[impl AsRef<Path>]) -> ();
        fn set_replication(&self, path: impl AsRef<Path>, replication: u32) -> ();
        fn block_locations(&self, path: impl AsRef<Path>, range: Range<u64>) -> Vec<BlockLocation>;
        fn checksum(&self, path: impl AsRef<Path>) -> FileChecksum;
        fn close(&self) -> ();
    }
}

/// The blocking form of [`crate::FileReader`].
#[derive(Debug)]
pub struct FileReader {
    inner: crate::FileReader,
    runtime: Arc<Runtime>,
}

impl FileReader {
    /// See [`crate::FileReader::length`].
    pub fn length(&self) -> u64 {
        self.inner.length()
    }

    /// See [`crate::FileReader::limit_read_ahead`].
    pub fn limit_read_ahead(&mut self, end: u64) {
        self.inner.limit_read_ahead(end);
    }

    /// See [`crate::FileReader::refuse_changes`].
    pub fn refuse_changes(&mut self) {
        self.inner.refuse_changes();
    }

    /// See [`crate::FileReader::take_bytes_by_node`].
    pub fn take_bytes_by_node(&self) -> Vec<(crate::DataNode, u64)> {
        self.inner.take_bytes_by_node()
    }

    /// See [`crate::FileReader::status`].
    pub fn status(&self) -> Status {
        self.inner.status()
    }

    wait_for! { FileReader:
        fn read_at(&self, offset: u64, length: u64) -> Bytes;
        fn read_ranges(&self, ranges: &[Range<u64>]) -> Vec<Bytes>;
    }

    wait_for! { FileReader:
        fn next_bytes(&mut self) -> Option<Bytes>;
        fn refresh(&mut self) -> ();
    }
}

impl io::Read for FileReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.runtime.block_on(self.inner.read(out))
    }
}

impl io::BufRead for FileReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.runtime.block_on(self.inner.fill_buf())
    }

    fn consume(&mut self, amount: usize) {
        self.inner.consume(amount);
    }
}

impl io::Seek for FileReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.runtime.block_on(self.inner.seek(to))
    }
}

/// The blocking form of [`crate::FileWriter`].
#[derive(Debug)]
pub struct FileWriter {
    inner: crate::FileWriter,
    runtime: Arc<Runtime>,
}

impl FileWriter {
    /// See [`crate::FileWriter::position`].
    pub fn position(&self) -> u64 {
        self.inner.position()
    }

    wait_for! { FileWriter:
        fn write_bytes(&mut self, data: Bytes) -> ();
        fn flush(&mut self) -> ();
        fn sync(&mut self) -> ();
    }

    /// See [`crate::FileWriter::close`].
    pub fn close(self) -> Result<()> {
        self.runtime.block_on(self.inner.close())
    }
}

impl io::Write for FileWriter {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.runtime.block_on(self.inner.write(data))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(FileWriter::flush(self)?)
    }
}

/// The blocking form of [`crate::FileUpdater`].
#[derive(Debug)]
pub struct FileUpdater {
    inner: crate::FileUpdater,
    runtime: Arc<Runtime>,
}

impl FileUpdater {
    wait_for! { FileUpdater:
        fn write_at(&mut self, offset: u64, data: &[u8]) -> ();
        fn sync(&mut self) -> ();
    }

    /// See [`crate::FileUpdater::close`].
    pub fn close(self) -> Result<()> {
        self.runtime.block_on(self.inner.close())
    }
}
