//! One end of an in-process copy.

use std::path::Path;

use keelfs_client::{Client, CreateOptions, Error};

use crate::store::Store;
use crate::store::contents::CopyFault;
use crate::store::keelfs::KeelFsStore;
use crate::store::local::{LocalStore, standard_input};
use crate::store::new_file::KeptAttributes;
use crate::wire::Entry;

/// The cluster or the local disk, as the source or the target of a [`TreeCopy`](crate::TreeCopy).
pub struct Endpoint {
    pub(super) store: Box<dyn Store>,
}

impl Endpoint {
    /// The cluster of `client`. `options` give the replication and block size of new files.
    pub fn cluster(client: &Client, options: CreateOptions) -> Endpoint {
        Endpoint { store: Box::new(KeelFsStore::in_process(client.clone(), options)) }
    }

    /// The local disk, on which the path `-` is standard input. `umask` is this process's.
    pub fn local(umask: u32) -> Endpoint {
        Endpoint { store: Box::new(LocalStore::InProcess { umask }) }
    }

    /// Whether this is the local disk.
    pub fn is_local(&self) -> bool {
        self.store.keelfs_client().is_none()
    }

    /// What `path` leads to, with links followed, or `None` if nothing is there.
    pub async fn stat(&self, path: &Path) -> Result<Option<Entry>, CopyFault> {
        if self.is_local() && path.as_os_str() == "-" {
            return Ok(Some(standard_input()));
        }
        self.store.stat(path, true).await.map_err(|error| self.fault(error))
    }

    /// Makes the names in a directory durable.
    pub async fn sync_dir(&self, dir: &Path) -> Result<(), CopyFault> {
        let synced = self.store.finish_dir(dir, 0, KeptAttributes::default()).await;
        synced.map(drop).map_err(|error| self.fault(error))
    }

    /// Marks an error of this store as local or as the cluster's.
    pub(super) fn fault(&self, error: Error) -> CopyFault {
        if self.is_local() { CopyFault::Local(error.into()) } else { CopyFault::Cluster(error) }
    }
}
