//! The state as `openraft` drives it: applying committed entries, and swapping in images.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{fs, io};

use futures::{Stream, TryStreamExt};
use keelfs_disk::Disk;
use keelfs_net::token::Secret;
use keelfs_proto::wire::Outcome;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tracing::warn;

use super::checkpoints::{Checkpoints, Image, Kept};
use super::codec::{Entry, LogId};
use super::full_disk::wait_for_room;
use super::image::Applied;
use super::{Command, Types};
use crate::cluster::{Cluster, Holders, Policy, Replicas};
use crate::state::State;
use crate::{Config, blocking};

/// About what the log spends on an entry besides its edit.
const ENTRY_OVERHEAD_BYTES: u64 = 32;
/// A byte of log takes about this many times as long to replay as a byte of image does to load. So a
/// start takes at most about twice as long as loading the image.
const IMAGE_BYTES_PER_LOG_BYTE: u64 = 48;

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Machine(Arc<Shared>);

struct Shared {
    /// Locked before `cluster`, which is always in step with it.
    applied: RwLock<Applied>,
    cluster: Mutex<Cluster>,
    checkpoints: Checkpoints,
    /// The file of last known locations. It is locked while that is written.
    locations: Mutex<(Disk, PathBuf)>,
    /// How much log has been applied since the last checkpoint began.
    log_bytes: AtomicU64,
    /// That of the state, for calls between members, which must not wait for its lock.
    lineage: AtomicU64,
    /// It is kept told of the tokens that the state has as revoked.
    secret: Secret,
}

impl Machine {
    pub(super) fn open(
        disk: &Disk,
        checkpoints: Checkpoints,
        purged: Option<LogId>,
        config: &Config,
    ) -> io::Result<Machine> {
        let locations = config.dir.join("locations");
        let (applied, replicas) = std::thread::scope(|scope| {
            let replicas = scope.spawn(|| load_locations(&locations));
            (checkpoints.load(purged), replicas.join().expect("a panic stops the node"))
        });
        let applied = applied?;
        let cluster = Cluster::new(Policy::of(config), &applied.state, replicas, Instant::now());
        config.secret.set_revocations(applied.state.revocations());
        Ok(Machine(Arc::new(Shared {
            secret: config.secret.clone(),
            lineage: applied.state.meta.lineage.into(),
            applied: RwLock::new(applied),
            cluster: Mutex::new(cluster),
            checkpoints,
            locations: Mutex::new((disk.clone(), locations)),
            log_bytes: AtomicU64::new(0),
        })))
    }

    /// Edits wait while this is held. For long work, clone it.
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Applied> {
        self.0.applied.read()
    }

    /// The cluster's feature level, as far as this member has applied the log.
    pub(crate) fn level(&self) -> u32 {
        self.read().state.meta.level
    }

    pub(crate) fn with_cluster<T>(&self, work: impl FnOnce(&State, &mut Cluster) -> T) -> T {
        work(&self.read().state, &mut self.0.cluster.lock())
    }

    /// Writes an image from a snapshot, and then the replicas' locations, while edits go on.
    pub(crate) async fn checkpoint(&self) -> io::Result<Kept> {
        let (shared, applied) = (self.0.clone(), self.read().clone());
        self.0.log_bytes.store(0, Ordering::Relaxed);
        blocking(move || {
            shared.checkpoints.store(&applied)?;
            drop(applied);
            let (disk, path) = &*shared.locations.lock();
            let holders = shared.cluster.lock().holders_snapshot();
            if let Err(error) = save_locations(&holders, disk, path) {
                warn!(%error, "cannot save the replicas' locations");
            }
            Ok(shared.checkpoints.kept())
        })
        .await
    }

    /// Whether the log has grown by `least`, and by enough to be worth writing the whole state.
    pub(crate) fn is_checkpoint_due(&self, least: u64) -> bool {
        let Kept { newest_bytes, is_damaged, .. } = self.0.checkpoints.kept();
        let grown = self.0.log_bytes.load(Ordering::Relaxed);
        is_damaged || grown >= least.max(newest_bytes / IMAGE_BYTES_PER_LOG_BYTE)
    }

    pub(super) fn has_edits_since_checkpoint(&self) -> bool {
        let checkpointed = self.0.checkpoints.kept().newest.and_then(|meta| meta.last_log_id);
        self.read().last > checkpointed
    }

    /// See [`Checkpoints::retire_older`].
    pub(super) async fn retire_older_checkpoint(&self) -> io::Result<Option<LogId>> {
        let shared = self.0.clone();
        blocking(move || shared.checkpoints.retire_older()).await
    }

    /// See [`Checkpoints::use_reserve`].
    pub(super) async fn use_checkpoint_reserve(&self) -> io::Result<()> {
        let shared = self.0.clone();
        blocking(move || shared.checkpoints.use_reserve()).await
    }

    pub(super) fn lineage(&self) -> u64 {
        self.0.lineage.load(Ordering::Relaxed)
    }

    pub(super) fn distrust_checkpoint(&self) {
        self.0.checkpoints.distrust();
    }

    fn apply_entry(&self, entry: Entry) -> io::Result<Outcome> {
        if let EntryPayload::Normal(Command(edit)) = &entry.payload {
            self.0.log_bytes.fetch_add(edit.len() as u64 + ENTRY_OVERHEAD_BYTES, Ordering::Relaxed);
        }
        let applied = &mut *self.0.applied.write();
        let revocations = applied.state.meta.revocations;
        let outcome = applied.apply(entry)?;
        if applied.state.meta.revocations != revocations {
            self.0.secret.set_revocations(applied.state.revocations());
        }
        for effect in applied.state.take_effects() {
            self.0.cluster.lock().follow(&applied.state, effect, Instant::now());
        }
        Ok(outcome)
    }
}

fn save_locations(holders: &Holders, disk: &Disk, path: &Path) -> io::Result<()> {
    let spare = path.with_extension("spare");
    let mut file = disk.begin_replace_over(path, &spare)?;
    holders.write(&mut file)?;
    if path.exists() {
        disk.rename(path, &spare)?;
    }
    file.commit()
}

fn load_locations(path: &Path) -> Replicas {
    match fs::File::open(path).and_then(Holders::read) {
        Ok(holders) => holders.into(),
        Err(error) => {
            if error.kind() != io::ErrorKind::NotFound {
                warn!(file = %path.display(), %error, "going on without the replicas' last locations");
            }
            Replicas::default()
        }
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
        let new = match image {
            Image::Stored(file) => blocking(move || Applied::read(file)).await?,
            Image::Received(applied) => *applied,
        };
        let shared = self.0.clone();
        wait_for_room(|| {
            let (shared, new) = (shared.clone(), new.clone());
            blocking(move || shared.checkpoints.store(&new))
        })
        .await?;
        blocking(move || {
            shared.lineage.store(new.state.meta.lineage, Ordering::Relaxed);
            let mut applied = shared.applied.write();
            shared.secret.set_revocations(new.state.revocations());
            let cluster = shared.cluster.lock().reset(&new.state, Instant::now());
            let old = std::mem::replace(&mut *applied, new);
            drop(applied);
            drop((old, cluster));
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
            wait_for_room(|| self.machine.checkpoint()).await?;
        }
        Ok(self.machine.0.checkpoints.newest()?.expect("an image has been written"))
    }
}
