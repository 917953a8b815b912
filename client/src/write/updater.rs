//! Writing at any offset. The new bytes go into packs, and one commit splices them into the file.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::BytesMut;
use futures::future::try_join_all;
use keelfs_proto::limits::{CHANGE_ITEMS_MAX, FILE_BYTES_MAX};
use keelfs_proto::wire::{self, Commit, OpenMode, change};
use keelfs_proto::{Error, ErrorKind, Result};

use super::pack;
use crate::client::in_context;
use crate::session::Session;

const BUFFER_BYTES_MAX: usize = 8 << 20;

/// Overwrites or extends a file at any offset.
///
/// Writes are buffered. They are durable and visible after [`sync`](FileUpdater::sync) or
/// [`close`](FileUpdater::close), or earlier when 8 MiB or 4,096 separate writes have gathered;
/// each such batch takes effect in one step. It takes no lease: where writers overlap the later
/// commit wins, and a commit fails with [`Busy`](ErrorKind::Busy) while a streaming writer has the
/// file.
///
/// Once a call has failed or been cancelled, every later one fails. Dropping the updater loses what
/// is still buffered.
pub struct FileUpdater {
    session: Arc<Session>,
    path: PathBuf,
    inode: u64,
    replication: u32,
    /// In the order written, so that later writes win.
    writes: Vec<(u64, BytesMut)>,
    buffered: usize,
    failure: Option<Error>,
    pinned: bool,
}

impl FileUpdater {
    pub(super) fn new(session: Arc<Session>, path: &Path, file: &wire::Status) -> FileUpdater {
        FileUpdater {
            session,
            path: path.to_owned(),
            inode: file.inode,
            replication: file.replication,
            writes: Vec::new(),
            buffered: 0,
            failure: None,
            pinned: true,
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
            if self.buffered >= BUFFER_BYTES_MAX || self.writes.len() == CHANGE_ITEMS_MAX {
                self.commit(false).await?;
            }
            let continues = |(start, piece): &(u64, BytesMut)| {
                start + piece.len() as u64 == offset && piece.len() < piece_max
            };
            if !self.writes.last().is_some_and(continues) {
                self.writes.push((offset, BytesMut::new()));
            }
            let (_, piece) = self.writes.last_mut().expect("one was just pushed");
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
        if self.writes.is_empty() { self.check() } else { self.commit(false).await }
    }

    /// Syncs, and lets go of the file.
    pub async fn close(mut self) -> Result<()> {
        self.commit(true).await
    }

    async fn commit(&mut self, close: bool) -> Result<()> {
        self.check()?;
        // This stands if the caller stops waiting.
        self.failure = Some(Error::new(ErrorKind::OutcomeUnknown, "an earlier call was cancelled"));
        self.failure = self.store_and_commit(close).await.err();
        self.check()
    }

    async fn store_and_commit(&mut self, close: bool) -> Result<()> {
        let (session, replication) = (&self.session, self.replication);
        let store = |(offset, data): (u64, BytesMut)| async move {
            Ok::<_, Error>((offset, pack::store(session, replication, data.freeze()).await?))
        };
        self.buffered = 0;
        let pieces = try_join_all(self.writes.drain(..).map(store)).await?;
        let commit = Commit {
            session: session.id,
            inode: self.inode,
            extents: pieces.iter().map(|(offset, piece)| piece.at(*offset)).collect(),
            open_mode: OpenMode::Write.into(),
            close,
            ..Commit::default()
        };
        // A pin is counted, so it must not be given up again if this commit may have done so.
        self.pinned = !close;
        let result = session.change(change::Body::Commit(commit)).await;
        self.pinned |=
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
        if self.pinned {
            let (session, inode, open_mode) = (self.session.id, self.inode, OpenMode::Write.into());
            let unpin = Commit { session, inode, open_mode, close: true, ..Commit::default() };
            self.session.release_later(change::Body::Commit(unpin));
        }
    }
}

impl fmt::Debug for FileUpdater {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileUpdater").field("path", &self.path).finish_non_exhaustive()
    }
}
