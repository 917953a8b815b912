//! The files that have missing blocks, for the links in the health banner.
//!
//! Only fsck can name them, and it walks the whole namespace. So one walk runs at a time, in the
//! background and only while blocks are missing, and every open console shares its result.

use std::sync::Arc;
use std::time::Duration;

use keelfs_client::{Admin, Config, Health};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::params::escaped;

const FILES_MAX: usize = 10;
const PAUSE_MIN: Duration = Duration::from_secs(1);
/// The pause after a walk is this many times as long as the walk, which bounds the leader's load.
const PAUSE_PER_WALK: u32 = 10;

/// The cached list of files with missing blocks. Clones share one cache.
#[derive(Clone, Default)]
pub(super) struct MissingFiles(Arc<Mutex<Cache>>);

#[derive(Default)]
struct Cache {
    /// What the last walk found, in the form that the page gets.
    found: Value,
    is_walking: bool,
    next_walk: Option<Instant>,
}

impl MissingFiles {
    /// Returns the cached list, which is null until the first walk has ended. Starts a walk with
    /// the `admin` configuration if one is due.
    pub(super) fn get(&self, missing_blocks: u64, admin: Config) -> Value {
        let mut cache = self.0.lock();
        if missing_blocks == 0 {
            cache.found = Value::Null;
        } else if !cache.is_walking && cache.next_walk.is_none_or(|due| due <= Instant::now()) {
            cache.is_walking = true;
            tokio::spawn(self.clone().walk(admin));
        }
        cache.found.clone()
    }

    async fn walk(self, admin: Config) {
        let started = Instant::now();
        let health = async { Admin::new(admin)?.fsck("/").await }.await;
        let mut cache = self.0.lock();
        cache.is_walking = false;
        cache.next_walk = Some(Instant::now() + PAUSE_MIN.max(started.elapsed() * PAUSE_PER_WALK));
        match health {
            Ok(health) => cache.found = first_files(&health),
            // The banner shows the count without links until a later walk succeeds.
            Err(error) => tracing::debug!(%error, "cannot list the files with missing blocks"),
        }
    }
}

fn first_files(health: &Health) -> Value {
    let mut files = health.troubles.iter().filter(|file| file.missing_blocks > 0);
    let paths: Value = files.by_ref().take(FILES_MAX).map(|file| escaped(&file.path)).collect();
    json!({ "paths": paths, "more": files.next().is_some() })
}
