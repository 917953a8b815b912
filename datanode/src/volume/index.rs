//! A volume's list of closed replicas, which saves start-up from reading every `.meta` file.
//!
//! It is only a cache. `sled` can lose or damage it in a power cut, so each row is checked against
//! the replica's size before use, and any failure only means that the files are read instead.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use bytes::{Buf, BufMut};
use keelfs_disk::Disk;
use keelfs_proto::BlockId;
use tracing::{debug, warn};

use crate::replica::BlockPrefix;

const CACHE_BYTES: u64 = 1 << 20;
const ROW_BYTES: usize = 12;

pub(crate) struct ReplicaIndex {
    db: Option<sled::Db>,
    /// On a simulated disk this takes the place of `db`, since `sled` opens files by itself.
    #[cfg(feature = "simulation")]
    simulated: Option<Box<dyn keelfs_disk::simulation::Database>>,
    disk: Disk,
}

impl ReplicaIndex {
    /// Opens the index of the volume in `dir`, or starts an empty one, and returns its rows.
    pub(crate) fn open(disk: &Disk, dir: &Path) -> (ReplicaIndex, HashMap<BlockId, BlockPrefix>) {
        #[cfg(feature = "simulation")]
        if let Some(db) = disk.simulated_database(dir) {
            let rows = db.rows().iter().filter_map(|(key, row)| decode(key, row)).collect();
            return (ReplicaIndex { db: None, simulated: Some(db), disk: disk.clone() }, rows);
        }
        // The name carries the format's version. The marker exists while the index is being opened.
        // If it is there already, a damaged index crashed the last start, and is rebuilt without
        // being read.
        let (path, marker) = (dir.join("index-1"), dir.join("index-1.opening"));
        let old =
            (!marker.exists()).then(|| fs::write(&marker, []).ok().and_then(|()| load(&path).ok()));
        let loaded = old.flatten().map_or_else(
            || {
                warn!(index = %path.display(), "rebuilding the index");
                drop(fs::remove_dir_all(&path));
                load(&path)
            },
            Ok,
        );
        drop(fs::remove_file(marker));
        let loaded = loaded.inspect_err(|error| warn!(%error, "going on without an index"));
        let (db, rows) = loaded.ok().unzip();
        let index = ReplicaIndex {
            db,
            #[cfg(feature = "simulation")]
            simulated: None,
            disk: disk.clone(),
        };
        (index, rows.unwrap_or_default())
    }

    pub(crate) fn insert(&self, block: BlockId, synced: BlockPrefix) {
        let mut row = Vec::with_capacity(ROW_BYTES);
        row.put_u64(synced.length);
        row.put_u32(synced.tail_sum);
        self.set(block, Some(&row));
    }

    pub(crate) fn remove(&self, block: BlockId) {
        self.set(block, None);
    }

    fn set(&self, block: BlockId, row: Option<&[u8]>) {
        let key = block.0.to_be_bytes();
        #[cfg(feature = "simulation")]
        self.simulated.iter().for_each(|db| db.set(&key, row));
        self.change(|db| row.map_or_else(|| db.remove(key), |row| db.insert(key, row)));
    }

    pub(crate) fn flush(&self) {
        #[cfg(feature = "simulation")]
        self.simulated.iter().for_each(|db| db.flush());
        self.change(|db| db.flush());
    }

    fn change<T>(&self, change: impl FnOnce(&sled::Db) -> sled::Result<T>) {
        if let Some(Err(error)) = self.disk.monitored(|| self.db.as_ref().map(change)) {
            debug!(%error, "cannot update the index");
        }
    }
}

fn load(path: &Path) -> sled::Result<(sled::Db, HashMap<BlockId, BlockPrefix>)> {
    let db = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open()?;
    let mut rows = HashMap::new();
    for row in db.iter() {
        let (key, value) = row?;
        rows.extend(decode(&key, &value));
    }
    Ok((db, rows))
}

fn decode(key: &[u8], mut row: &[u8]) -> Option<(BlockId, BlockPrefix)> {
    let block = BlockId(u64::from_be_bytes(key.try_into().ok()?));
    (row.len() == ROW_BYTES)
        .then(|| (block, BlockPrefix { length: row.get_u64(), tail_sum: row.get_u32() }))
}
