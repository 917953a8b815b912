//! A directory on one disk: whose it is, how much room it has, and which replicas are in it.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use keelfs_disk::{DirLock, Disk, Monitor, Space, TEMPORARY_SUFFIX};
use keelfs_proto::wire::VolumeCondition;
use keelfs_proto::{BlockId, Error, ErrorKind, Result, fail};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tracing::{error, warn};

use crate::index::Index;
use crate::replica::slot::Slot;
use crate::replica::{Paths, Prefix};

const LABEL_FILE: &str = "volume";
const MAGIC: [u8; 8] = *b"KEELVOLM";
const FORMAT: u32 = 1;
/// Replicas are spread over this many directories by the low byte of the block's id.
const SHELVES: u64 = 256;
/// Once this many calls are stuck on a disk, further reads of it are refused. Each would keep a thread
/// and a connection, which the other volumes' readers need.
const STUCK_CALLS_MAX: usize = 32;

pub(crate) struct Volume {
    pub(crate) disk: Disk,
    pub(crate) dir: PathBuf,
    pub(crate) index: Index,
    /// Times every call to `disk`.
    pub(crate) monitor: Arc<Monitor>,
    /// Its one permit is held by the thread that carries out the leader's orders on this volume.
    pub(crate) orders: Arc<Semaphore>,
    reserved: u64,
    /// It has lost a write, and is not trusted again until the node restarts.
    failed: AtomicBool,
    presence: Mutex<Presence>,
    speed: Mutex<Speed>,
    /// The last measurement, for callers that must not wait for this disk.
    space: Mutex<Option<Space>>,
    _lock: DirLock,
}

/// Whether a volume's files can be seen, as of the last look.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Presence {
    There,
    Missing,
    /// Missing for so long that it is not waited for.
    Lost,
}

/// How much of a volume's free space a replica may take.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Allowance {
    /// All but `reserved_space`.
    Ordinary,
    /// Also half of that. It is for compaction, which has to write a little before it can free much.
    IntoReserve,
}

/// How promptly a volume's disk answers, as of the last look.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Speed {
    Normal,
    Slow,
    /// A call has waited for `io_timeout`.
    Hung,
    /// Hung for so long that it is not waited for.
    Lost,
}

/// Which node a volume belongs to, and which file system that node serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) node: [u8; 16],
    pub(crate) namespace: Option<[u8; 16]>,
}

type Inventory = Vec<(BlockId, Stored)>;

/// A replica that was there at start-up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stored {
    pub(crate) synced: Prefix,
    /// How many of the last bytes their writer never flushed.
    pub(crate) hidden: u32,
    pub(crate) closed: bool,
    pub(crate) corrupt: bool,
}

impl Volume {
    /// Locks a directory, making it if need be, and returns what is in it.
    pub(crate) fn open(
        disk: &Disk,
        monitor: Arc<Monitor>,
        dir: &Path,
        reserved: u64,
    ) -> Result<(Volume, Option<Label>, Inventory)> {
        let disk = &disk.monitored_by(monitor.clone());
        disk.create_dir_all(dir)?;
        let _lock = disk.lock_dir(dir).map_err(|error| match error.kind() {
            io::ErrorKind::ResourceBusy => Error::new(ErrorKind::Busy, error.to_string()),
            _ => error.into(),
        })?;
        let label = match disk.read(&dir.join(LABEL_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            bytes => Some(
                Label::decode(&bytes?).map_err(|e| e.context(dir.join(LABEL_FILE).display()))?,
            ),
        };
        // The index reads its files unseen by the monitor, so a hung disk has to show itself first.
        // Any other trouble shows in the steps that follow.
        drop(write_probe(disk, dir, 0));
        let (index, rows) = Index::open(disk, dir);
        let failed = AtomicBool::new(false);
        let volume = Volume {
            disk: disk.clone(),
            dir: dir.into(),
            index,
            monitor,
            orders: Arc::new(Semaphore::new(1)),
            reserved,
            failed,
            presence: Mutex::new(Presence::There),
            speed: Mutex::new(Speed::Normal),
            space: Mutex::default(),
            _lock,
        };
        let replicas = volume.scan(rows)?;
        if label.is_none() && !replicas.is_empty() {
            fail!(Corrupt, "{} holds replicas but has lost its `{LABEL_FILE}` file", dir.display());
        }
        volume.refresh_space();
        Ok((volume, label, replicas))
    }

    pub(crate) fn write_label(&self, label: Label) -> Result<()> {
        Ok(self.disk.replace(&self.dir.join(LABEL_FILE), &label.encode())?)
    }

    /// False while the disk is unmounted or hidden, when a missing file proves nothing.
    pub(crate) fn is_present(&self) -> bool {
        self.disk.exists(&self.dir.join(LABEL_FILE))
    }

    pub(crate) fn paths(&self, block: BlockId) -> Paths {
        Paths::new(&self.shelf(block.0), block)
    }

    /// Measures the file system's space, less what is reserved.
    pub(crate) fn space(&self, allowance: Allowance) -> Result<Space> {
        let space = self.disk.space(&self.dir);
        *self.space.lock() = space.as_ref().ok().copied();
        Ok(self.less_reserve(space?, allowance))
    }

    pub(crate) fn refresh_space(&self) {
        // A volume that cannot be measured offers no room.
        drop(self.space(Allowance::Ordinary));
    }

    /// The space when it was last measured. This never waits for the disk.
    pub(crate) fn last_space(&self, allowance: Allowance) -> Option<Space> {
        self.space.lock().map(|space| self.less_reserve(space, allowance))
    }

    fn less_reserve(&self, space: Space, allowance: Allowance) -> Space {
        let reserved = match allowance {
            Allowance::Ordinary => self.reserved,
            Allowance::IntoReserve => self.reserved / 2,
        };
        Space { available: space.available.saturating_sub(reserved), ..space }
    }

    /// Writes and syncs a few bytes, to see whether the disk works.
    pub(crate) fn write_probe(&self, round: u64) -> Result<()> {
        write_probe(&self.disk, &self.dir, round)
    }

    /// The worst that is known of it.
    pub(crate) fn condition(&self) -> VolumeCondition {
        let presence = *self.presence.lock();
        match self.speed() {
            _ if self.failed.load(Ordering::Relaxed) => VolumeCondition::Failed,
            _ if presence != Presence::There => VolumeCondition::Missing,
            Speed::Hung | Speed::Lost => VolumeCondition::Hung,
            Speed::Slow => VolumeCondition::Slow,
            Speed::Normal => VolumeCondition::Good,
        }
    }

    /// It takes no new replicas.
    pub(crate) fn is_out(&self) -> bool {
        self.condition() > VolumeCondition::Slow
    }

    /// Its replicas are to be made again elsewhere.
    pub(crate) fn is_lost(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
            || self.speed() == Speed::Lost
            || *self.presence.lock() == Presence::Lost
    }

    pub(crate) fn is_hung(&self) -> bool {
        self.speed() >= Speed::Hung
    }

    /// Fails if many calls have been waiting for the disk for `wait` already. One stuck call, as for a
    /// bad sector, does not lock away the volume's other replicas.
    pub(crate) fn admit_read(&self, wait: Duration) -> Result<()> {
        if self.speed() != Speed::Normal
            && self.monitor.calls_waiting_for(wait, Instant::now()) >= STUCK_CALLS_MAX
        {
            fail!(Unavailable, "the volume {} does not answer", self.dir.display());
        }
        Ok(())
    }

    pub(crate) fn speed(&self) -> Speed {
        *self.speed.lock()
    }

    /// Returns what it was.
    pub(crate) fn set_speed(&self, speed: Speed) -> Speed {
        std::mem::replace(&mut self.speed.lock(), speed)
    }

    /// Returns what it was.
    pub(crate) fn set_presence(&self, presence: Presence) -> Presence {
        std::mem::replace(&mut self.presence.lock(), presence)
    }

    /// Takes the volume out of use after a lost write or sync. A full or missing disk, or a lack of
    /// descriptors, has a kind of its own, and passes.
    pub(crate) fn note_failure(&self, error: &Error) {
        if error.kind() == ErrorKind::Other && !self.failed.swap(true, Ordering::Relaxed) {
            let volume = self.dir.display();
            error!(%volume, %error, "a volume has failed, and is out of use until the node restarts");
        }
    }

    fn shelf(&self, block: u64) -> PathBuf {
        self.dir.join(format!("replicas/{:02x}", block % SHELVES))
    }

    fn scan(&self, mut rows: HashMap<BlockId, Prefix>) -> Result<Inventory> {
        self.disk.create_dir(&self.dir.join("replicas"))?;
        let mut replicas = Vec::new();
        for shelf in (0..SHELVES).map(|number| self.shelf(number)) {
            self.disk.create_dir(&shelf)?;
            let (mut blocks, mut damaged) = (BTreeSet::new(), BTreeSet::new());
            for name in self.disk.list(&shelf)? {
                if name.ends_with(TEMPORARY_SUFFIX) {
                    self.disk.remove(&shelf.join(&name))?;
                }
                blocks.extend(Paths::block_of(&name));
                damaged.extend(Paths::block_of(&name).filter(|_| name.ends_with(".bad")));
            }
            for block in blocks {
                let mut stored = self.examine(block, rows.remove(&block))?;
                stored.corrupt |= damaged.contains(&block);
                replicas.push((block, stored));
            }
        }
        self.disk.sync_dir(&self.dir.join("replicas"))?;
        self.disk.sync_dir(&self.dir)?;
        rows.into_keys().for_each(|gone| self.index.remove(gone));
        Ok(replicas)
    }

    fn examine(&self, block: BlockId, indexed: Option<Prefix>) -> Result<Stored> {
        let paths = self.paths(block);
        let size =
            self.disk.monitored(|| paths.data.metadata()).map_or(0, |metadata| metadata.len());
        if let Some(synced) = indexed.filter(|synced| synced.length == size) {
            return Ok(Stored { synced, closed: true, ..Stored::default() });
        }
        let recover = || {
            let meta = self.disk.open_read(&paths.meta)?;
            // The last run may have died before its sync, and left the slot in the page cache.
            meta.sync()?;
            self.disk.sync_dir(paths.dir())?;
            Slot::recover(&meta, block)
        };
        match recover() {
            Ok(Slot { synced, hidden, closed, .. }) => {
                if closed && hidden == 0 {
                    self.index.insert(block, synced);
                }
                Ok(Stored { synced, hidden, closed, corrupt: size < synced.length })
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => Err(error),
            Err(error) => {
                warn!(%block, %error, "cannot read a replica");
                Ok(Stored { corrupt: true, ..Stored::default() })
            }
        }
    }
}

fn write_probe(disk: &Disk, dir: &Path, round: u64) -> Result<()> {
    let path = dir.join("probe");
    let file = if disk.exists(&path) { disk.open(&path)? } else { disk.create(&path)? };
    file.write_all_at(&round.to_be_bytes(), 0)?;
    Ok(file.sync()?)
}

impl Label {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32(FORMAT);
        bytes.extend(self.node.iter().chain(self.namespace.iter().flatten()));
        bytes.put_u32(crc32c::crc32c(&bytes));
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Label> {
        let checked = bytes
            .split_last_chunk()
            .filter(|(body, crc)| crc32c::crc32c(body).to_be_bytes() == **crc);
        let Some(mut body) = checked.and_then(|(body, _)| body.strip_prefix(&MAGIC)) else {
            fail!(Corrupt, "it is damaged, or not a KeelFS file");
        };
        match (body.try_get_u32().unwrap_or(0), body.split_first_chunk()) {
            (FORMAT, Some((node, namespace))) => {
                Ok(Label { node: *node, namespace: namespace.try_into().ok() })
            }
            (format, _) => fail!(
                Unsupported,
                "it has volume format {format}; this release knows only {FORMAT}"
            ),
        }
    }
}
