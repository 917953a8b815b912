//! The node's volumes as one set: their shared identity, their space, and which takes a new
//! replica.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use keelfs_disk::{Disk, Engine, Monitor};
use keelfs_os::random;
use keelfs_os::sync::Mutex;
use keelfs_proto::wire::{TroubledVolume, VolumeCondition};
use keelfs_proto::{BlockId, ErrorKind, Result, fail, wire};
use tracing::{error, info};

use super::volume_thread::VolumeThread;
use crate::config::Config;
use crate::volume::{ScannedReplica, SpaceAllowance, Volume, VolumeLabel};

/// A volume with this much free space takes its turn for new replicas, however much more the others
/// have.
const AMPLE_BYTES: u64 = 1 << 30;
/// However short `io_timeout` is, each call at start-up gets this long, since a disk may have to
/// spin up.
const START_PATIENCE_MIN: Duration = Duration::from_secs(5);

pub(crate) struct Volumes {
    usable: Vec<Arc<Volume>>,
    /// The directories of the volumes that could not be opened.
    unusable: Vec<PathBuf>,
    label: Mutex<VolumeLabel>,
    /// Counts new replicas, to give the volumes turns.
    next: AtomicUsize,
}

impl Volumes {
    /// Opens every volume that works, and passes each replica to `found`. It fails if none works,
    /// or if one is locked, has a newer format or belongs to another DataNode.
    pub(super) fn open(
        disk: &Disk,
        config: &Config,
        mut found: impl FnMut(&Arc<Volume>, BlockId, ScannedReplica),
    ) -> Result<Volumes> {
        let start = |dir: &PathBuf| {
            let (disk, dir, reserved) = (disk.clone(), dir.clone(), config.reserved_space);
            let monitor = Arc::<Monitor>::default();
            VolumeThread::start(monitor.clone(), move || {
                Volume::open(&disk, monitor, &dir, reserved)
            })
        };
        let workers = config.volumes.iter().map(start).collect::<Result<Vec<_>>>()?;
        let patience = match config.volumes.len() {
            1 => Duration::MAX,
            _ => config.io_timeout.max(START_PATIENCE_MIN),
        };
        let (mut opened, mut unusable, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for (dir, worker) in config.volumes.iter().zip(workers) {
            match worker.join(patience).flatten() {
                Ok((volume, label, replicas)) => {
                    info!(volume = %dir.display(), replicas = replicas.len(), "opened");
                    let volume = Arc::new(volume);
                    replicas.into_iter().for_each(|(block, stored)| found(&volume, block, stored));
                    opened.push((volume, label));
                }
                Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::Unsupported) => {
                    return Err(error);
                }
                Err(error) => {
                    error!(volume = %dir.display(), %error, "cannot use a volume");
                    unusable.push(dir.clone());
                    failures.push(error.to_string());
                }
            }
        }
        if opened.is_empty() {
            fail!(Other, "no volume can be used: {}", failures.join("; "));
        }
        let labelled = || opened.iter().filter_map(|(volume, label)| Some((volume, (*label)?)));
        let leading = labelled().max_by_key(|(_, label)| label.namespace);
        // A new identity would clash with that of the other volume, once that is back.
        if leading.is_none() && !failures.is_empty() {
            fail!(
                Other,
                "only empty volumes can be used, and another may hold this DataNode's replicas; \
                 repair it, or take it out of `volumes`: {}",
                failures.join("; ")
            );
        }
        let label = leading
            .map_or(VolumeLabel { node: random::any(), namespace: None }, |(_, label)| label);
        if let Some(((one, _), (other, _))) =
            leading.zip(labelled().find(|(_, own)| own.node != label.node))
        {
            let (one, other) = (one.dir.display(), other.dir.display());
            fail!(InvalidInput, "the volumes {one} and {other} belong to different DataNodes");
        }
        for (volume, _) in opened.iter().filter(|(_, own)| *own != Some(label)) {
            volume.write_label(label)?;
        }
        Ok(Volumes {
            usable: opened.into_iter().map(|(volume, _)| volume).collect(),
            unusable,
            label: Mutex::new(label),
            next: AtomicUsize::new(0),
        })
    }

    pub(crate) fn all(&self) -> &[Arc<Volume>] {
        &self.usable
    }

    pub(crate) fn label(&self) -> VolumeLabel {
        *self.label.lock()
    }

    /// Ties the node to the file system of the first NameNode that answers, and refuses any other.
    /// A NameNode of another file system would have this node's replicas deleted.
    pub(crate) fn join(&self, namespace: &[u8]) -> Result<()> {
        let mut label = self.label.lock();
        let joined = VolumeLabel { namespace: namespace.try_into().ok(), ..*label };
        if label.namespace.is_none() {
            self.usable.iter().try_for_each(|volume| volume.write_label(joined))?;
            *label = joined;
        }
        if *label != joined {
            fail!(
                InvalidInput,
                "it serves another file system than the one on this node's volumes"
            );
        }
        Ok(())
    }

    /// Chooses the volume for a new replica. The volumes take turns, so that writers spread over
    /// the disks. A full volume is passed over, and a slow one is used only if no other has room.
    /// This never waits for a disk.
    pub(super) fn choose(&self, bytes: u64, allowance: SpaceAllowance) -> Result<Arc<Volume>> {
        let turn = self.next.fetch_add(1, Ordering::Relaxed);
        for condition in [VolumeCondition::Good, VolumeCondition::Slow] {
            let volumes = self.usable.iter().filter(|volume| volume.condition() == condition);
            let mut rooms: Vec<_> = volumes
                .filter_map(|volume| Some((volume, volume.last_space(allowance)?.available)))
                .collect();
            let most = rooms.iter().map(|(_, room)| *room).max().unwrap_or(0);
            rooms.retain(|(_, room)| *room >= bytes.max(most.min(AMPLE_BYTES)));
            if !rooms.is_empty() {
                return Ok(rooms[turn % rooms.len()].0.clone());
            }
        }
        match self.best_condition() {
            VolumeCondition::Hung => fail!(Unavailable, "no volume answers"),
            _ if self.space(0).capacity > 0 => {
                fail!(NoSpace, "No space left on any volume")
            }
            _ => fail!(Other, "every volume has failed"),
        }
    }

    /// The space of the volumes that take replicas. Volumes that share a file system count it once.
    ///
    /// If every volume has hung, they all count. Writers should then wait, and not be told that the
    /// disks are full.
    pub(crate) fn space(&self, used: u64) -> wire::Space {
        let worst = self.best_condition().clamp(VolumeCondition::Slow, VolumeCondition::Hung);
        let counted = self.usable.iter().filter(|volume| volume.condition() <= worst);
        let spaces = counted.filter_map(|volume| volume.last_space(SpaceAllowance::Ordinary));
        let devices: BTreeMap<_, _> = spaces.map(|space| (space.device, space)).collect();
        wire::Space {
            capacity: devices.values().map(|space| space.capacity).sum(),
            available: devices.values().map(|space| space.available).sum(),
            used,
        }
    }

    /// The most that compaction could write to one volume.
    pub(crate) fn compaction_room(&self) -> u64 {
        let working = self.usable.iter().filter(|volume| !volume.is_out_of_use());
        let spaces = working.filter_map(|volume| volume.last_space(SpaceAllowance::IntoReserve));
        spaces.map(|space| space.available).max().unwrap_or(0)
    }

    /// How many volumes are out of use.
    pub(crate) fn failed(&self) -> u32 {
        (self.unusable.len() + self.usable.iter().filter(|volume| volume.is_out_of_use()).count())
            as u32
    }

    /// The condition of the volume that a new replica could at best go to.
    pub(crate) fn best_condition(&self) -> VolumeCondition {
        let conditions = self.usable.iter().map(|volume| volume.condition());
        conditions.min().unwrap_or(VolumeCondition::Failed)
    }

    /// The volumes that an operator should look at.
    pub(crate) fn troubled(&self) -> Vec<TroubledVolume> {
        let opened = self.usable.iter().map(|volume| (&*volume.dir, volume.condition()));
        let all = opened.chain(self.unusable.iter().map(|dir| (&**dir, VolumeCondition::Failed)));
        let describe = |(dir, condition): (&Path, VolumeCondition)| TroubledVolume {
            path: dir.to_string_lossy().into_owned(),
            condition: condition.into(),
        };
        all.filter(|(_, condition)| *condition != VolumeCondition::Good).map(describe).collect()
    }

    /// The name of the I/O engine in use, for reports.
    pub(crate) fn engine(&self) -> &'static str {
        match self.usable[0].disk.engine() {
            Engine::Uring => "io_uring",
            Engine::Plain => "plain",
        }
    }
}
