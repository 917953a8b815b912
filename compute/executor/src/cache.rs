//! The cache of shipped files on one machine, by user and digest. When it outgrows its size, the
//! files that were least recently used are removed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Instant, SystemTime};
use std::{fs, io};

use keelfs_client::{Client, FileReader};
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::wire::{Packing, ShippedFile};
use keelfs_net::threads::blocking;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::OnceCell;

use crate::archives::unpacked_bytes;
use crate::install::install;
use crate::remove_tree::remove_tree;
use crate::scratch_limit::{ScratchLimit, free_bytes};

/// A user, a digest, and how the file is packed. Users share no entries, so that knowing a digest
/// does not give one user another's file, and no task can spoil another user's.
type CacheKey = (String, String, Packing);

pub struct Cache {
    dir: PathBuf,
    bytes_max: u64,
    /// The limit on jobs' disk space. A job without a scheduler has none.
    scratch: Option<ScratchLimit>,
    /// The bytes that are about to be fetched or unpacked.
    claimed: AtomicU64,
    /// Each entry, with the time of its last use.
    entries: Mutex<HashMap<CacheKey, (Arc<CacheEntry>, Instant)>>,
}

/// A shipped file in the cache. It is not evicted while an attempt holds it.
#[derive(Default)]
pub(crate) struct CacheEntry(OnceCell<Installed>);

/// A file or a tree under a name of its own. It is removed on drop, also if it is only half made.
struct Installed {
    path: PathBuf,
    bytes: u64,
    /// The modification time at installation. Another time shows that a task has changed the file.
    modified: Option<SystemTime>,
}

/// Room for a file that is being fetched or unpacked. It is given back on drop.
struct SpaceClaim<'a> {
    cache: &'a Cache,
    bytes: u64,
}

impl Drop for SpaceClaim<'_> {
    fn drop(&mut self) {
        self.cache.claimed.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl CacheEntry {
    pub(crate) fn path(&self) -> &Path {
        &self.0.get().expect("an entry is handed out once it is installed").path
    }

    fn bytes(&self) -> u64 {
        self.0.get().map_or(0, |installed| installed.bytes)
    }

    /// Whether the file has changed since it was installed. An administrator's task can write to a
    /// shipped file, and later tasks must not get the result.
    async fn is_altered(&self) -> bool {
        let Some(installed) = self.0.get() else { return false };
        let found = tokio::fs::metadata(&installed.path).await;
        found.and_then(|found| found.modified()).ok() != installed.modified
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        // The next start of the node removes whatever this cannot.
        let _ = remove_tree(&self.path);
    }
}

impl Cache {
    pub(crate) fn new(
        dir: PathBuf,
        bytes_max: u64,
        scratch: Option<ScratchLimit>,
    ) -> io::Result<Cache> {
        fs::create_dir(&dir)?;
        Ok(Cache { dir, bytes_max, scratch, claimed: AtomicU64::new(0), entries: Mutex::default() })
    }

    /// Returns a shipped file, which is fetched and unpacked unless it is in the cache. `client` is
    /// awaited only for a fetch.
    pub(crate) async fn get(
        &self,
        user: &str,
        shipped: &ShippedFile,
        client: impl Future<Output = keelfs_client::Result<&Client>>,
    ) -> Result<Arc<CacheEntry>> {
        let digest = blake3::Hash::from_hex(&shipped.digest)?;
        let key = (user.into(), digest.to_string(), shipped.packing());
        let known = self.entries.lock().get(&key).map(|(entry, _)| entry.clone());
        if let Some(known) = known
            && known.is_altered().await
        {
            self.entries.lock().remove(&key);
        }
        let entry = {
            let new = (Arc::default(), Instant::now());
            let mut entries = self.entries.lock();
            let (entry, used) = entries.entry(key).or_insert(new);
            *used = Instant::now();
            entry.clone()
        };
        let fill = async || {
            let path = self.dir.join(format!("{digest}-{:08x}", rand::random::<u32>()));
            let packing = shipped.packing();
            let download = tempfile::NamedTempFile::new_in(&self.dir)?.into_temp_path();
            let named = |error: io::Error| format!("{:?}: {error}", as_path(&shipped.name));
            let reader = client.await?.open(as_path(&shipped.path)).await?;
            let claim = self.claim(reader.length()).await.map_err(named)?;
            fetch(reader, shipped, digest, &download).await?;
            drop(claim);
            let (archive, dir) = (download.to_path_buf(), self.dir.clone());
            let unpacked = blocking(move || unpacked_bytes(&archive, packing, free_bytes(&dir)?));
            let _claim = self.claim(unpacked.await.map_err(named)?).await.map_err(named)?;
            let mut installed = Installed { path, bytes: 0, modified: None };
            let installed = blocking(move || {
                installed.bytes = install(&download, packing, &installed.path)?;
                installed.modified = installed.path.metadata()?.modified().ok();
                io::Result::Ok(installed)
            })
            .await;
            Result::<_>::Ok(installed.map_err(named)?)
        };
        entry.0.get_or_try_init(fill).await?;
        Ok(entry)
    }

    /// Claims `bytes` of scratch space, evicting unused entries if it has to. It fails if the cache
    /// would still be over the limit. The runner enforces that limit by stopping tasks, which
    /// cannot undo what the cache writes, so the cache checks beforehand.
    async fn claim(&self, bytes: u64) -> io::Result<SpaceClaim<'_>> {
        // No disk is larger than 1 PiB, and sums of such sizes cannot overflow.
        let claim = SpaceClaim { cache: self, bytes: bytes.min(1 << 50) };
        let claimed = self.claimed.fetch_add(claim.bytes, Ordering::Relaxed) + claim.bytes;
        let Some(limit) = self.scratch.filter(|_| bytes > 0) else { return Ok(claim) };
        loop {
            let dir = self.dir.clone();
            let free = blocking(move || free_bytes(&dir)).await?;
            let used: u64 = self.entries.lock().values().map(|(entry, _)| entry.bytes()).sum();
            let most = limit.bytes(used, free);
            if used + claimed <= most {
                return Ok(claim);
            }
            let unused = self.take_unused(0);
            if unused.is_empty() {
                let (wanted, most) = (bytes.div_ceil(1 << 20), most >> 20);
                return Err(io::Error::other(format!(
                    "it needs {wanted} MiB or more of scratch space, and all jobs on this node may \
                     have {most} MiB (task_scratch_percent)"
                )));
            }
            blocking(move || drop(unused)).await;
        }
    }

    /// Shrinks the cache to its size. Blocks while it removes files.
    pub(crate) fn evict(&self) {
        drop(self.take_unused(self.bytes_max));
    }

    /// Removes every entry that no attempt holds, and returns whether there was any. Blocks while
    /// it removes files.
    pub fn evict_unused(&self) -> bool {
        !self.take_unused(0).is_empty()
    }

    /// Takes unused entries out, oldest first, until at most `bytes_max` are left. Dropping them
    /// removes their files, which the caller does outside the lock.
    fn take_unused(&self, bytes_max: u64) -> Vec<Arc<CacheEntry>> {
        let mut entries = self.entries.lock();
        let mut total: u64 = entries.values().map(|(entry, _)| entry.bytes()).sum();
        let mut evicted = Vec::new();
        while total > bytes_max {
            let idle = entries.iter().filter(|(_, (entry, _))| Arc::strong_count(entry) == 1);
            let oldest = idle.min_by_key(|(_, (_, used))| *used).map(|(key, _)| key.clone());
            let Some((entry, _)) = oldest.and_then(|key| entries.remove(&key)) else { break };
            total = total.saturating_sub(entry.bytes());
            evicted.push(entry);
        }
        evicted
    }
}

async fn fetch(
    mut reader: FileReader,
    shipped: &ShippedFile,
    digest: blake3::Hash,
    to: &Path,
) -> Result<()> {
    let mut hasher = blake3::Hasher::new();
    let mut file = tokio::fs::File::create(to).await?;
    while let Some(bytes) = reader.next_bytes().await? {
        hasher.update(&bytes);
        file.write_all(&bytes).await?;
    }
    file.flush().await?;
    if hasher.finalize() != digest {
        fatal!(
            "the shipped file {:?} has changed since the job was submitted",
            as_path(&shipped.name)
        );
    }
    Ok(())
}
