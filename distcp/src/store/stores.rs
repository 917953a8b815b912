//! The stores that one job has open. Plans and outcomes refer to each store by its index here.

use std::ffi::OsString;
use std::path::PathBuf;

use keelfs_client::{Client, Result};
use keelfs_proto::InodeId;

use super::access::Access;
use super::hdfs::Hdfs;
use super::interface::Store;
use super::keelfs::KeelFsStore;
use super::local::LocalStore;
use super::s3::Bucket;
use crate::address::System;
use crate::snapshots::{below, split_at_snapshot};
use crate::wire::{Origin, Settings};

/// The systems of one copy. The target's is the first.
pub(crate) struct Stores(pub(crate) Vec<(System, Box<dyn Store>)>);

impl Stores {
    /// Opens the store of `system` unless it is open already, and returns its index.
    pub(crate) async fn open(
        &mut self,
        system: &System,
        here: &Client,
        access: &Access,
    ) -> Result<u32> {
        if let Some(index) = self.0.iter().position(|(open, _)| open == system) {
            return Ok(index as u32);
        }
        let open = async {
            Result::<Box<dyn Store>>::Ok(match system {
                System::Here => Box::new(KeelFsStore::for_job(here.clone())),
                System::KeelFs(_) => {
                    Box::new(KeelFsStore::for_job(Client::connect(access.cluster(system)?).await?))
                }
                System::Local => Box::new(LocalStore::for_job()),
                System::Hdfs(authority) => Box::new(Hdfs::open(authority, access, here.umask())?),
                System::S3(bucket) => Box::new(Bucket::open(bucket, access).await?),
            })
        };
        self.0.push((system.clone(), open.await.map_err(|error| error.context(system))?));
        Ok(self.0.len() as u32 - 1)
    }

    pub(crate) fn target(&self) -> &dyn Store {
        self.store(0)
    }

    pub(crate) fn store(&self, index: u32) -> &dyn Store {
        &*self.0[index as usize].1
    }

    pub(crate) fn system(&self, index: u32) -> &System {
        &self.0[index as usize].0
    }

    /// Whether the run has a hidden directory on the target.
    pub(crate) fn has_scratch(&self, settings: &Settings) -> bool {
        !settings.dry_run && !self.system(0).is_bucket()
    }

    /// Whether a request to S3 is under way, which can take minutes without moving a byte.
    pub(crate) fn is_waiting(&self) -> bool {
        self.0.iter().filter_map(|(_, store)| store.bucket()).any(|bucket| bucket.is_waiting())
    }

    pub(crate) fn address(&self, origin: &Origin) -> OsString {
        self.system(origin.system).address(origin.path())
    }

    /// The path that a source has outside snapshots, if it lies in one.
    pub(crate) fn live_path(&self, origin: &Origin) -> Option<PathBuf> {
        let is_in_snapshot = match self.system(origin.system) {
            System::Hdfs(_) => true,
            system => system.is_keelfs() && InodeId(origin.entry().inode).is_in_snapshot(),
        };
        let (dir, _, rest) = split_at_snapshot(origin.path()).filter(|_| is_in_snapshot)?;
        Some(below(dir, rest))
    }

    /// Ends the sessions with other clusters. A session that cannot be closed expires, to the same
    /// effect.
    pub(crate) async fn close(&self) {
        let others = self.0.iter().filter(|(system, _)| *system != System::Here);
        for client in others.filter_map(|(_, store)| store.keelfs_client()) {
            let _ = client.close().await;
        }
    }
}
