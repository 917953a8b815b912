//! A file's life from `create` to `complete`.
//!
//! A writer's name stands for a session. The steps in between find out from the file's state whether
//! they have happened, so a retry needs no record. Writers see blocks under their real ids.

use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use keelfs_client_core::{
    Allocate, Allocation, BlockId, Commit, Create, CreationMode, Extent, FileCommit,
    FileKind as Kind, InodeId, NewFileName, NodeId, OpenMode, Seal, SessionId, StreamOf,
    StreamState, Target, WriterDistance,
};
use keelfs_net::data::{Connection, Op};
use keelfs_proto::ErrorKind::{
    AlreadyExists, InvalidInput, IsADirectory, NotADirectory, SessionExpired,
};
use keelfs_proto::limits::BLOCK_BYTES_MAX;
use keelfs_proto::wire::{BlockRange, Grant, OpReply};

use super::locate::place;
use super::path::parent;
use super::policies::check_policies;
use super::status::{UNMASKED_PARENT_MODE, creation_mode, facts, parent_mode};
use super::{Fs, followed, new_name, whole_chunks};
use crate::blocks::POOL;
use crate::exception::{Class, Exception, Result, shown, throw};
use crate::schema::{
    Block, FileFacts, NewFile, NextBlock, NodeName, OpenBlock, PlacedBlock, ticket,
};

const MAY_BE_NEW: u32 = 1;
const MAY_EXIST: u32 = 2;
/// Writers raise a block's stamp when they recover it. Nothing depends on it: they send the same bytes
/// again, so a replica that fell behind is only shorter.
const FIRST_STAMP: u64 = 1001;
const ASK_TIMEOUT: Duration = Duration::from_secs(5);
/// Checking a replica reads all of it.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(30);

/// How a request names the file that it continues. The path counts only without an inode.
#[derive(Clone, Copy)]
pub(crate) struct Writing<'a> {
    pub(crate) writer: &'a str,
    pub(crate) path: &'a str,
    pub(crate) inode: u64,
}

impl Fs {
    pub(crate) async fn create(&self, op: NewFile) -> Result<FileFacts> {
        let path = &op.path;
        check_policies(&op.media_policy, &op.erasure_policy)?;
        if op.replication == 0 || op.block_size == 0 {
            throw!(Io, "neither the replication nor the block size can be 0");
        } else if op.flags & MAY_BE_NEW == 0 {
            self.stat(path)
                .await
                .map_err(|error| error.recast(NotADirectory, Class::ParentIsFile))?;
        }
        let mode = creation_mode(op.mode, op.unmasked);
        let parents =
            CreationMode { masked: parent_mode(mode.masked), unmasked: Some(UNMASKED_PARENT_MODE) };
        let naming = NewFileName {
            target: new_name(path)?,
            overwrite: op.flags & MAY_EXIST != 0,
            parents: op.parents.then_some(parents),
        };
        let create = Create {
            replication: Some(op.replication),
            block_size: Some(whole_chunks(op.block_size)),
            block_rounding: (whole_chunks(op.block_size) - op.block_size) as u32,
            ..Create::new(naming, mode)
        };
        let session = self.open_session(&op.writer).await?;
        match self.namenode.create_leased(session, create).await {
            // At feature level 1 the status has only the rounded size.
            Ok(status) => Ok(FileFacts { block_size: op.block_size, ..facts(status) }),
            Err(error) => Err(self.explain_creation(path, error).await),
        }
    }

    pub(crate) async fn explain_creation(&self, path: &str, error: Exception) -> Exception {
        if error.is(AlreadyExists)
            && let Err(refusal) = self.require_writable_above(parent(path)).await
        {
            return refusal;
        }
        if error.is(AlreadyExists) && self.stat(path).await.is_ok_and(|status| status.is_leased()) {
            return Class::BeingWritten
                .says(format!("another writer has it open: {}", shown(path)));
        }
        error
            .recast(NotADirectory, Class::ParentIsFile)
            .recast(IsADirectory, Class::Exists)
            .at(path)
    }

    /// The writer is given no block to go on with, since a sealed one never changes.
    pub(crate) async fn append(&self, path: &str, writer: &str) -> Result<FileFacts> {
        let (target, session) = (followed(path)?, self.open_session(writer).await?);
        match self.namenode.open(session, target, OpenMode::Lease).await {
            Ok(status) => Ok(facts(status)),
            Err(error) => {
                Err(self.explain_lease(path, error.recast(IsADirectory, Class::Exists)).await)
            }
        }
    }

    pub(crate) async fn next_block(&self, op: NextBlock) -> Result<PlacedBlock> {
        let at = Writing { writer: &op.writer, path: &op.path, inode: op.inode };
        let previous = op.previous.as_ref();
        let (session, stream) = self.held_stream(at).await?;
        let mut offset = stream.status.length;
        match (&stream.open, previous) {
            (Some(open), Some(previous)) if open.block.0 == previous.id => {
                offset = offset.saturating_add(previous.length.saturating_sub(stream.committed));
                self.commit(session, &stream, previous.length, Step::Seal).await?;
            }
            // The reply to this same call was lost.
            (Some(open), _)
                if stream.committed == 0
                    && previous.is_none_or(|previous| previous.id < open.block.0) =>
            {
                return self.require_unused(open, at).await.map(|()| self.for_writer(open, offset));
            }
            (None, _) if ends_with(&stream, previous) => {}
            _ => return Err(lost(at.path)),
        }
        let excluded = self.ids(op.excluded.iter().map(|node| &node.name))?;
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
            // An earlier attempt of this call has overtaken it.
            Err(error) => Err(error.recast(InvalidInput, Class::Retry).at(at.path)),
        }
    }

    /// Gives up a block whose pipeline could not be set up.
    pub(crate) async fn drop_block(&self, at: Writing<'_>, block: &Block) -> Result<()> {
        let (session, stream) = self.held_stream(at).await?;
        match &stream.open {
            Some(open) if open.block.0 == block.id => {
                self.require_unused(open, at).await?;
                self.commit(session, &stream, 0, Step::Seal).await?;
                self.require_unrefused(open).await
            }
            _ => Ok(()),
        }
    }

    /// A client that has recovered a file and opened it again has two streams under one name. The old
    /// one must not take the new one's block for its own.
    async fn require_unused(&self, open: &Allocation, at: Writing<'_>) -> Result<()> {
        let is_used = self.ask_pipeline(open).await.any(|reply| reply.length() > 0);
        if is_used { Err(lost(at.path)) } else { Ok(()) }
    }

    /// The lengths of the replicas that answer.
    async fn ask_pipeline(&self, open: &Allocation) -> impl Iterator<Item = OpReply> + use<> {
        let asks =
            open.pipeline.iter().map(|node| self.ask(&node.address, Op::Visible, open.block, 0));
        join_all(asks).await.into_iter().flatten()
    }

    pub(crate) async fn close(&self, at: Writing<'_>, last: Option<&Block>) -> Result<()> {
        let stream = self.stream(at).await?;
        match (stream.lease_holder, &stream.open, last) {
            (Some(session), Some(open), Some(last)) if open.block.0 == last.id => {
                self.commit(session, &stream, last.length, Step::Close).await
            }
            (Some(session), None, _) if ends_with(&stream, last) => {
                self.commit(session, &stream, 0, Step::Close).await
            }
            // The reply to this same call was lost.
            (_, None, _) if !stream.status.is_leased() && ends_with(&stream, last) => Ok(()),
            _ => Err(lost(at.path)),
        }
    }

    /// Counts up to `length` bytes of the open block in the file's length. Writers also say this after a
    /// mere flush, and only what is synced may be committed.
    pub(crate) async fn note_length(&self, at: Writing<'_>, length: i64) -> Result<()> {
        let (session, stream) = self.held_stream(at).await?;
        let (Some(open), Ok(length)) = (&stream.open, u64::try_from(length)) else {
            return Ok(());
        };
        if length <= stream.committed {
            return Ok(());
        }
        match self.ask_pipeline(open).await.map(|reply| reply.synced()).min() {
            Some(synced) if synced > stream.committed => {
                self.commit(session, &stream, length.min(synced), Step::Grow).await
            }
            Some(_) => Ok(()),
            None => throw!(Retry, "no DataNode of the last block of {} answers", shown(at.path)),
        }
    }

    /// Returns whether the file is closed by now.
    pub(crate) async fn recover(&self, path: &str) -> Result<bool> {
        if self.is_closed(path).await? {
            return Ok(true);
        }
        let status = self.namenode.recover_lease(followed(path)?).await;
        Ok(!status.map_err(|error| error.at(path))?.is_leased())
    }

    pub(crate) async fn is_closed(&self, path: &str) -> Result<bool> {
        let status = self.stat(path).await?;
        if status.kind == Kind::Directory {
            throw!(NotFound, "Path is not a file: {}", shown(path));
        }
        Ok(!status.is_leased())
    }

    /// Has the nodes check what a reader complains of. They report it themselves if it is damaged.
    pub(crate) async fn check_replicas(&self, blocks: &[PlacedBlock]) -> Result<()> {
        for PlacedBlock { block, nodes, .. } in
            blocks.iter().filter(|placed| placed.block.stamp != 0)
        {
            for node in nodes {
                let (_, address) = self.shared.signer.recognize(&node.name)?;
                if let Ok(reply) = self.ask(&address, Op::Visible, BlockId(block.stamp), 0).await {
                    drop(
                        self.ask(&address, Op::Verify, BlockId(block.stamp), reply.length()).await,
                    );
                }
            }
        }
        Ok(())
    }

    /// Returns the writer's session, if it has one. Asking renews it.
    pub(crate) async fn renew(&self, writer: &str) -> Result<Option<SessionId>> {
        self.namenode.find_session(Bytes::copy_from_slice(writer.as_bytes())).await
    }

    async fn open_session(&self, writer: &str) -> Result<SessionId> {
        match self.renew(writer).await? {
            Some(session) => Ok(session),
            None => {
                self.namenode.open_named_session(Bytes::copy_from_slice(writer.as_bytes())).await
            }
        }
    }

    async fn ask_stream(&self, writer: &str, of: StreamOf) -> Result<StreamState> {
        let session = self.renew(writer).await?;
        self.namenode.stream_state(session, of).await
    }

    async fn stream(&self, Writing { writer, path, inode }: Writing<'_>) -> Result<StreamState> {
        let target = if inode == 0 { followed(path)? } else { Target::inode(InodeId(inode)) };
        let stream = self
            .ask_stream(writer, StreamOf::File(target))
            .await
            .map_err(|error| error.at(path))?;
        if stream.status.links == 0 {
            if let Some(session) = stream.lease_holder {
                self.namenode.abandon(session, stream.status.inode).await?;
            }
            throw!(
                NotFound,
                "File does not exist: {}; it was deleted or replaced while it was open",
                shown(path)
            );
        }
        Ok(stream)
    }

    /// The file's state, and the writer's session, which must hold the lease.
    async fn held_stream(&self, at: Writing<'_>) -> Result<(SessionId, StreamState)> {
        let stream = self.stream(at).await?;
        Ok((stream.lease_holder.ok_or_else(|| lost(at.path))?, stream))
    }

    pub(super) async fn open_block(
        &self,
        writer: &str,
        block: &Block,
    ) -> Result<(SessionId, Allocation)> {
        let stream = self.ask_stream(writer, StreamOf::Block(BlockId(block.id))).await?;
        stream.lease_holder.zip(stream.open).ok_or_else(|| lost("the file"))
    }

    /// Commits the first `length` bytes of the open block, if there is one.
    async fn commit(
        &self,
        session: SessionId,
        stream: &StreamState,
        length: u64,
        step: Step,
    ) -> Result<()> {
        let mut file = FileCommit::new(stream.status.inode, OpenMode::Lease);
        file.close = step == Step::Close;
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
            if step != Step::Grow {
                let holders = pipeline.iter().map(|node| node.id).collect();
                commit.seals.push(Seal { block: *block, length, holders });
                commit.releases.push(*block);
            }
        }
        let committed = self.namenode.commit(session, Commit { file: Some(file), ..commit }).await;
        // If the state has changed since it was read, the next attempt sees how.
        committed.map_err(|error| error.recast(SessionExpired, Class::Retry))
    }

    pub(super) fn for_writer(
        &self,
        Allocation { block, generation, pipeline, .. }: &Allocation,
        offset: u64,
    ) -> PlacedBlock {
        let signer = &self.shared.signer;
        let token = signer.token(
            &self.user,
            ticket::Body::Write(OpenBlock { block: block.0, generation: *generation }),
        );
        let nodes = pipeline.iter().map(|node| signer.describe(node)).collect();
        place(
            Block { pool: POOL.into(), id: block.0, stamp: FIRST_STAMP, length: 0 },
            offset,
            nodes,
            token,
        )
    }

    pub(super) fn ids<'a>(&self, nodes: impl Iterator<Item = &'a NodeName>) -> Result<Vec<NodeId>> {
        nodes.map(|node| Ok(self.shared.signer.recognize(node)?.0)).collect()
    }

    pub(super) async fn ask(
        &self,
        address: &str,
        op: Op,
        block: BlockId,
        length: u64,
    ) -> keelfs_proto::Result<OpReply> {
        let grant = self.shared.secret.sign_grant(Grant {
            block: block.0,
            end: BLOCK_BYTES_MAX,
            pipeline: Vec::from_iter((op == Op::Refusal).then(|| address.into())),
            ..Grant::default()
        });
        let timeout = if op == Op::Verify { VERIFY_TIMEOUT } else { ASK_TIMEOUT };
        Connection::open(&self.shared.transport, address, timeout)
            .await?
            .call(op, &BlockRange { grant, offset: 0, length })
            .await
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Grow,
    Seal,
    /// Seals the block, and ends the lease.
    Close,
}

/// Whether the file ends as the writer believes. Without a block, it has written nothing.
fn ends_with(stream: &StreamState, block: Option<&Block>) -> bool {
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

fn lost(path: &str) -> Exception {
    Class::LeaseLost.says(format!(
        "the client no longer has {} open: its lease expired or was recovered",
        shown(path)
    ))
}
