//! The directory of images. The last two are kept, with the log that follows the older, so that a
//! node whose newest image is damaged can still start.

use std::io;
use std::path::{Path, PathBuf};

use keelfs_disk::{Disk, File, TEMPORARY_SUFFIX};
use keelfs_os::sync::Mutex;
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use tracing::{error, info};

use super::codec::LogId;
use super::errors::{damaged, naming};
use super::image::Applied;
use super::types::Types;

const SUFFIX: &str = ".image";
/// An image that is no longer needed, over which the next is written.
const SPARE: &str = "spare";
/// Files that reserve space for two images on a full disk. A young cluster has no old images that
/// are large enough to write over.
const RESERVES: [&str; 2] = ["reserve-1", "reserve-2"];
const RESERVE_BYTES: u64 = 2 << 20;

/// What `openraft` passes around as a snapshot.
pub(crate) enum Image {
    Stored(File),
    Received(Box<Applied>),
}

pub(super) struct Checkpoints {
    disk: Disk,
    dir: PathBuf,
    /// Held while an image is written.
    writing: Mutex<()>,
    kept: Mutex<KeptImages>,
}

#[derive(Clone, Default)]
pub(crate) struct KeptImages {
    pub(crate) newest: Option<SnapshotMetaOf<Types>>,
    pub(crate) newest_bytes: u64,
    /// The last entry in the image before the newest.
    pub(crate) previous: Option<LogId>,
    /// The newest image was sent to another member, which found it damaged.
    pub(crate) is_damaged: bool,
}

impl Checkpoints {
    pub(super) fn new(disk: &Disk, dir: &Path) -> io::Result<Checkpoints> {
        disk.create_dir_all(dir)?;
        // The last run may have died between renaming an image and syncing the directory. Sync it
        // now, before the log is purged on the strength of that image.
        disk.sync_dir(dir)?;
        Ok(Checkpoints::existing(disk, dir))
    }

    /// Opens the directory for reading only, without creating or syncing it.
    pub(super) fn existing(disk: &Disk, dir: &Path) -> Checkpoints {
        Checkpoints {
            disk: disk.clone(),
            dir: dir.into(),
            writing: Mutex::new(()),
            kept: Mutex::default(),
        }
    }

    pub(super) fn is_empty(&self) -> io::Result<bool> {
        Ok(self.newest_first()?.is_empty())
    }

    pub(super) fn newest_first(&self) -> io::Result<Vec<PathBuf>> {
        let mut names = self.disk.list(&self.dir)?;
        names.sort_unstable();
        Ok(names
            .iter()
            .rev()
            .filter(|name| name.ends_with(SUFFIX))
            .map(|name| self.dir.join(name))
            .collect())
    }

    /// Marks the newest image as damaged, so that the next checkpoint is written even if nothing
    /// has changed.
    pub(super) fn distrust(&self) {
        self.kept.lock().is_damaged = true;
    }

    pub(super) fn kept(&self) -> KeptImages {
        self.kept.lock().clone()
    }

    /// Loads the newest undamaged image. Fails if that image ends before `purged`, the last entry
    /// purged from the log, because the entries in between would be lost.
    pub(super) fn load(&self, purged: Option<LogId>) -> io::Result<Applied> {
        let (mut applied, mut failures) = (Applied::default(), String::new());
        for path in self.newest_first()? {
            match self.disk.open_read(&path).and_then(|file| Applied::read(file.into_reader())) {
                Ok(loaded) => {
                    let newest_bytes = self.disk.info(&path)?.length;
                    *self.kept.lock() = KeptImages {
                        newest: Some(loaded.meta()),
                        newest_bytes,
                        ..KeptImages::default()
                    };
                    applied = loaded;
                    break;
                }
                Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                    return Err(naming(&path)(error));
                }
                Err(error) => {
                    error!(image = %path.display(), %error, "passing over a damaged checkpoint");
                    failures += &format!("; {}: {error}", path.display());
                }
            }
        }
        match purged.filter(|purged| applied.last < Some(*purged)) {
            Some(LogId { index, .. }) => {
                let dir = self.dir.display();
                Err(damaged(format!(
                    "{dir} lacks a whole checkpoint of the log up to entry {index}{failures}"
                )))
            }
            None => Ok(applied),
        }
    }

    /// Writes an image, unless an equally new image exists, and then retires the images that are no
    /// longer needed.
    pub(super) fn store(&self, applied: &Applied) -> io::Result<()> {
        let _writing = self.writing.lock();
        let KeptImages { newest, previous: older, is_damaged, .. } = self.kept();
        let previous = if is_damaged { Some(older) } else { newest.map(|meta| meta.last_log_id) };
        if previous.is_some_and(|previous| previous >= applied.last) {
            return Ok(());
        }
        let spare = self.dir.join(SPARE);
        // On a full disk, pad the image to the length of the spare that it overwrites. Other files
        // would take any space that a shorter image freed, and a later, longer image would not fit.
        let is_padded = self.is_disk_full() && applied.state.is_at_level(2);
        let length_min = if is_padded { self.length_of(&spare) } else { 0 };
        let mut image = self.disk.begin_replace_over(&self.path(applied.last), &spare)?;
        applied.write_padded(&mut image, length_min)?;
        let bytes = image.length();
        image.commit()?;
        *self.kept.lock() = KeptImages {
            newest: Some(applied.meta()),
            newest_bytes: bytes,
            previous: previous.flatten(),
            is_damaged: false,
        };
        info!(entry = applied.last.map(|last| last.index), bytes, "wrote a checkpoint");

        let wanted = [self.path(applied.last), self.path(previous.flatten())];
        let ours = |name: &String| name.ends_with(SUFFIX) || name.ends_with(TEMPORARY_SUFFIX);
        let paths =
            self.disk.list(&self.dir)?.into_iter().filter(ours).map(|name| self.dir.join(name));
        paths
            .filter(|path| !wanted.contains(path))
            .try_for_each(|path| self.disk.rename(&path, &spare))?;
        self.refill_reserves();
        Ok(())
    }

    /// On a full disk, turns the older image into the spare, so that the next image is written over
    /// it. Returns the last entry of the newest image, up to which the log can then be purged. Does
    /// nothing, and returns `None`, if the newest image is missing or damaged.
    pub(super) fn retire_older(&self) -> io::Result<Option<LogId>> {
        let _writing = self.writing.lock();
        let KeptImages { newest: Some(newest), is_damaged: false, .. } = self.kept() else {
            return Ok(None);
        };
        self.kept.lock().previous = None;
        for path in self.newest_first()? {
            if path != self.path(newest.last_log_id) {
                self.disk.rename(&path, &self.dir.join(SPARE))?;
            }
        }
        Ok(newest.last_log_id)
    }

    /// Claims the reserves that are missing, as far as there is room.
    pub(super) fn refill_reserves(&self) {
        for path in RESERVES.map(|name| self.dir.join(name)) {
            let allocate = || self.disk.create(&path)?.allocate(0, RESERVE_BYTES);
            if self.length_of(&path) < RESERVE_BYTES && !self.is_disk_full() && allocate().is_err()
            {
                // A partly allocated reserve is of no use. If removing it fails, the next try
                // replaces it.
                let _ = self.disk.remove(&path);
            }
        }
    }

    /// For a full disk: has the next image written over a reserve, unless the spare is as large.
    pub(super) fn use_reserve(&self) -> io::Result<()> {
        let (_writing, spare) = (self.writing.lock(), self.dir.join(SPARE));
        let mut reserves = RESERVES.iter().map(|name| self.dir.join(name));
        let larger = reserves.find(|path| self.length_of(path) > self.length_of(&spare));
        larger.map_or(Ok(()), |path| self.disk.rename(&path, &spare))
    }

    fn is_disk_full(&self) -> bool {
        self.disk.space(&self.dir).is_ok_and(|space| space.available < 4 * RESERVE_BYTES)
    }

    pub(super) fn newest(&self) -> io::Result<Option<SnapshotOf<Types, Image>>> {
        let kept = self.kept.lock();
        let open = |meta: SnapshotMetaOf<Types>| {
            let snapshot = Image::Stored(self.disk.open_read(&self.path(meta.last_log_id))?);
            Ok(SnapshotOf::<Types, Image> { meta, snapshot })
        };
        kept.newest.clone().map(open).transpose()
    }

    /// The length of the file, or 0 if it is missing.
    fn length_of(&self, path: &Path) -> u64 {
        self.disk.info(path).map_or(0, |found| found.length)
    }

    fn path(&self, last: Option<LogId>) -> PathBuf {
        self.dir.join(format!("{:020}{SUFFIX}", last.map_or(0, |last| last.index)))
    }
}
