//! The client's ways to write: whole files, streams, and overwrites in place.

use std::path::Path;

use bytes::Bytes;
use keelfs_client_core::error_context::doing;
use keelfs_client_core::{CreateOptions, FileUpdater, FileWriter, Status, Target};
use keelfs_proto::Result;

use crate::client::Client;

impl Client {
    /// Makes a file and opens it for writing, with an exclusive lease.
    pub async fn create(
        &self,
        path: impl AsRef<Path>,
        options: &CreateOptions,
    ) -> Result<FileWriter> {
        self.core().create(path.as_ref(), options).await
    }

    /// Opens a file for writing at its end, with an exclusive lease. Fails with
    /// [`Busy`](crate::ErrorKind::Busy) while another writer has it.
    pub async fn append(&self, path: impl AsRef<Path>) -> Result<FileWriter> {
        self.core().append(path.as_ref()).await
    }

    /// Recovers a file's lease from its streaming writer, if it has one, and returns once another
    /// writer can open the file. The file keeps all that was flushed, and the old writer's further
    /// calls fail. The caller needs permission to write the file.
    pub async fn recover(&self, path: impl AsRef<Path>) -> Result<Status> {
        self.core().recover_lease(path.as_ref()).await.map(Status::from)
    }

    /// Opens a file for writing at any offset. Several clients may do so at once.
    pub async fn open_for_update(&self, path: impl AsRef<Path>) -> Result<FileUpdater> {
        self.core().open_for_update(path.as_ref()).await
    }

    /// Makes a file with the given contents. It appears whole and durable, or not at all.
    ///
    /// This is the fastest way to store small files: those written at the same time share one
    /// pipeline and one sync.
    pub async fn write(
        &self,
        path: impl AsRef<Path>,
        data: impl Into<Bytes>,
        options: &CreateOptions,
    ) -> Result<()> {
        self.core().write(path.as_ref(), data.into(), options).await
    }

    /// Sets how many copies a file has. The cluster adds or removes copies in the background.
    /// Meanwhile the bytes keep at least the old or the new number of copies, whichever is lower.
    /// Bytes that several files share keep the highest replication of any of those files.
    pub async fn set_replication(&self, path: impl AsRef<Path>, replication: u32) -> Result<()> {
        let path = path.as_ref();
        doing("set the replication of", path, async {
            self.namenode().set_replication(Target::followed(path)?, replication).await
        })
        .await
    }
}
