//! Disk space that the edit log claims in advance, so that a full disk does not stop the NameNode.
//!
//! The reserve is a few spare files of a segment's size. When there is no room for the next
//! segment, it is written over a spare, which needs no new blocks. A program that is filling the
//! disk would take any blocks that were freed instead. From then on the disk counts as full, until
//! the spares are complete again and there is free space beside them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use keelfs_disk::Disk;
use keelfs_os::sync::Mutex;
use tracing::{error, info, warn};

use super::segment::segment_bytes;

/// How many spare segments are kept. Together they hold more than the 16 MiB of edits that can be
/// in flight when the disk turns out to be full.
const SPARES: usize = 5;
/// The pause between two attempts to find free space.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Reserve {
    disk: Disk,
    dir: PathBuf,
    /// The spare files that exist.
    spares: Mutex<Vec<PathBuf>>,
    is_full: AtomicBool,
    /// The unused bytes of the segment that is being written.
    tail_bytes: AtomicUsize,
}

pub(in crate::raft) fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl Reserve {
    /// Finds the spares of an earlier run. [`Reserve::refill`] makes the others.
    pub(super) fn open(disk: &Disk, dir: &Path) -> Reserve {
        let is_whole = |path: &PathBuf| {
            disk.info(path).is_ok_and(|found| found.length == segment_bytes() as u64)
        };
        Reserve {
            disk: disk.clone(),
            dir: dir.into(),
            spares: Mutex::new(spare_paths(dir).filter(is_whole).collect()),
            is_full: AtomicBool::new(false),
            tail_bytes: AtomicUsize::new(0),
        }
    }

    /// While the disk is full: how many more bytes the log can take.
    pub(crate) fn bytes_left(&self) -> Option<usize> {
        let tail_bytes = self.tail_bytes.load(Ordering::Relaxed);
        self.is_full().then(|| self.spares.lock().len() * segment_bytes() + tail_bytes)
    }

    pub(super) fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }

    pub(super) fn set_tail_bytes(&self, unused: usize) {
        self.tail_bytes.store(unused, Ordering::Relaxed);
    }

    /// Makes the spares that are missing, as far as there is room.
    pub(super) fn refill(&self) {
        let has_room = || {
            self.disk.space(&self.dir).is_ok_and(|space| space.available >= segment_bytes() as u64)
        };
        while let Some(path) = self.vacancy() {
            let allocate = || self.disk.create(&path)?.allocate(0, segment_bytes() as u64);
            if !has_room() || allocate().is_err() {
                // A partly allocated spare is of no use. If removing it fails, the next try
                // replaces it.
                let _ = self.disk.remove(&path);
                return self.note_full();
            }
            self.spares.lock().push(path);
        }
        if has_room() && self.is_full.swap(false, Ordering::Relaxed) {
            info!("the edit log's disk has room again");
        }
    }

    /// Runs `create` until the disk has room for it. After a failure it is given a spare to write
    /// over.
    pub(super) fn create_segment(
        &self,
        create: impl Fn(Option<&Path>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut spare = None;
        self.retry_while_full(|is_retry| {
            if is_retry {
                spare = self.spares.lock().pop();
            }
            create(spare.as_deref())
        })
    }

    /// Runs `write` until the disk has room for it. A file system that copies on write needs room
    /// even to overwrite a segment, so each failure frees a spare.
    pub(super) fn overwrite(&self, write: impl Fn() -> io::Result<()>) -> io::Result<()> {
        self.retry_while_full(|is_retry| {
            if is_retry {
                self.release_spare()?;
            }
            write()
        })
    }

    /// Keeps a segment that is no longer needed as a spare if one is missing, or else removes it.
    pub(super) fn recycle(&self, segment: &Path) -> io::Result<()> {
        let Some(path) = self.vacancy() else { return self.disk.remove(segment) };
        self.disk.rename(segment, &path)?;
        self.spares.lock().push(path);
        Ok(())
    }

    /// Gives the space of one spare back to the file system.
    fn release_spare(&self) -> io::Result<()> {
        self.spares.lock().pop().map_or(Ok(()), |path| self.disk.remove(&path))
    }

    /// Repeats `step` while it fails for lack of space, and tells it whether the call is a retry.
    /// Once the spares are used up, this waits for somebody to free space, and edits wait too.
    fn retry_while_full(&self, mut step: impl FnMut(bool) -> io::Result<()>) -> io::Result<()> {
        let (mut is_retry, mut is_waiting) = (false, false);
        loop {
            match step(is_retry) {
                Err(error) if is_disk_full(&error) => {
                    self.note_full();
                    if self.spares.lock().is_empty() {
                        self.set_tail_bytes(0);
                        if !std::mem::replace(&mut is_waiting, true) {
                            error!(%error, "the edit log has used up its reserve, and waits for room");
                        }
                        keelfs_os::thread::sleep(RETRY_PAUSE);
                    }
                    is_retry = true;
                }
                outcome => return outcome,
            }
        }
    }

    fn note_full(&self) {
        if !self.is_full.swap(true, Ordering::Relaxed) {
            warn!(dir = %self.dir.display(), "the edit log's disk is full; using the reserve");
        }
    }

    /// The name of a spare that is missing.
    fn vacancy(&self) -> Option<PathBuf> {
        let spares = self.spares.lock();
        spare_paths(&self.dir).find(|path| !spares.contains(path))
    }
}

fn spare_paths(dir: &Path) -> impl Iterator<Item = PathBuf> {
    (1..=SPARES).map(move |number| dir.join(format!("spare-{number}")))
}
