//! A written file's life: `create` or `append`, then `addBlock`, `abandonBlock` and `fsync`, and at
//! last `complete`.

use keelfs_client_core::{
    Allocate, Allocation, Commit, Create, CreationMode, Extent, FileCommit, NewFileName, OpenMode,
    Seal, SessionId, StreamState, WriterDistance,
};
use keelfs_proto::ErrorKind::{
    AlreadyExists, InvalidInput, IsADirectory, NotADirectory, SessionExpired,
};
use keelfs_proto::checksum::CHUNK_BYTES;

use super::lease::{LeasedFile, lease_expired};
use crate::exception::{Class, Exception, Result, sanitize, throw};
use crate::fs::file_system::FileSystem;
use crate::fs::path::{followed, parent};
use crate::fs::policies::check_policies;
use crate::fs::status::{UNMASKED_PARENT_MODE, creation_mode, file_status, parent_mode};
use crate::schema::{AddBlockRequest, CreateRequest, ExtendedBlock, HdfsFileStatus, LocatedBlock};

/// The flag of `create` that allows the file to be new.
const CREATE: u32 = 1;
/// The flag of `create` that allows the file to exist, and replaces it.
const OVERWRITE: u32 = 2;

impl FileSystem {
    /// Creates the file under a lease of the client's named session.
    pub(crate) async fn create(&self, op: CreateRequest) -> Result<HdfsFileStatus> {
        let path = &op.path;
        check_policies(&op.storage_policy, &op.erasure_policy)?;
        if op.replication == 0 || op.block_size == 0 {
            throw!(Io, "neither the replication nor the block size can be 0");
        } else if op.flags & CREATE == 0 {
            self.stat(path)
                .await
                .map_err(|error| error.reclassify(NotADirectory, Class::ParentNotDirectory))?;
        }
        let mode = creation_mode(op.mode, op.unmasked);
        let parents =
            CreationMode { masked: parent_mode(mode.masked), unmasked: Some(UNMASKED_PARENT_MODE) };
        let naming = NewFileName {
            target: self.new_target(path).await?,
            overwrite: op.flags & OVERWRITE != 0,
            parents: op.parents.then_some(parents),
        };
        let create = Create {
            replication: Some(op.replication),
            block_size: Some(round_block_size(op.block_size)),
            block_rounding: (round_block_size(op.block_size) - op.block_size) as u32,
            ..Create::new(naming, mode)
        };
        let session = self.open_session(&op.client_name).await?;
        match self.namenode.create_leased(session, create).await {
            // The writer must be told the block size that it asked for, and at feature level 1 the
            // status has only the rounded size.
            Ok(status) => Ok(HdfsFileStatus { block_size: op.block_size, ..file_status(status) }),
            Err(error) => Err(self.explain_creation(path, error).await),
        }
    }

    /// Turns the failure to create `path` into HDFS's exception. If the name is taken, HDFS first
    /// reports a lack of permission, then another writer's lease, and only then that the file
    /// exists.
    pub(crate) async fn explain_creation(&self, path: &str, error: Exception) -> Exception {
        if error.is(AlreadyExists)
            && let Err(refusal) = self.require_writable_above(parent(path)).await
        {
            return refusal;
        }
        if error.is(AlreadyExists) && self.stat(path).await.is_ok_and(|status| status.is_leased()) {
            return Class::AlreadyBeingCreated
                .with_message(format!("another writer has it open: {}", sanitize(path)));
        }
        error
            .reclassify(NotADirectory, Class::ParentNotDirectory)
            .reclassify(IsADirectory, Class::FileAlreadyExists)
            .with_path(path)
    }

    /// Takes the file's lease. Unlike in HDFS, the writer is not given the last block to fill up,
    /// since a sealed block never changes.
    pub(crate) async fn append(&self, path: &str, client_name: &str) -> Result<HdfsFileStatus> {
        let (target, session) = (followed(path)?, self.open_session(client_name).await?);
        match self.namenode.open(session, target, OpenMode::Lease).await {
            Ok(status) => Ok(file_status(status)),
            Err(error) => Err(self
                .explain_lease(path, error.reclassify(IsADirectory, Class::FileAlreadyExists))
                .await),
        }
    }

    /// Commits and seals the writer's previous block, and allocates the next.
    pub(crate) async fn add_block(&self, op: AddBlockRequest) -> Result<LocatedBlock> {
        let leased = LeasedFile::new(&op.client_name, &op.path, op.inode);
        let previous = op.previous.as_ref();
        let (session, stream) = self.leased_state(leased).await?;
        let mut offset = stream.status.length;
        match (&stream.open, previous) {
            (Some(open), Some(previous)) if open.block.0 == previous.id => {
                offset = offset.saturating_add(previous.length.saturating_sub(stream.committed));
                self.commit(session, &stream, previous.length, CommitKind::Seal).await?;
            }
            // A newer block is open and has no committed bytes, so this is a retry whose first
            // reply was lost. It gets the same block.
            (Some(open), _)
                if stream.committed == 0
                    && previous.is_none_or(|previous| previous.id < open.block.0) =>
            {
                return self
                    .require_unused(open, leased)
                    .await
                    .map(|()| self.for_writer(open, offset));
            }
            (None, _) if ends_with(&stream, previous) => {}
            _ => return Err(lease_expired(leased.path)),
        }
        let excluded = self.node_ids(op.excluded.iter().map(|node| &node.name))?;
        let allocate = Allocate {
            file: Some(stream.status.inode),
            replication: None,
            excluded,
            favoured: op.favoured,
            distance_min: op
                .flags
                .iter()
                .map(|flag| distance_asked(*flag))
                .max()
                .unwrap_or_default(),
        };
        match self.namenode.allocate(session, allocate).await {
            Ok(allocation) => Ok(self.for_writer(&allocation, offset)),
            // `InvalidInput` means that an earlier attempt of this call has allocated a block
            // meanwhile. The next attempt finds that block.
            Err(error) => {
                Err(error.reclassify(InvalidInput, Class::Retriable).with_path(leased.path))
            }
        }
    }

    /// Gives up a block whose pipeline could not be set up. A retry finds it gone, and succeeds.
    pub(crate) async fn abandon_block(
        &self,
        leased: LeasedFile<'_>,
        block: &ExtendedBlock,
    ) -> Result<()> {
        let (session, stream) = self.leased_state(leased).await?;
        match &stream.open {
            Some(open) if open.block.0 == block.id => {
                self.require_unused(open, leased).await?;
                self.commit(session, &stream, 0, CommitKind::Seal).await?;
                self.check_for_refusal(open).await
            }
            _ => Ok(()),
        }
    }

    /// Fails if any replica of the open block has bytes. A client that has recovered a file and
    /// opened it again has two streams under one client name, and the old stream must not take or
    /// abandon the block that the new one is writing.
    async fn require_unused(&self, open: &Allocation, leased: LeasedFile<'_>) -> Result<()> {
        let is_used = self.ask_pipeline(open).await.any(|reply| reply.length() > 0);
        if is_used { Err(lease_expired(leased.path)) } else { Ok(()) }
    }

    /// Commits and seals the last block, and releases the lease.
    pub(crate) async fn complete(
        &self,
        leased: LeasedFile<'_>,
        last: Option<&ExtendedBlock>,
    ) -> Result<()> {
        let stream = self.writer_state(leased).await?;
        match (stream.lease_holder, &stream.open, last) {
            (Some(session), Some(open), Some(last)) if open.block.0 == last.id => {
                self.commit(session, &stream, last.length, CommitKind::Close).await
            }
            (Some(session), None, _) if ends_with(&stream, last) => {
                self.commit(session, &stream, 0, CommitKind::Close).await
            }
            // The file is closed and ends as the writer believes, so this is a retry whose first
            // reply was lost.
            (_, None, _) if !stream.status.is_leased() && ends_with(&stream, last) => Ok(()),
            _ => Err(lease_expired(leased.path)),
        }
    }

    /// Counts up to `length` bytes of the open block in the file's length. Writers also call this
    /// after a mere `hflush`, so the DataNodes are asked how much they have synced, and no more
    /// than that is committed. A `length` of -1 commits nothing.
    pub(crate) async fn fsync(&self, leased: LeasedFile<'_>, length: i64) -> Result<()> {
        let (session, stream) = self.leased_state(leased).await?;
        let (Some(open), Ok(length)) = (&stream.open, u64::try_from(length)) else {
            return Ok(());
        };
        if length <= stream.committed {
            return Ok(());
        }
        match self.ask_pipeline(open).await.map(|reply| reply.synced()).min() {
            Some(synced) if synced > stream.committed => {
                self.commit(session, &stream, length.min(synced), CommitKind::Grow).await
            }
            Some(_) => Ok(()),
            None => throw!(
                Retriable,
                "no DataNode of the last block of {} answers",
                sanitize(leased.path)
            ),
        }
    }

    /// Commits the first `length` bytes of the open block, if there is one.
    async fn commit(
        &self,
        session: SessionId,
        stream: &StreamState,
        length: u64,
        kind: CommitKind,
    ) -> Result<()> {
        let mut file = FileCommit::new(stream.status.inode, OpenMode::Lease);
        file.close = kind == CommitKind::Close;
        let mut commit = Commit::default();
        if let Some(Allocation { block, pipeline, .. }) = &stream.open {
            if let Some(more @ 1..) = length.checked_sub(stream.committed) {
                file.extents.push(Extent {
                    offset: stream.status.length,
                    length: more,
                    block: *block,
                    block_offset: stream.committed,
                });
            }
            if kind != CommitKind::Grow {
                let holders = pipeline.iter().map(|node| node.id).collect();
                commit.seals.push(Seal { block: *block, length, holders });
                commit.releases.push(*block);
            }
        }
        let committed = self.namenode.commit(session, Commit { file: Some(file), ..commit }).await;
        // If the session has ended since the state was read, the call is repeated, and then reports
        // what became of the file.
        committed.map_err(|error| error.reclassify(SessionExpired, Class::Retriable))
    }
}

/// What a commit does besides adding bytes to the file.
#[derive(Clone, Copy, PartialEq)]
enum CommitKind {
    /// Leaves the block open.
    Grow,
    /// Seals the block.
    Seal,
    /// Seals the block, and releases the lease.
    Close,
}

/// Whether the file ends with the block that the writer believes to be its last. A writer that
/// names no block, or an empty one, has nothing to compare.
fn ends_with(stream: &StreamState, block: Option<&ExtendedBlock>) -> bool {
    let end = stream.last.map(|last| (last.block.0, last.block_offset + last.length));
    block.is_none_or(|block| block.length == 0 || end == Some((block.id, block.length)))
}

/// How far from the writer a flag of `addBlock` wants the replicas.
fn distance_asked(flag: i32) -> WriterDistance {
    const NO_LOCAL_WRITE: i32 = 1;
    const IGNORE_CLIENT_LOCALITY: i32 = 2;
    const NO_LOCAL_RACK: i32 = 3;
    match flag {
        NO_LOCAL_WRITE | IGNORE_CLIENT_LOCALITY => WriterDistance::OtherHost,
        NO_LOCAL_RACK => WriterDistance::OtherRack,
        _ => WriterDistance::Any,
    }
}

/// The block size that is stored when a client asks for `block_size`: the next multiple of the
/// checksum chunk, so that every virtual block can start on a chunk.
pub(crate) fn round_block_size(block_size: u64) -> u64 {
    block_size.checked_next_multiple_of(CHUNK_BYTES as u64).unwrap_or(block_size)
}
