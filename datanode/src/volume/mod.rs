//! A volume: a directory on one disk, with its condition, its free space and the scan that finds
//! its replicas at start-up.

mod index;
mod label;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keelfs_disk::{DirLock, Disk, Monitor, Space, TEMPORARY_SUFFIX};
use keelfs_os::clock;
use keelfs_os::sync::Mutex;
use keelfs_proto::wire::VolumeCondition;
use keelfs_proto::{BlockId, Error, ErrorKind, Result, fail};
use tokio::sync::Semaphore;
use tracing::{error, warn};

use self::index::ReplicaIndex;
pub(crate) use self::label::VolumeLabel;
use crate::replica::slot::Slot;
use crate::replica::{BlockPrefix, ReplicaPaths};

const LABEL_FILE: &str = "volume";
/// Replicas are spread over this many directories by the low byte of the block's id.
const SUBDIRS: u64 = 256;
/// Once this many calls are stuck on a disk, further reads of it are refused. Each would hold a
/// thread and a connection, which the readers of other volumes need.
const STUCK_CALLS_MAX: usize = 32;

pub(crate) struct Volume {
    pub(crate) disk: Disk,
    pub(crate) dir: PathBuf,
    pub(crate) index: ReplicaIndex,
    /// Times every call to `disk`.
    pub(crate) monitor: Arc<Monitor>,
    /// The thread that carries out the leader's orders on this volume holds the one permit. So a
    /// hung volume does not collect a stuck thread for each heartbeat.
    pub(crate) orders: Arc<Semaphore>,
    /// The bytes that replicas must leave free.
    reserved: u64,
    /// The disk has lost a write, and is not trusted again until the node restarts.
    failed: AtomicBool,
    presence: Mutex<VolumePresence>,
    responsiveness: Mutex<Responsiveness>,
    /// The last measurement, for callers that must not wait for this disk.
    space: Mutex<Option<Space>>,
    _lock: DirLock,
}

/// Whether a volume's files can be seen, as of the last probe.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum VolumePresence {
    Present,
    Missing,
    /// Missing for `dead_after`, so its replicas are made again elsewhere.
    Lost,
}

/// How much of a volume's free space a replica may take.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SpaceAllowance {
    /// All but `reserved_space`.
    Ordinary,
    /// Half of `reserved_space` too. Compaction needs this, since on a full disk it must write a
    /// little before it can free much.
    IntoReserve,
}

/// How promptly a volume's disk answers, as of the last check.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Responsiveness {
    Normal,
    Slow,
    /// A call has waited for `io_timeout`.
    Hung,
    /// Hung for `dead_after`, so its replicas are made again elsewhere.
    Lost,
}

type Inventory = Vec<(BlockId, ScannedReplica)>;

/// What a replica's files say of it.
#[derive(Clone, Copy, Default)]
pub(crate) struct ScannedReplica {
    pub(crate) synced: BlockPrefix,
    /// How many of the last bytes the client never flushed.
    pub(crate) unflushed: u32,
    /// The replica was closed in good order.
    pub(crate) closed: bool,
    pub(crate) corrupt: bool,
}

impl Volume {
    /// Locks a directory, making it if need be. Returns the volume, its label unless it is new, and
    /// its replicas.
    pub(crate) fn open(
        disk: &Disk,
        monitor: Arc<Monitor>,
        dir: &Path,
        reserved: u64,
    ) -> Result<(Volume, Option<VolumeLabel>, Inventory)> {
        let disk = &disk.monitored_by(monitor.clone());
        disk.create_dir_all(dir)?;
        let _lock = disk.lock_dir(dir).map_err(|error| match error.kind() {
            io::ErrorKind::ResourceBusy => Error::new(ErrorKind::Busy, error.to_string()),
            _ => error.into(),
        })?;
        let label = match disk.read(&dir.join(LABEL_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            bytes => Some(
                VolumeLabel::decode(&bytes?)
                    .map_err(|e| e.context(dir.join(LABEL_FILE).display()))?,
            ),
        };
        // The monitor cannot see the index's reads, so a disk that hung there would hold up the
        // start for good. This probe hangs first, where the monitor sees it. Its other errors show
        // again in later steps.
        drop(write_probe(disk, dir, 0));
        let (index, rows) = ReplicaIndex::open(disk, dir);
        let failed = AtomicBool::new(false);
        let volume = Volume {
            disk: disk.clone(),
            dir: dir.into(),
            index,
            monitor,
            orders: Arc::new(Semaphore::new(1)),
            reserved,
            failed,
            presence: Mutex::new(VolumePresence::Present),
            responsiveness: Mutex::new(Responsiveness::Normal),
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

    pub(crate) fn write_label(&self, label: VolumeLabel) -> Result<()> {
        Ok(self.disk.replace(&self.dir.join(LABEL_FILE), &label.encode())?)
    }

    /// Whether the volume's label can be seen. While it cannot, as when the disk is unmounted, a
    /// missing file does not prove that a replica is gone.
    pub(crate) fn is_present(&self) -> bool {
        self.disk.exists(&self.dir.join(LABEL_FILE))
    }

    pub(crate) fn paths(&self, block: BlockId) -> ReplicaPaths {
        ReplicaPaths::new(&self.subdir(block.0), block)
    }

    /// Measures the file system's space, less what is reserved.
    pub(crate) fn space(&self, allowance: SpaceAllowance) -> Result<Space> {
        let space = self.disk.space(&self.dir);
        *self.space.lock() = space.as_ref().ok().copied();
        Ok(self.less_reserve(space?, allowance))
    }

    pub(crate) fn refresh_space(&self) {
        // A volume that cannot be measured offers no room.
        drop(self.space(SpaceAllowance::Ordinary));
    }

    /// The space when it was last measured. This never waits for the disk.
    pub(crate) fn last_space(&self, allowance: SpaceAllowance) -> Option<Space> {
        self.space.lock().map(|space| self.less_reserve(space, allowance))
    }

    fn less_reserve(&self, space: Space, allowance: SpaceAllowance) -> Space {
        let reserved = match allowance {
            SpaceAllowance::Ordinary => self.reserved,
            SpaceAllowance::IntoReserve => self.reserved / 2,
        };
        Space { available: space.available.saturating_sub(reserved), ..space }
    }

    /// Writes and syncs a few bytes, to see whether the disk works.
    pub(crate) fn write_probe(&self, round: u64) -> Result<()> {
        write_probe(&self.disk, &self.dir, round)
    }

    /// The volume's condition. If several apply, this is the worst.
    pub(crate) fn condition(&self) -> VolumeCondition {
        let presence = *self.presence.lock();
        match self.responsiveness() {
            _ if self.failed.load(Ordering::Relaxed) => VolumeCondition::Failed,
            _ if presence != VolumePresence::Present => VolumeCondition::Missing,
            Responsiveness::Hung | Responsiveness::Lost => VolumeCondition::Hung,
            Responsiveness::Slow => VolumeCondition::Slow,
            Responsiveness::Normal => VolumeCondition::Good,
        }
    }

    /// Whether the volume has hung, is missing or has failed, and so takes no new replicas.
    pub(crate) fn is_out_of_use(&self) -> bool {
        self.condition() > VolumeCondition::Slow
    }

    /// Whether the node has stopped waiting for the volume, so that its replicas are to be made
    /// again elsewhere.
    pub(crate) fn is_lost(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
            || self.responsiveness() == Responsiveness::Lost
            || *self.presence.lock() == VolumePresence::Lost
    }

    pub(crate) fn is_hung(&self) -> bool {
        self.responsiveness() >= Responsiveness::Hung
    }

    /// Refuses a read if many calls have already waited `wait` for the disk. A single stuck call,
    /// as for a bad sector, does not stop reads of the volume's other replicas.
    pub(crate) fn require_responsive(&self, wait: Duration) -> Result<()> {
        if self.responsiveness() != Responsiveness::Normal
            && self.monitor.calls_waiting_for(wait, clock::now()) >= STUCK_CALLS_MAX
        {
            fail!(Unavailable, "the volume {} does not answer", self.dir.display());
        }
        Ok(())
    }

    pub(crate) fn responsiveness(&self) -> Responsiveness {
        *self.responsiveness.lock()
    }

    /// Returns the previous value.
    pub(crate) fn set_responsiveness(&self, responsiveness: Responsiveness) -> Responsiveness {
        std::mem::replace(&mut self.responsiveness.lock(), responsiveness)
    }

    /// Returns the previous value.
    pub(crate) fn set_presence(&self, presence: VolumePresence) -> VolumePresence {
        std::mem::replace(&mut self.presence.lock(), presence)
    }

    /// Takes the volume out of use if `error`, from a write or a sync, is an I/O error. A full or
    /// missing disk and a lack of descriptors have other kinds of error, and may pass.
    pub(crate) fn note_failure(&self, error: &Error) {
        if error.kind() == ErrorKind::Other && !self.failed.swap(true, Ordering::Relaxed) {
            let volume = self.dir.display();
            error!(%volume, %error, "a volume has failed, and is out of use until the node restarts");
        }
    }

    fn subdir(&self, block: u64) -> PathBuf {
        self.dir.join(format!("replicas/{:02x}", block % SUBDIRS))
    }

    /// Lists the replicas, and removes unfinished copies. `rows` are those of the index.
    fn scan(&self, mut rows: HashMap<BlockId, BlockPrefix>) -> Result<Inventory> {
        self.disk.create_dir(&self.dir.join("replicas"))?;
        let mut replicas = Vec::new();
        for subdir in (0..SUBDIRS).map(|number| self.subdir(number)) {
            self.disk.create_dir(&subdir)?;
            let [mut blocks, mut checksummed, mut damaged] = [const { BTreeSet::new() }; 3];
            for name in self.disk.list(&subdir)? {
                if name.ends_with(TEMPORARY_SUFFIX) {
                    self.disk.remove(&subdir.join(&name))?;
                }
                let block = ReplicaPaths::block_of(&name);
                blocks.extend(block);
                checksummed.extend(block.filter(|_| name.ends_with(".meta")));
                damaged.extend(block.filter(|_| name.ends_with(".bad")));
            }
            // The last process may have ended between naming a replica and syncing its directory,
            // as when a copy replaces a damaged one. A power cut would bring the damaged one back.
            if !blocks.is_empty() {
                self.disk.sync_dir(&subdir)?;
            }
            for block in blocks {
                // A crash during a delete can leave the data file and the row, and no checksums.
                // Such a replica cannot be read, and no other may be trimmed on the strength of it.
                let row = checksummed.contains(&block).then(|| rows.remove(&block)).flatten();
                let mut stored = self.scan_replica(block, row)?;
                stored.corrupt |= damaged.contains(&block);
                replicas.push((block, stored));
            }
        }
        self.disk.sync_dir(&self.dir.join("replicas"))?;
        self.disk.sync_dir(&self.dir)?;
        rows.into_keys().for_each(|gone| self.index.remove(gone));
        Ok(replicas)
    }

    /// Reads one replica's state: from the index if its row matches the data file's length, and
    /// otherwise from the `.meta` file.
    fn scan_replica(&self, block: BlockId, indexed: Option<BlockPrefix>) -> Result<ScannedReplica> {
        let paths = self.paths(block);
        let size = self.disk.info(&paths.data).map_or(0, |found| found.length);
        if let Some(synced) = indexed.filter(|synced| synced.length == size) {
            return Ok(ScannedReplica { synced, closed: true, ..ScannedReplica::default() });
        }
        let recover = || {
            let meta = self.disk.open_read(&paths.meta)?;
            // The last process may have died between writing a slot and syncing it. That slot would
            // be read from the page cache, and its length must not be reported before it is
            // durable.
            meta.sync()?;
            Slot::recover(&meta, block)
        };
        match recover() {
            Ok(Slot { synced, unflushed, closed, .. }) => {
                if closed && unflushed == 0 {
                    self.index.insert(block, synced);
                }
                Ok(ScannedReplica { synced, unflushed, closed, corrupt: size < synced.length })
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => Err(error),
            Err(error) => {
                warn!(%block, %error, "cannot read a replica");
                Ok(ScannedReplica { corrupt: true, ..ScannedReplica::default() })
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
