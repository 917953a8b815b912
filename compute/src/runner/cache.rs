//! Shipped files on this node, by digest. When they outgrow their room, the least recently used go.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use keelfs_client::Client;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::OnceCell;

use super::blocking;
use super::site::remove_tree;
use crate::Result;
use crate::error::fatal;
use crate::ids::as_path;
use crate::wire::{Packing, Shipped};

/// An archive can be wanted both packed and unpacked.
type Key = (String, Packing);

pub(super) struct Cache {
    dir: PathBuf,
    bytes_max: u64,
    /// With the time of their last use.
    entries: Mutex<HashMap<Key, (Arc<Entry>, Instant)>>,
}

/// It stays for as long as an attempt holds it.
pub(super) struct Entry {
    pub(super) path: PathBuf,
    /// Set once it is there.
    bytes: OnceCell<u64>,
}

impl Cache {
    pub(super) fn new(dir: PathBuf, bytes_max: u64) -> io::Result<Cache> {
        fs::create_dir(&dir)?;
        Ok(Cache { dir, bytes_max, entries: Mutex::default() })
    }

    /// `client` is awaited only if the file has to be fetched.
    pub(super) async fn get(
        &self,
        shipped: &Shipped,
        client: impl Future<Output = keelfs_client::Result<&Client>>,
    ) -> Result<Arc<Entry>> {
        let digest = blake3::Hash::from_hex(&shipped.digest)?;
        let entry = {
            // An evicted entry's removal must not meet its successor.
            let path = self.dir.join(format!("{digest}-{:08x}", rand::random::<u32>()));
            let new = (Arc::new(Entry { path, bytes: OnceCell::new() }), Instant::now());
            let mut entries = self.entries.lock();
            let (entry, used) =
                entries.entry((digest.to_string(), shipped.packing())).or_insert(new);
            *used = Instant::now();
            entry.clone()
        };
        let fill = async || {
            let (path, packing) = (entry.path.clone(), shipped.packing());
            let download = tempfile::NamedTempFile::new_in(&self.dir)?.into_temp_path();
            fetch(client.await?, shipped, digest, &download).await?;
            let installed = blocking(move || install(&download, packing, &path)).await;
            Result::<_>::Ok(
                installed.map_err(|error| format!("{:?}: {error}", as_path(&shipped.name)))?,
            )
        };
        entry.bytes.get_or_try_init(fill).await?;
        Ok(entry)
    }

    /// Blocks while it removes files.
    pub(super) fn evict(&self) {
        let mut entries = self.entries.lock();
        let size = |entry: &Entry| entry.bytes.get().copied().unwrap_or(0);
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
        // The next start removes whatever this cannot.
        evicted.iter().for_each(|entry| _ = remove_tree(&entry.path));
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

/// Puts a download in its place, and returns its size there. The libraries refuse an archive's
/// entries that would land outside it.
fn install(download: &Path, packing: Packing, path: &Path) -> io::Result<u64> {
    remove_tree(path)?;
    let input = BufReader::new(File::open(download)?);
    match packing {
        Packing::None => {
            fs::set_permissions(download, fs::Permissions::from_mode(0o555))?;
            fs::hard_link(download, path)?;
        }
        Packing::Zip => zip::ZipArchive::new(input)?.extract(path)?,
        Packing::Tar => tar::Archive::new(input).unpack(path)?,
        Packing::TarGzip => {
            tar::Archive::new(flate2::bufread::MultiGzDecoder::new(input)).unpack(path)?;
        }
    }
    walkdir::WalkDir::new(path).into_iter().map(|entry| Ok(entry?.metadata()?.len())).sum()
}
