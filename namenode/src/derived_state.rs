//! What a NameNode derives from the replicated state: the replica manager, and the revoked tokens.
//!
//! It also keeps the file of the replicas' last known locations, which is written with each image.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use keelfs_disk::Disk;
use keelfs_meta::{Effect, State};
use keelfs_net::token::Secret;
use keelfs_os::clock;
use keelfs_os::sync::Mutex;
use tracing::warn;

use crate::config::Config;
use crate::raft::StateObserver;
use crate::replication::{Policy, ReplicaLocations, ReplicaManager, ReplicaMap};

pub(crate) struct DerivedState {
    /// Locked after the replicated state, with which it is always in step.
    pub(crate) manager: Mutex<ReplicaManager>,
    /// The file of last known locations. It is locked while that is written.
    locations_file: Mutex<(Disk, PathBuf)>,
    /// At start-up: what that file held, until the image has been loaded too.
    last_known: Mutex<ReplicaMap>,
    secret: Secret,
    /// The version of the revocations that `secret` was last given.
    revocations_version: AtomicU64,
}

impl DerivedState {
    pub(crate) fn new(disk: &Disk, config: &Config) -> DerivedState {
        let manager = ReplicaManager::new(
            Policy::of(config),
            &State::default(),
            ReplicaMap::default(),
            clock::now(),
        );
        DerivedState {
            manager: Mutex::new(manager),
            locations_file: Mutex::new((disk.clone(), config.dir.join("locations"))),
            last_known: Mutex::default(),
            secret: config.secret.clone(),
            revocations_version: AtomicU64::new(0),
        }
    }

    fn set_revocations(&self, state: &State) {
        self.secret.set_revocations(state.tokens().revocations());
        self.revocations_version.store(state.tokens().revocations_version(), Ordering::Relaxed);
    }
}

impl StateObserver for DerivedState {
    fn load(&self) {
        let (disk, path) = &*self.locations_file.lock();
        *self.last_known.lock() = load_locations(disk, path);
    }

    fn opened(&self, state: &State) {
        let replicas = std::mem::take(&mut *self.last_known.lock());
        self.manager.lock().reset(state, replicas, clock::now());
        self.set_revocations(state);
    }

    fn applied(&self, state: &State, effects: Vec<Effect>) {
        if state.tokens().revocations_version() != self.revocations_version.load(Ordering::Relaxed)
        {
            self.set_revocations(state);
        }
        for effect in effects {
            self.manager.lock().follow(state, effect, clock::now());
        }
    }

    fn replaced(&self, state: &State) -> Box<dyn Send> {
        self.set_revocations(state);
        Box::new(self.manager.lock().reset(state, ReplicaMap::default(), clock::now()))
    }

    fn checkpointed(&self) {
        let (disk, path) = &*self.locations_file.lock();
        let locations = self.manager.lock().copy_of_locations();
        if let Err(error) = save_locations(&locations, disk, path) {
            warn!(%error, "cannot save the replicas' locations");
        }
    }
}

fn save_locations(locations: &ReplicaLocations, disk: &Disk, path: &Path) -> io::Result<()> {
    let spare = path.with_extension("spare");
    let mut file = disk.begin_replace_over(path, &spare)?;
    locations.write(&mut file)?;
    if disk.exists(path) {
        disk.rename(path, &spare)?;
    }
    file.commit()
}

fn load_locations(disk: &Disk, path: &Path) -> ReplicaMap {
    match disk.open_read(path).and_then(|file| ReplicaLocations::read(file.into_reader())) {
        Ok(locations) => locations.into(),
        Err(error) => {
            if error.kind() != io::ErrorKind::NotFound {
                warn!(file = %path.display(), %error, "going on without the replicas' last locations");
            }
            ReplicaMap::default()
        }
    }
}
