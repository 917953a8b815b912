//! A file's life from `create` to `complete`.
//!
//! A writer's name stands for a session. The steps in between find out from the file's state whether
//! they have happened, so a retry needs no record. Writers see blocks under their real ids.

use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use keelfs_client::internal::by_inode;
use keelfs_net::data::{Connection, Op};
use keelfs_proto::ErrorKind::{
    AlreadyExists, InvalidInput, IsADirectory, NotADirectory, SessionExpired,
};
use keelfs_proto::limits::BLOCK_BYTES_MAX;
use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{
    Abandon, Allocate, Allocation, AskStream, BlockRange, Commit, Create, Extent, Grant, Kind,
    Naming, OpReply, Open, OpenMode, Seal, Session, Status, StreamState, Target, query,
};

use super::locate::place;
use super::path::parent;
use super::policies::check_policies;
use super::status::{NewMode, UNMASKED_PARENT_MODE, facts, parent_mode};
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

/// Where a file stands for one writer.
struct Stream {
    session: u64,
    file: Status,
    state: StreamState,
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
        let NewMode { masked: mode, unmasked: unmasked_mode } = NewMode::of(op.mode, op.unmasked);
        let naming = Naming {
            target: Some(new_name(path)?),
            overwrite: op.flags & MAY_EXIST != 0,
            parents: op.parents,
            parent_mode: op.parents.then(|| parent_mode(mode)),
            unmasked_parent_mode: op.parents.then_some(UNMASKED_PARENT_MODE),
        };
        let create = Create {
            naming: Some(naming),
            session: self.open_session(&op.writer).await?,
            open_mode: OpenMode::Lease.into(),
            mode,
            unmasked_mode,
            replication: op.replication,
            block_size: whole_chunks(op.block_size),
            block_rounding: (whole_chunks(op.block_size) - op.block_size) as u32,
            ..Create::default()
        };
        match self.change_once(Body::Create(create)).await {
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
        if error.is(AlreadyExists) && self.stat(path).await.is_ok_and(|status| status.leased) {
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
        let (target, session) = (Some(followed(path)?), self.open_session(writer).await?);
        match self
            .change_once(Body::Open(Open { target, session, open_mode: OpenMode::Lease.into() }))
            .await
        {
            Ok(status) => Ok(facts(status)),
            Err(error) => {
                Err(self.explain_lease(path, error.recast(IsADirectory, Class::Exists)).await)
            }
        }
    }

    pub(crate) async fn next_block(&self, op: NextBlock) -> Result<PlacedBlock> {
        let at = Writing { writer: &op.writer, path: &op.path, inode: op.inode };
        let previous = op.previous.as_ref();
        let stream = self.held_stream(at).await?;
        let mut offset = stream.file.length;
        match (&stream.state.open, previous) {
            (Some(open), Some(previous)) if open.block == previous.id => {
                offset =
                    offset.saturating_add(previous.length.saturating_sub(stream.state.committed));
                self.commit(&stream, previous.length, Step::Seal).await?;
            }
            // The reply to this same call was lost.
            (Some(open), _)
                if stream.state.committed == 0
                    && previous.is_none_or(|previous| previous.id < open.block) =>
            {
                return self.require_unused(open, at).await.map(|()| self.for_writer(open, offset));
            }
            (None, _) if stream.ends_with(previous) => {}
            _ => return Err(lost(at.path)),
        }
        let excluded = self.ids(op.excluded.iter().map(|node| &node.name))?;
        let allocate = Allocate {
            session: stream.session,
            inode: stream.file.inode,
            replication: 0,
            excluded,
            favoured: op.favoured,
            distance_min: op.flags.iter().map(|flag| distance_asked(*flag)).max().unwrap_or(0),
        };
        match self.change(Body::Allocate(allocate)).await {
            Ok(allocation) => Ok(self.for_writer(&allocation, offset)),
            // An earlier attempt of this call has overtaken it.
            Err(error) => Err(error.recast(InvalidInput, Class::Retry).at(at.path)),
        }
    }

    /// Gives up a block whose pipeline could not be set up.
    pub(crate) async fn drop_block(&self, at: Writing<'_>, block: &Block) -> Result<()> {
        let stream = self.held_stream(at).await?;
        match &stream.state.open {
            Some(open) if open.block == block.id => {
                self.require_unused(open, at).await?;
                self.commit(&stream, 0, Step::Seal).await?;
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
        match (&stream.state.open, last) {
            (Some(open), Some(last)) if open.block == last.id => {
                self.commit(&stream, last.length, Step::Close).await
            }
            (None, _) if stream.state.held && stream.ends_with(last) => {
                self.commit(&stream, 0, Step::Close).await
            }
            // The reply to this same call was lost.
            (None, _) if !stream.file.leased && stream.ends_with(last) => Ok(()),
            _ => Err(lost(at.path)),
        }
    }

    /// Counts up to `length` bytes of the open block in the file's length. Writers also say this after a
    /// mere flush, and only what is synced may be committed.
    pub(crate) async fn note_length(&self, at: Writing<'_>, length: i64) -> Result<()> {
        let stream = self.held_stream(at).await?;
        let (Some(open), Ok(length)) = (&stream.state.open, u64::try_from(length)) else {
            return Ok(());
        };
        if length <= stream.state.committed {
            return Ok(());
        }
        match self.ask_pipeline(open).await.map(|reply| reply.synced()).min() {
            Some(synced) if synced > stream.state.committed => {
                self.commit(&stream, length.min(synced), Step::Grow).await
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
        let status = self.change_once::<Status>(Body::RecoverLease(followed(path)?)).await;
        Ok(!status.map_err(|error| error.at(path))?.leased)
    }

    pub(crate) async fn is_closed(&self, path: &str) -> Result<bool> {
        let status = self.stat(path).await?;
        if status.kind() == Kind::Directory {
            throw!(NotFound, "Path is not a file: {}", shown(path));
        }
        Ok(!status.leased)
    }

    /// Has the nodes check what a reader complains of. They report it themselves if it is damaged.
    pub(crate) async fn check_replicas(&self, blocks: &[PlacedBlock]) -> Result<()> {
        for PlacedBlock { block, nodes, .. } in
            blocks.iter().filter(|placed| placed.block.stamp != 0)
        {
            for node in nodes {
                let (_, address) = self.shared.signer.recognize(&node.name)?;
                if let Ok(reply) = self.ask(&address, Op::Visible, block.stamp, 0).await {
                    drop(self.ask(&address, Op::Verify, block.stamp, reply.length()).await);
                }
            }
        }
        Ok(())
    }

    /// Returns the writer's session, or 0. Asking renews it.
    pub(crate) async fn renew(&self, writer: &str) -> Result<u64> {
        let name = Bytes::copy_from_slice(writer.as_bytes());
        Ok(self.query::<Session>(query::Body::FindSession(name)).await?.id)
    }

    async fn open_session(&self, writer: &str) -> Result<u64> {
        let name = Bytes::copy_from_slice(writer.as_bytes());
        match self.renew(writer).await? {
            0 => Ok(self.change::<Session>(Body::OpenNamedSession(name)).await?.id),
            session => Ok(session),
        }
    }

    async fn ask_stream(&self, writer: &str, block: u64, target: Option<Target>) -> Result<Stream> {
        let session = self.renew(writer).await?;
        let mut state: StreamState =
            self.query(query::Body::Stream(AskStream { session, block, target })).await?;
        Ok(Stream { session, file: state.status.take().unwrap_or_default(), state })
    }

    async fn stream(&self, Writing { writer, path, inode }: Writing<'_>) -> Result<Stream> {
        let target = if inode == 0 { followed(path)? } else { by_inode(inode) };
        let stream =
            self.ask_stream(writer, 0, Some(target)).await.map_err(|error| error.at(path))?;
        if stream.file.links == 0 {
            if stream.state.held {
                self.change::<()>(Body::Abandon(Abandon {
                    session: stream.session,
                    inode: stream.file.inode,
                }))
                .await?;
            }
            throw!(
                NotFound,
                "File does not exist: {}; it was deleted or replaced while it was open",
                shown(path)
            );
        }
        Ok(stream)
    }

    async fn held_stream(&self, at: Writing<'_>) -> Result<Stream> {
        Some(self.stream(at).await?).filter(|stream| stream.state.held).ok_or_else(|| lost(at.path))
    }

    pub(super) async fn open_block(
        &self,
        writer: &str,
        block: &Block,
    ) -> Result<(u64, Allocation)> {
        let stream = self.ask_stream(writer, block.id, None).await?;
        stream.state.open.map(|open| (stream.session, open)).ok_or_else(|| lost("the file"))
    }

    /// Commits the first `length` bytes of the open block, if there is one.
    async fn commit(
        &self,
        Stream { session, file, state }: &Stream,
        length: u64,
        step: Step,
    ) -> Result<()> {
        let (open_mode, close) = (OpenMode::Lease.into(), step == Step::Close);
        let mut commit =
            Commit { session: *session, inode: file.inode, open_mode, close, ..Commit::default() };
        if let Some(Allocation { block, pipeline, .. }) = &state.open {
            if let Some(more @ 1..) = length.checked_sub(state.committed) {
                commit.extents.push(Extent {
                    offset: file.length,
                    length: more,
                    block: *block,
                    block_offset: state.committed,
                });
            }
            if step != Step::Grow {
                commit.seals.push(Seal {
                    block: *block,
                    length,
                    holders: pipeline.iter().map(|node| node.id).collect(),
                });
                commit.releases.push(*block);
            }
        }
        // If the state has changed since it was read, the next attempt sees how.
        self.change(Body::Commit(commit))
            .await
            .map_err(|error| error.recast(SessionExpired, Class::Retry))
    }

    pub(super) fn for_writer(
        &self,
        Allocation { block, generation, pipeline, .. }: &Allocation,
        offset: u64,
    ) -> PlacedBlock {
        let signer = &self.shared.signer;
        let token = signer.token(
            &self.user,
            ticket::Body::Write(OpenBlock { block: *block, generation: *generation }),
        );
        let nodes = pipeline.iter().map(|node| signer.describe(node)).collect();
        place(
            Block { pool: POOL.into(), id: *block, stamp: FIRST_STAMP, length: 0 },
            offset,
            nodes,
            token,
        )
    }

    pub(super) fn ids<'a>(&self, nodes: impl Iterator<Item = &'a NodeName>) -> Result<Vec<u32>> {
        nodes.map(|node| Ok(self.shared.signer.recognize(node)?.0)).collect()
    }

    pub(super) async fn ask(
        &self,
        address: &str,
        op: Op,
        block: u64,
        length: u64,
    ) -> keelfs_proto::Result<OpReply> {
        let grant = self.shared.secret.sign_grant(Grant {
            block,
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

impl Stream {
    /// Whether the file ends as the writer believes. Without a block, it has written nothing.
    fn ends_with(&self, block: Option<&Block>) -> bool {
        let end = self.state.last.map(|last| (last.block, last.block_offset + last.length));
        block.is_none_or(|block| block.length == 0 || end == Some((block.id, block.length)))
    }
}

/// How far from the writer a flag of `addBlock` wants the replicas, as in `Allocate.distance_min`.
fn distance_asked(flag: i32) -> u32 {
    const NO_LOCAL_WRITE: i32 = 1;
    const IGNORE_CLIENT_LOCALITY: i32 = 2;
    const NO_LOCAL_RACK: i32 = 3;
    match flag {
        NO_LOCAL_WRITE | IGNORE_CLIENT_LOCALITY => 1,
        NO_LOCAL_RACK => 2,
        _ => 0,
    }
}

fn lost(path: &str) -> Exception {
    Class::LeaseLost.says(format!(
        "the client no longer has {} open: its lease expired or was recovered",
        shown(path)
    ))
}
