//! Finding a writer's named session and the state of its file, and recovering another writer's
//! lease.

use bytes::Bytes;
use keelfs_client_core::{
    Allocation, BlockId, FileKind, InodeId, SessionId, StreamOf, StreamState, Target,
};

use crate::exception::{Class, Exception, Result, sanitize, throw};
use crate::fs::file_system::FileSystem;
use crate::fs::path::followed;
use crate::schema::ExtendedBlock;

/// How a writer's call names the file that it is writing.
#[derive(Clone, Copy)]
pub(crate) struct LeasedFile<'a> {
    pub(crate) client_name: &'a str,
    /// Used to find the file only if `inode` is `None`. An inode is better, since an open file may
    /// be renamed.
    pub(crate) path: &'a str,
    pub(crate) inode: Option<InodeId>,
}

impl<'a> LeasedFile<'a> {
    /// Takes a request's fields, in which a file id of 0 means that the client sent none.
    pub(crate) fn new(client_name: &'a str, path: &'a str, file_id: u64) -> LeasedFile<'a> {
        LeasedFile { client_name, path, inode: (file_id != 0).then_some(InodeId(file_id)) }
    }
}

impl FileSystem {
    /// Starts lease recovery, and returns whether the file is closed yet. Clients poll this call.
    pub(crate) async fn recover_lease(&self, path: &str) -> Result<bool> {
        self.require_outside_snapshots(path).await?;
        if self.is_closed(path).await? {
            return Ok(true);
        }
        let status = self.namenode.recover_lease(followed(path)?).await;
        Ok(!status.map_err(|error| error.with_path(path))?.is_leased())
    }

    pub(crate) async fn is_closed(&self, path: &str) -> Result<bool> {
        let status = self.stat(path).await?;
        if status.kind == FileKind::Directory {
            throw!(FileNotFound, "Path is not a file: {}", sanitize(path));
        }
        Ok(!status.is_leased())
    }

    /// Renews the client's named session and returns it, if the client has one.
    pub(crate) async fn renew_lease(&self, client_name: &str) -> Result<Option<SessionId>> {
        self.namenode.find_session(Bytes::copy_from_slice(client_name.as_bytes())).await
    }

    /// The client's named session, which is opened if there is none.
    pub(super) async fn open_session(&self, client_name: &str) -> Result<SessionId> {
        match self.renew_lease(client_name).await? {
            Some(session) => Ok(session),
            None => {
                self.namenode
                    .open_named_session(Bytes::copy_from_slice(client_name.as_bytes()))
                    .await
            }
        }
    }

    async fn query_writer_state(&self, client_name: &str, of: StreamOf) -> Result<StreamState> {
        let session = self.renew_lease(client_name).await?;
        self.namenode.stream_state(session, of).await
    }

    /// The file's state as this writer sees it. If the file has been deleted, the writer's lease is
    /// given up, and the call fails as it would in HDFS.
    pub(super) async fn writer_state(
        &self,
        LeasedFile { client_name, path, inode }: LeasedFile<'_>,
    ) -> Result<StreamState> {
        let target = match inode {
            Some(inode) => Target::inode(inode),
            None => followed(path)?,
        };
        let stream = self
            .query_writer_state(client_name, StreamOf::File(target))
            .await
            .map_err(|error| error.with_path(path))?;
        if stream.status.links == 0 {
            if let Some(session) = stream.lease_holder {
                self.namenode.abandon(session, stream.status.inode).await?;
            }
            throw!(
                FileNotFound,
                "File does not exist: {}; it was deleted or replaced while it was open",
                sanitize(path)
            );
        }
        Ok(stream)
    }

    /// The writer's session and the file's state. Fails unless that session holds the lease.
    pub(super) async fn leased_state(
        &self,
        leased: LeasedFile<'_>,
    ) -> Result<(SessionId, StreamState)> {
        let stream = self.writer_state(leased).await?;
        Ok((stream.lease_holder.ok_or_else(|| lease_expired(leased.path))?, stream))
    }

    /// The writer's session and its open block. Fails unless `block` is open under the writer's
    /// lease.
    pub(super) async fn open_block(
        &self,
        client_name: &str,
        block: &ExtendedBlock,
    ) -> Result<(SessionId, Allocation)> {
        let stream =
            self.query_writer_state(client_name, StreamOf::Block(BlockId(block.id))).await?;
        stream.lease_holder.zip(stream.open).ok_or_else(|| lease_expired("the file"))
    }
}

pub(super) fn lease_expired(path: &str) -> Exception {
    Class::LeaseExpired.with_message(format!(
        "the client no longer has {} open: its lease expired or was recovered",
        sanitize(path)
    ))
}
