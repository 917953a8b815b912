//! Writing at any offset. The new bytes go into packs, and one commit splices them into the file.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::BytesMut;
use keelfs_proto::limits::{CHANGE_ITEMS_MAX, FILE_BYTES_MAX};
use keelfs_proto::{Error, ErrorKind, InodeId, Result};

use super::block_writer::BlockWriter;
use super::buffer::WriteBuffer;
use super::pack;
use crate::error_context::in_context;
use crate::session::Session;
use crate::types::{FileCommit, InodeStatus, OpenMode};

const BUFFER_BYTES_MAX: usize = 8 << 20;

/// Overwrites or extends a file at any offset.
///
/// Writes are buffered. They are durable and visible after [`sync`](FileUpdater::sync) or
/// [`close`](FileUpdater::close), or earlier when 8 MiB or 4,096 separate writes have gathered;
/// each such batch takes effect in one step. The updater takes no lease: where writers overlap the
/// later commit wins, and a commit fails with [`Busy`](ErrorKind::Busy) while a streaming writer
/// has the file.
///
/// Once a call has failed or been cancelled, every later one fails. Dropping the updater loses what
/// is still buffered.
pub struct FileUpdater {
    session: Arc<Session>,
    path: PathBuf,
    inode: InodeId,
    replication: u32,
    buffer: WriteBuffer,
    /// The copy of the latest writes, with its offset. It grows while they follow each other, up to
    /// the size of a pack's piece, and then joins `buffer`.
    piece: (u64, BytesMut),
    /// How many pieces were begun since the last commit. They make at most as many extents.
    pieces: usize,
    /// The bytes of those pieces. Any that were written over still take memory.
    buffered: usize,
    failure: Option<Error>,
    /// Whether the session may still count this opening of the file.
    is_open: bool,
}

impl FileUpdater {
    pub(crate) fn new(session: Arc<Session>, path: &Path, file: &InodeStatus) -> FileUpdater {
        FileUpdater {
            session,
            path: path.to_owned(),
            inode: file.inode,
            replication: file.replication,
            buffer: WriteBuffer::default(),
            piece: Default::default(),
            pieces: 0,
            buffered: 0,
            failure: None,
            is_open: true,
        }
    }

    /// Writes all of `data` at `offset`. A gap after the file's end reads as zeros.
    pub async fn write_at(&mut self, mut offset: u64, mut data: &[u8]) -> Result<()> {
        self.check()?;
        if offset.saturating_add(data.len() as u64) > FILE_BYTES_MAX {
            let message = format!("a file holds at most {FILE_BYTES_MAX} bytes");
            return Err(self.in_context(Error::new(ErrorKind::LimitExceeded, message)));
        }
        let piece_max = pack::piece_bytes_max(self.session.cluster.defaults.block_size);
        while !data.is_empty() {
            if self.buffered >= BUFFER_BYTES_MAX || self.pieces == CHANGE_ITEMS_MAX {
                self.commit(false).await?;
            }
            let (start, piece) = &self.piece;
            if piece.is_empty() || start + piece.len() as u64 != offset || piece.len() == piece_max
            {
                self.end_piece();
                (self.piece.0, self.pieces) = (offset, self.pieces + 1);
            }
            let (_, piece) = &mut self.piece;
            let (now, later) = data.split_at(data.len().min(piece_max - piece.len()));
            piece.extend_from_slice(now);
            self.buffered += now.len();
            offset += now.len() as u64;
            data = later;
        }
        Ok(())
    }

    /// Makes every write so far durable and visible.
    pub async fn sync(&mut self) -> Result<()> {
        if self.pieces == 0 { self.check() } else { self.commit(false).await }
    }

    /// Syncs the writes, and closes the file.
    pub async fn close(mut self) -> Result<()> {
        self.commit(true).await
    }

    async fn commit(&mut self, close: bool) -> Result<()> {
        self.check()?;
        // Record a failure in advance. If the caller stops waiting, the commit's outcome is
        // unknown, and this error stays in place.
        self.failure = Some(Error::new(ErrorKind::OutcomeUnknown, "an earlier call was cancelled"));
        self.failure = self.store_and_commit(close).await.err();
        self.check()
    }

    fn end_piece(&mut self) {
        let (offset, piece) = std::mem::take(&mut self.piece);
        if !piece.is_empty() {
            self.buffer.write(offset, piece.freeze());
        }
    }

    async fn store_and_commit(&mut self, close: bool) -> Result<()> {
        self.end_piece();
        (self.pieces, self.buffered) = (0, 0);
        let runs = std::mem::take(&mut self.buffer).runs();
        let mut synced = match runs.is_empty() {
            true => None,
            false => Some(BlockWriter::shared(&self.session, self.replication).store(runs).await?),
        };
        let extents =
            synced.as_mut().map(|synced| std::mem::take(&mut synced.extents)).unwrap_or_default();
        let commit = FileCommit { extents, close, ..FileCommit::new(self.inode, OpenMode::Write) };
        // Openings are counted, so the file must not be closed again if this commit may have done
        // so.
        self.is_open = !close;
        let result = self.session.commit(commit.into()).await;
        self.is_open |=
            result.as_ref().is_err_and(|error| error.kind() != ErrorKind::OutcomeUnknown);
        result
    }

    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), |error| Err(self.in_context(error)))
    }

    fn in_context(&self, error: Error) -> Error {
        in_context(error, "write", &self.path)
    }
}

impl Drop for FileUpdater {
    fn drop(&mut self) {
        if self.is_open {
            let close = FileCommit { close: true, ..FileCommit::new(self.inode, OpenMode::Write) };
            self.session.commit_later(close.into());
        }
    }
}

impl fmt::Debug for FileUpdater {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileUpdater").field("path", &self.path).finish_non_exhaustive()
    }
}
