//! The state as `openraft` drives it: applying committed entries, and swapping in images.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use futures::{Stream, TryStreamExt};
use keelfs_proto::wire::Outcome;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::checkpoints::{Checkpoints, Image, Kept};
use super::codec::{Entry, LogId};
use super::image::Applied;
use super::{Command, Types};
use crate::cluster::{Cluster, Policy};
use crate::state::State;
use crate::{Config, blocking};

/// About what the log spends on an entry besides its edit.
const ENTRY_OVERHEAD_BYTES: u64 = 32;

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Machine(Arc<Shared>);

struct Shared {
    /// Locked before `cluster`, which is always in step with it.
    applied: RwLock<Applied>,
    cluster: Mutex<Cluster>,
    checkpoints: Checkpoints,
    /// How much log has been applied since the last checkpoint began.
    log_bytes: AtomicU64,
}

impl Machine {
    pub(super) fn open(
        checkpoints: Checkpoints,
        purged: Option<LogId>,
        config: &Config,
    ) -> io::Result<Machine> {
        let applied = checkpoints.load(purged)?;
        let cluster = Mutex::new(Cluster::new(Policy::of(config), &applied.state, Instant::now()));
        let (applied, log_bytes) = (RwLock::new(applied), AtomicU64::new(0));
        Ok(Machine(Arc::new(Shared { applied, cluster, checkpoints, log_bytes })))
    }

    /// Edits wait while this is held. For long work, clone it.
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Applied> {
        self.0.applied.read()
    }

    pub(crate) fn with_cluster<T>(&self, work: impl FnOnce(&State, &mut Cluster) -> T) -> T {
        work(&self.read().state, &mut self.0.cluster.lock())
    }

    /// Writes an image from a snapshot, while edits go on.
    pub(crate) async fn checkpoint(&self) -> io::Result<Kept> {
        let (machine, applied) = (self.clone(), self.read().clone());
        self.0.log_bytes.store(0, Ordering::Relaxed);
        blocking(move || machine.0.checkpoints.store(&applied)).await?;
        Ok(self.0.checkpoints.kept())
    }

    /// Whether the log has outgrown both `least` and the last image, so that checkpoints never cost
    /// more than the log does.
    pub(crate) fn is_checkpoint_due(&self, least: u64) -> bool {
        self.0.log_bytes.load(Ordering::Relaxed)
            >= least.max(self.0.checkpoints.kept().newest_bytes)
    }

    fn apply_entry(&self, entry: Entry) -> io::Result<Outcome> {
        let applied = &mut *self.0.applied.write();
        applied.last = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                applied.membership = StoredMembershipOf::<Types>::new(Some(entry.log_id), members);
            }
            EntryPayload::Normal(Command(edit)) => {
                self.0
                    .log_bytes
                    .fetch_add(edit.len() as u64 + ENTRY_OVERHEAD_BYTES, Ordering::Relaxed);
                let outcome = applied.state.apply(&edit)?;
                for effect in applied.state.take_effects() {
                    self.0.cluster.lock().follow(&applied.state, effect, Instant::now());
                }
                return Ok(outcome);
            }
        }
        Ok(Outcome::default())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let applied = self.read();
        Ok((applied.last, applied.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let outcome = self.apply_entry(entry)?;
            if let Some(responder) = responder {
                responder.send(outcome);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// `openraft` stops the node if a snapshot fails, and a full disk should not. So we write images
    /// ourselves, and the snapshot that we then ask for only tells it of the newest.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        let fresh = force || self.0.checkpoints.kept().newest.is_none();
        Some(Builder { machine: self.clone(), fresh })
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder { machine: self.clone(), fresh: true }
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        image: Image,
    ) -> io::Result<()> {
        let shared = self.0.clone();
        blocking(move || {
            let new = match image {
                Image::Stored(file) => Applied::read(file)?,
                Image::Received(applied) => *applied,
            };
            shared.checkpoints.store(&new)?;
            let mut applied = shared.applied.write();
            shared.cluster.lock().reset(&new.state, Instant::now());
            let old = std::mem::replace(&mut *applied, new);
            drop(applied);
            drop(old);
            Ok(())
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Image>>> {
        self.0.checkpoints.newest()
    }
}

pub(crate) struct Builder {
    machine: Machine,
    fresh: bool,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Image>> {
        if self.fresh {
            self.machine.checkpoint().await?;
        }
        Ok(self.machine.0.checkpoints.newest()?.expect("an image has been written"))
    }
}
