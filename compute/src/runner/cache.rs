//! Shipped files on this node, by user and digest. When they outgrow their room, the least recently used go.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use keelfs_client::Client;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::OnceCell;

use super::blocking;
use super::site::remove_tree;
use super::unpack::install;
use crate::Result;
use crate::error::fatal;
use crate::ids::as_path;
use crate::wire::{Packing, Shipped};

/// A user, a digest, and whether it is unpacked. Users share nothing, so that knowing a digest does not
/// give one another's file, and no task can spoil another user's.
type Key = (String, String, Packing);

pub(super) struct Cache {
    dir: PathBuf,
    bytes_max: u64,
    /// With the time of their last use.
    entries: Mutex<HashMap<Key, (Arc<Entry>, Instant)>>,
}

/// It stays for as long as an attempt holds it.
#[derive(Default)]
pub(super) struct Entry(OnceCell<Installed>);

/// A file or a tree under a name of its own. It is removed on drop, also if it is only half made.
struct Installed {
    path: PathBuf,
    bytes: u64,
}

impl Entry {
    pub(super) fn path(&self) -> &Path {
        &self.0.get().expect("an entry is handed out once it is installed").path
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        // The next start removes whatever this cannot.
        let _ = remove_tree(&self.path);
    }
}

impl Cache {
    pub(super) fn new(dir: PathBuf, bytes_max: u64) -> io::Result<Cache> {
        fs::create_dir(&dir)?;
        Ok(Cache { dir, bytes_max, entries: Mutex::default() })
    }

    /// `client` is awaited only if the file has to be fetched.
    pub(super) async fn get(
        &self,
        user: &str,
        shipped: &Shipped,
        client: impl Future<Output = keelfs_client::Result<&Client>>,
    ) -> Result<Arc<Entry>> {
        let digest = blake3::Hash::from_hex(&shipped.digest)?;
        let entry = {
            let new = (Arc::default(), Instant::now());
            let mut entries = self.entries.lock();
            let (entry, used) =
                entries.entry((user.into(), digest.to_string(), shipped.packing())).or_insert(new);
            *used = Instant::now();
            entry.clone()
        };
        let fill = async || {
            let path = self.dir.join(format!("{digest}-{:08x}", rand::random::<u32>()));
            let packing = shipped.packing();
            let download = tempfile::NamedTempFile::new_in(&self.dir)?.into_temp_path();
            fetch(client.await?, shipped, digest, &download).await?;
            let mut installed = Installed { path, bytes: 0 };
            let installed = blocking(move || {
                installed.bytes = install(&download, packing, &installed.path)?;
                io::Result::Ok(installed)
            })
            .await;
            Result::<_>::Ok(
                installed.map_err(|error| format!("{:?}: {error}", as_path(&shipped.name)))?,
            )
        };
        entry.0.get_or_try_init(fill).await?;
        Ok(entry)
    }

    /// Blocks while it removes files.
    pub(super) fn evict(&self) {
        let mut entries = self.entries.lock();
        let size = |entry: &Entry| entry.0.get().map_or(0, |installed| installed.bytes);
        let mut total: u64 = entries.values().map(|(entry, _)| size(entry)).sum();
        let mut evicted = Vec::new();
        while total > self.bytes_max {
            let idle = entries.iter().filter(|(_, (entry, _))| Arc::strong_count(entry) == 1);
            let oldest = idle.min_by_key(|(_, (_, used))| *used).map(|(key, _)| key.clone());
            let Some((entry, _)) = oldest.and_then(|key| entries.remove(&key)) else { break };
            total -= size(&entry);
            evicted.push(entry);
        }
        drop(entries);
        drop(evicted);
    }
}

async fn fetch(client: &Client, shipped: &Shipped, digest: blake3::Hash, to: &Path) -> Result<()> {
    let (mut reader, mut hasher) =
        (client.open(as_path(&shipped.path)).await?, blake3::Hasher::new());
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
