//! The node's volumes as one set: their shared identity, their space, and which takes a new replica.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use keelfs_disk::{Disk, Engine};
use keelfs_proto::{BlockId, ErrorKind, Result, fail, wire};
use parking_lot::Mutex;
use tracing::{error, info};

use crate::Config;
use crate::volume::{Label, Stored, Volume};

pub(crate) struct Volumes {
    usable: Vec<Arc<Volume>>,
    /// How many could not be opened.
    unusable: usize,
    label: Mutex<Label>,
    next: AtomicUsize,
}

impl Volumes {
    /// Opens every volume that it can, and passes their replicas to `found`.
    pub(super) fn open(
        disk: &Disk,
        config: &Config,
        mut found: impl FnMut(&Arc<Volume>, BlockId, Stored),
    ) -> Result<Volumes> {
        let (mut opened, mut failures) = (Vec::new(), Vec::new());
        for dir in &config.volumes {
            match Volume::open(disk, dir, config.reserved_space) {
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
                    failures.push(error.to_string());
                }
            }
        }
        if opened.is_empty() {
            fail!(Other, "no volume can be used: {}", failures.join("; "));
        }
        let labelled = || opened.iter().filter_map(|(volume, label)| Some((volume, (*label)?)));
        let leading = labelled().max_by_key(|(_, label)| label.namespace);
        let label =
            leading.map_or(Label { node: rand::random(), namespace: None }, |(_, label)| label);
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
            unusable: failures.len(),
            label: Mutex::new(label),
            next: AtomicUsize::new(0),
        })
    }

    pub(crate) fn all(&self) -> &[Arc<Volume>] {
        &self.usable
    }

    pub(crate) fn label(&self) -> Label {
        *self.label.lock()
    }

    /// Ties the node to the first file system that it meets, and refuses any other.
    pub(crate) fn join(&self, namespace: &[u8]) -> Result<()> {
        let mut label = self.label.lock();
        let joined = Label { namespace: namespace.try_into().ok(), ..*label };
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

    /// The volumes take turns, so that writers spread over the disks. A full one is passed over.
    pub(super) fn choose(&self, bytes: u64) -> Result<Arc<Volume>> {
        let first = self.next.fetch_add(1, Ordering::Relaxed) % self.usable.len();
        let in_turn = self.usable[first..].iter().chain(&self.usable[..first]);
        let working = in_turn.filter(|volume| !volume.is_out());
        let rooms: Vec<_> =
            working.filter_map(|volume| Some((volume, volume.space().ok()?.available))).collect();
        let Some(most) = rooms.iter().map(|(_, room)| *room).max() else {
            fail!(Other, "every volume has failed");
        };
        match rooms.into_iter().find(|(_, room)| *room >= bytes.max(most.min(AMPLE_BYTES))) {
            Some((volume, _)) => Ok(volume.clone()),
            None => fail!(NoSpace, "No space left on any volume"),
        }
    }

    /// Volumes that share a file system count it once.
    pub(crate) fn space(&self, used: u64) -> wire::Space {
        let working = self.usable.iter().filter(|volume| !volume.is_out());
        let spaces = working.filter_map(|volume| volume.space().ok());
        let devices: BTreeMap<_, _> = spaces.map(|space| (space.device, space)).collect();
        wire::Space {
            capacity: devices.values().map(|space| space.capacity).sum(),
            available: devices.values().map(|space| space.available).sum(),
            used,
        }
    }

    pub(crate) fn failed(&self) -> u32 {
        (self.unusable + self.usable.iter().filter(|volume| volume.is_out()).count()) as u32
    }

    pub(crate) fn engine(&self) -> &'static str {
        match self.usable[0].disk.engine() {
            Engine::Uring => "io_uring",
            Engine::Plain => "plain",
        }
    }

    pub(super) fn flush_indexes(&self) {
        self.usable.iter().for_each(|volume| volume.index.flush());
    }
}

/// A volume with this much room takes its turn, however much more the others have.
const AMPLE_BYTES: u64 = 1 << 30;
