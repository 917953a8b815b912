//! The state as `openraft` drives it: applying committed entries, and swapping in images.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use keelfs_meta::{Effect, State};
use keelfs_net::threads::blocking;
use keelfs_os::thread::Thread;
use keelfs_proto::wire::Outcome;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::RwLock;
use tokio::time::sleep;
use tracing::warn;

use super::checkpoints::{Checkpoints, Image, KeptImages};
use super::codec::{Entry, LogId};
use super::image::Applied;
use super::log::is_disk_full;
use super::read_guard::ReadGuard;
use super::types::{Command, Types};

/// About what the log spends on an entry besides its edit.
const ENTRY_OVERHEAD_BYTES: u64 = 32;
/// A byte of log takes about this many times as long to replay as a byte of image does to load. So
/// a start takes at most about twice as long as loading the image.
const IMAGE_BYTES_PER_LOG_BYTE: u64 = 48;

/// After this many answers, applying lets them be sent. Their clients then work on their next calls
/// while the rest are applied.
const ANSWERS_BEFORE_YIELD: usize = 12;

const ROOM_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Receives each change of the state, so that the rest of the NameNode can keep what it derives
/// from the state in step. This trait is all that `raft` knows of the rest of the NameNode.
pub(crate) trait StateObserver: Send + Sync {
    /// Reads the observer's own files at start-up, on a thread beside that which loads the image.
    fn load(&self);

    /// The newest image has been loaded.
    fn opened(&self, state: &State);

    /// An edit has been applied. The state is locked, so nobody sees it ahead of the observer.
    fn applied(&self, state: &State, effects: Vec<Effect>);

    /// The state is being replaced by an image from the leader, and is locked. What this returns is
    /// dropped after the lock, since freeing it can take long.
    fn replaced(&self, state: &State) -> Box<dyn Send>;

    /// An image has been written. This may block.
    fn checkpointed(&self);
}

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;

/// The state and its checkpoints. Clones share them.
#[derive(Clone)]
pub(crate) struct StateMachine(Arc<SharedMachine>);

struct SharedMachine {
    /// Locked before anything in `observer`.
    applied: RwLock<Applied>,
    observer: Arc<dyn StateObserver>,
    checkpoints: Checkpoints,

    /// How much log has been applied since the last checkpoint began.
    log_bytes: AtomicU64,
    /// A copy of the state's lineage, for calls between members, which must not wait for its lock.
    lineage: AtomicU64,
}

impl StateMachine {
    pub(super) fn open(
        checkpoints: Checkpoints,
        purged: Option<LogId>,
        observer: Arc<dyn StateObserver>,
    ) -> io::Result<StateMachine> {
        let applied = Thread::named("locations")
            .run_beside(|| observer.load(), || checkpoints.load(purged))??;
        observer.opened(&applied.state);
        Ok(StateMachine(Arc::new(SharedMachine {
            lineage: applied.state.lineage().into(),
            applied: RwLock::new(applied),
            observer,
            checkpoints,
            log_bytes: AtomicU64::new(0),
        })))
    }

    /// Locks the state for reading. No edit is applied while the guard is held, so for long work,
    /// clone the state and drop the guard.
    pub(crate) fn read(&self) -> ReadGuard<'_, Applied> {
        ReadGuard::of(&self.0.applied)
    }

    pub(crate) fn namespace_id(&self) -> Bytes {
        self.read().state.namespace_id().clone()
    }

    /// The cluster's feature level, as far as this member has applied the log.
    pub(crate) fn level(&self) -> u32 {
        self.read().state.level()
    }

    /// Writes an image from a snapshot, while edits go on.
    pub(crate) async fn checkpoint(&self) -> io::Result<KeptImages> {
        let (shared, applied) = (self.0.clone(), self.read().clone());
        self.0.log_bytes.store(0, Ordering::Relaxed);
        blocking(move || {
            shared.checkpoints.store(&applied)?;
            drop(applied);
            shared.observer.checkpointed();
            Ok(shared.checkpoints.kept())
        })
        .await
    }

    /// Whether to write a checkpoint: either the newest is damaged, or the log has grown by `least`
    /// bytes and by enough to be worth writing the whole state.
    pub(crate) fn is_checkpoint_due(&self, least: u64) -> bool {
        let KeptImages { newest_bytes, is_damaged, .. } = self.0.checkpoints.kept();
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

    /// The state stays locked for the whole entry, so that a checkpoint has all of its edits or
    /// none.
    fn apply_entry(&self, entry: Entry) -> io::Result<Vec<Outcome>> {
        if let EntryPayload::Normal(Command(edits)) = &entry.payload {
            let bytes = edits.iter().map(|edit| edit.len() as u64 + ENTRY_OVERHEAD_BYTES).sum();
            self.0.log_bytes.fetch_add(bytes, Ordering::Relaxed);
        }
        self.0.applied.write().apply(entry, |state| {
            let effects = state.take_effects();
            self.0.observer.applied(state, effects);
        })
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Image;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let applied = self.read();
        Ok((applied.last, applied.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut answered = 0;
        while let Some((entry, responder)) = entries.try_next().await? {
            if answered >= ANSWERS_BEFORE_YIELD {
                answered = 0;
                tokio::task::yield_now().await;
            }
            let outcomes = self.apply_entry(entry)?;
            if let Some(responder) = responder {
                answered += outcomes.len();
                responder.send(outcomes);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// `openraft` stops the node if building a snapshot fails, which a full disk should not cause.
    /// So we write images ourselves, and then trigger a snapshot that only reports the newest image
    /// to `openraft`. The builder writes an image only if forced, or if none exists.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        let fresh = force || self.0.checkpoints.kept().newest.is_none();
        Some(SnapshotBuilder { machine: self.clone(), fresh })
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { machine: self.clone(), fresh: true }
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        image: Image,
    ) -> io::Result<()> {
        let new = match image {
            Image::Stored(file) => blocking(move || Applied::read(file.into_reader())).await?,
            Image::Received(applied) => *applied,
        };
        let shared = self.0.clone();
        wait_for_room(|| {
            let (shared, new) = (shared.clone(), new.clone());
            blocking(move || shared.checkpoints.store(&new))
        })
        .await?;
        blocking(move || {
            shared.lineage.store(new.state.lineage(), Ordering::Relaxed);
            let mut applied = shared.applied.write();
            let derived = shared.observer.replaced(&new.state);
            let old = std::mem::replace(&mut *applied, new);
            drop(applied);
            drop((old, derived));
            Ok(())
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Image>>> {
        self.0.checkpoints.newest()
    }
}

pub(crate) struct SnapshotBuilder {
    machine: StateMachine,
    fresh: bool,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Image>> {
        if self.fresh {
            wait_for_room(|| self.machine.checkpoint()).await?;
        }
        Ok(self.machine.0.checkpoints.newest()?.expect("an image has been written"))
    }
}

/// Repeats `store` until the disk has room. This is for checkpoints that Raft needs in order to go
/// on, and whose failure would stop the node.
async fn wait_for_room<T, F: Future<Output = io::Result<T>>>(
    store: impl Fn() -> F,
) -> io::Result<T> {
    let mut is_waiting = false;
    loop {
        match store().await {
            Err(error) if is_disk_full(&error) => {
                if !std::mem::replace(&mut is_waiting, true) {
                    warn!(%error, "waiting for room for a checkpoint");
                }
                sleep(ROOM_RETRY_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}
