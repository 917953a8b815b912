//! A machine's disks as its process uses them, and their faults. The first disk is mounted at `/0`,
//! the second at `/1`.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use keelfs_disk::simulation::{Database, FileSystem, OpenFile};
use keelfs_disk::{FileInfo, OpenMode, Space};
use keelfs_os::simulation::wait;
use parking_lot::{Mutex, MutexGuard};

use super::storage::{Change, Entry, Storage};
use super::threads::may_block;
use crate::{dice, trace};

const CAPACITY: u64 = 1 << 40;
const HANG_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Disks(Vec<Mutex<Disk>>);

#[derive(Default)]
pub(crate) struct Disk {
    storage: Storage,
    /// The rows of the stand-in for `sled` at its last flush, and its changes since.
    database: (BTreeMap<Vec<u8>, Vec<u8>>, Vec<RowChange>),
    /// The longest that a sync takes, in milliseconds, while the disk is well.
    sync_time: u64,
    pub(crate) faults: DiskFaults,
    /// Every path that a file has ever had here, and whether the last such file was removed.
    names_given: BTreeMap<String, bool>,
}

type RowChange = (Vec<u8>, Option<Vec<u8>>);

#[derive(Default)]
pub(crate) struct DiskFaults {
    /// The longest that a read, a write or a sync takes, in milliseconds.
    pub(crate) slowness: Option<u64>,
    pub(crate) is_hung: bool,
    /// The disk is not mounted.
    pub(crate) is_missing: bool,
    /// The bytes that are left on a disk that is nearly full.
    pub(crate) room: Option<u64>,
    /// The next call of this kind fails with `EIO`.
    pub(crate) failing: Option<Call>,
    /// A sync that fails also loses the file's unsynced bytes.
    pub(crate) loses_writes: bool,
    /// The process dies just before or after its next change but this many.
    pub(crate) crash_in: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Call {
    /// Opening, listing or measuring.
    Inspect,
    Read,
    Write,
    Sync,
    /// Creating, renaming or removing.
    Name,
}

impl Disks {
    pub(crate) fn new(count: usize, sync_time: u64) -> Disks {
        Disks((0..count).map(|_| Mutex::new(Disk { sync_time, ..Disk::default() })).collect())
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn get(&self, disk: usize) -> MutexGuard<'_, Disk> {
        self.0[disk].lock()
    }

    pub(crate) fn each(&self) -> impl Iterator<Item = MutexGuard<'_, Disk>> {
        self.0.iter().map(Mutex::lock)
    }

    /// Forgets what the process that has just ended had only in its memory.
    pub(super) fn end_process(&self) {
        for mut disk in self.each() {
            let kept = dice::within(0..=disk.database.1.len());
            disk.database.1.truncate(kept);
            disk.flush_database();
            disk.faults.crash_in = None;
        }
    }
}

impl Disk {
    pub(crate) fn cut_power(&mut self, is_torn: bool) {
        self.storage.cut_power(is_torn);
    }

    pub(crate) fn erase(&mut self) {
        (self.storage, self.database) = Default::default();
    }

    /// The paths of the files, from the top of the disk.
    pub(crate) fn paths(&self) -> impl Iterator<Item = String> + use<> {
        self.storage.all_files().into_iter().map(|(path, _)| path)
    }

    pub(crate) fn has_ever_had(&self, path: &str) -> bool {
        self.names_given.contains_key(path)
    }

    /// Whether the file was removed. If it is there, a power cut has brought it back.
    pub(crate) fn was_removed(&self, path: &str) -> bool {
        self.names_given.get(path) == Some(&true)
    }

    /// Flips a bit of the file, and returns its offset, unless the file has only zeros.
    pub(crate) fn flip_bit(&mut self, path: &str) -> Option<usize> {
        let Ok(Entry::File(file)) = self.storage.find(path) else { return None };
        self.storage.file(file).flip_bit()
    }

    /// The length that the file would have after a power cut, if it has not been removed.
    pub(crate) fn durable_length(&self, path: &str) -> Option<u64> {
        self.storage.find(path).ok()?;
        Some(self.storage.find_durable(path)?.durable.length as u64)
    }

    /// The first `length` bytes that the file would have after a power cut.
    pub(crate) fn durable_bytes(&self, path: &str, length: u64) -> Option<Vec<u8>> {
        self.durable_length(path).filter(|durable| *durable >= length)?;
        let mut bytes = vec![0; length as usize];
        self.storage.find_durable(path)?.durable.read(&mut bytes, 0);
        Some(bytes)
    }

    fn flush_database(&mut self) {
        let (rows, changes) = &mut self.database;
        for (key, row) in changes.drain(..) {
            match row {
                Some(row) => rows.insert(key, row),
                None => rows.remove(&key),
            };
        }
    }

    /// Takes or frees the room for a file that goes from one length to another.
    fn account(&mut self, old: usize, new: usize) -> io::Result<()> {
        if let Some(room) = &mut self.faults.room {
            let left = (*room + old as u64).checked_sub(new as u64);
            *room = left.ok_or(io::Error::from_raw_os_error(libc::ENOSPC))?;
        }
        Ok(())
    }

    /// Frees the room of the file at `path`, which is about to lose its name.
    fn release(&mut self, path: &str) -> io::Result<()> {
        let Ok(Entry::File(file)) = self.storage.find(path) else { return Ok(()) };
        let length = self.storage.file(file).visible.length;
        self.account(length, 0)
    }
}

/// A machine's disks, for one of its processes.
#[derive(Clone)]
pub(super) struct ProcessFiles {
    disks: Arc<Disks>,
    is_dead: Arc<AtomicBool>,
}

impl ProcessFiles {
    pub(super) fn new(disks: Arc<Disks>, is_dead: Arc<AtomicBool>) -> ProcessFiles {
        ProcessFiles { disks, is_dead }
    }

    /// Makes a call on a path, which `action` is given from the top of its disk.
    fn at<T>(
        &self,
        call: Call,
        path: &Path,
        action: impl FnOnce(&mut Disk, &str) -> io::Result<T>,
    ) -> io::Result<T> {
        let (number, path) = split(path)?;
        self.perform(call, number, None, |disk| match disk.faults.is_missing {
            true => Err(io::ErrorKind::NotFound.into()),
            false => action(disk, path),
        })
    }

    /// Makes a call, after its delay and unless a fault stops it. A task's call has no delay.
    fn perform<T>(
        &self,
        call: Call,
        number: usize,
        file: Option<usize>,
        action: impl FnOnce(&mut Disk) -> io::Result<T>,
    ) -> io::Result<T> {
        if may_block() {
            self.delay(call, number);
        }
        let mut disk = self.disks.get(number);
        let is_change = !matches!(call, Call::Inspect | Call::Read);
        let crashes = is_change && disk.faults.crash_in.take_if(|left| *left == 0).is_some();
        disk.faults.crash_in.iter_mut().for_each(|left| *left -= u32::from(is_change));
        let result = if self.is_dead.load(Ordering::Relaxed) || (crashes && dice::one_in(2)) {
            Err(io::Error::other("the process is dead"))
        } else if disk.faults.failing.take_if(|failing| *failing == call).is_some() {
            trace::note("fault: I/O error", format_args!("{call:?} on disk {number}"));
            if let (Some(file), Call::Sync, true) = (file, call, disk.faults.loses_writes) {
                disk.storage.file(file).forget_unsynced();
            }
            Err(io::Error::from_raw_os_error(libc::EIO))
        } else {
            action(&mut disk)
        };
        drop(disk);
        if crashes {
            trace::note("fault: crash at a disk call", format_args!("{call:?} on disk {number}"));
            self.is_dead.store(true, Ordering::Relaxed);
        }
        if self.is_dead.load(Ordering::Relaxed) && may_block() {
            wait(std::future::pending::<()>());
        }
        result
    }

    fn delay(&self, call: Call, number: usize) {
        let longest = match (call, &*self.disks.get(number)) {
            (Call::Inspect | Call::Name, _) => 0,
            (_, Disk { faults: DiskFaults { slowness: Some(longest), .. }, .. }) => *longest,
            (Call::Sync, disk) => disk.sync_time,
            (Call::Read | Call::Write, _) => u64::from(dice::one_in(8)),
        };
        if longest > 0 {
            wait(tokio::time::sleep(dice::millis(1, longest)));
        }
        while self.disks.get(number).faults.is_hung {
            wait(tokio::time::sleep(HANG_POLL_INTERVAL));
        }
    }
}

/// The number of the disk that holds `path`, and the path from the top of that disk.
fn split(path: &Path) -> io::Result<(usize, &str)> {
    let (mount, rest) = path.to_str().and_then(|path| path.split_at_checked(2)).unwrap_or_default();
    Ok((mount.trim_start_matches('/').parse().map_err(|_| io::ErrorKind::NotFound)?, rest))
}

impl FileSystem for ProcessFiles {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn OpenFile>> {
        let entry = match mode {
            OpenMode::CreateNew => {
                trace::note_detail("create", path.display());
                self.at(Call::Name, path, |disk, path| {
                    disk.names_given.insert(path.into(), false);
                    disk.storage.create(path, false)
                })
            }
            _ => self.at(Call::Inspect, path, |disk, path| disk.storage.find(path)),
        };
        let Entry::File(file) = entry? else { return Err(io::ErrorKind::IsADirectory.into()) };
        Ok(Box::new(Descriptor { files: self.clone(), disk: split(path)?.0, file }))
    }

    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        self.at(Call::Inspect, path, |disk, path| {
            let (length, is_dir) = match disk.storage.find(path)? {
                Entry::File(file) => (disk.storage.file(file).visible.length as u64, false),
                Entry::Directory(_) => (0, true),
            };
            Ok(FileInfo { length, is_dir, modified: UNIX_EPOCH })
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        trace::note_detail("rename", format_args!("{} to {}", from.display(), to.display()));
        let (_, to) = split(to)?;
        self.at(Call::Name, from, |disk, from| {
            let entry = disk.storage.find(from)?;
            disk.release(to)?;
            disk.names_given.insert(to.into(), false);
            disk.storage.set_names(&[(from, None), (to, Some(entry))])
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.info(path)?;
        trace::note_detail("remove", path.display());
        self.at(Call::Name, path, |disk, path| {
            disk.release(path)?;
            disk.names_given.insert(path.into(), true);
            disk.storage.set_names(&[(path, None)])
        })
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.at(Call::Name, path, |disk, path| disk.storage.create(path, true).map(drop))
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        // The directory that holds the mount points is on no simulated disk.
        if path == Path::new("/") {
            return Ok(());
        }
        self.at(Call::Sync, path, |disk, path| disk.storage.sync_directory(path))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.at(Call::Inspect, path, |disk, path| disk.storage.list(path))
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let device = split(path)?.0 as u64;
        self.at(Call::Inspect, path, |disk, _| {
            Ok(Space {
                capacity: CAPACITY,
                available: disk.faults.room.unwrap_or(CAPACITY),
                device,
            })
        })
    }

    fn database(&self, dir: &Path) -> Box<dyn Database> {
        Box::new(Rows(self.clone(), split(dir).expect("a volume is on a disk").0))
    }
}

struct Descriptor {
    files: ProcessFiles,
    disk: usize,
    file: usize,
}

impl Descriptor {
    fn perform<T>(
        &self,
        call: Call,
        action: impl FnOnce(&mut Disk) -> io::Result<T>,
    ) -> io::Result<T> {
        self.files.perform(call, self.disk, Some(self.file), action)
    }

    fn change(&self, change: Change) -> io::Result<()> {
        self.perform(Call::Write, |disk| {
            let old = disk.storage.file(self.file).visible.length;
            disk.account(
                old,
                match &change {
                    Change::Write(offset, bytes) => old.max(offset + bytes.len()),
                    Change::Resize(length) => *length,
                },
            )?;
            disk.storage.file(self.file).change(change);
            Ok(())
        })
    }
}

impl OpenFile for Descriptor {
    fn size(&self) -> io::Result<u64> {
        self.perform(Call::Inspect, |disk| Ok(disk.storage.file(self.file).visible.length as u64))
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        self.perform(Call::Read, |disk| {
            Ok(disk.storage.file(self.file).visible.read(bytes, offset as usize))
        })
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.change(Change::Write(offset as usize, bytes.into()))
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        self.change(Change::Resize(length as usize))
    }

    fn sync(&self) -> io::Result<()> {
        self.perform(Call::Sync, |disk| {
            disk.storage.file(self.file).sync();
            Ok(())
        })
    }
}

/// The stand-in for `sled` on one disk.
struct Rows(ProcessFiles, usize);

impl Database for Rows {
    fn rows(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.0.disks.get(self.1).database.0.clone().into_iter().collect()
    }

    fn set(&self, key: &[u8], row: Option<&[u8]>) {
        if !self.0.is_dead.load(Ordering::Relaxed) {
            self.0.disks.get(self.1).database.1.push((key.into(), row.map(Vec::from)));
        }
    }

    fn flush(&self) {
        self.0.disks.get(self.1).flush_database();
    }
}
