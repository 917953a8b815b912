//! Operations on a file's extents that move no data: truncating, punching and finding holes, and
//! cloning. Each first commits the writes that came before it.

use std::sync::Arc;
use std::time::Instant;

use fuser::{Errno, FallocateFlags, Whence};
use keelfs_client_core::{Changed, Session};

use super::Handle;
use super::commit::CommitScope;
use crate::{Result, errno};

impl Handle {
    pub(super) async fn truncate(&self, length: u64) -> Result<()> {
        let truncate = |session: Arc<Session>| async move {
            session.namenode().truncate(self.file.target_in(&session), length).await
        };
        self.change(truncate).await.map(drop)
    }

    /// Extends the file or zeroes a range. No space is reserved, since every write goes to new
    /// space in a block.
    pub async fn fallocate(&self, offset: u64, length: u64, mode: FallocateFlags) -> Result<()> {
        if !FallocateFlags::all().contains(mode) {
            return Err(Errno::EOPNOTSUPP);
        }
        let zeroes = !(mode - FallocateFlags::FALLOC_FL_KEEP_SIZE).is_empty();
        let extends = !mode.contains(FallocateFlags::FALLOC_FL_KEEP_SIZE);
        let length_min = if extends { offset.saturating_add(length) } else { 0 };
        if !zeroes && !extends {
            return self.check_writable();
        }
        let length = if zeroes { length } else { 0 };
        let punch = |session: Arc<Session>| async move {
            session
                .namenode()
                .punch_hole(self.file.target_in(&session), offset, length, length_min)
                .await
        };
        self.change(punch).await.map(drop)
    }

    /// Makes a range of this file share the blocks of `source`. Returns how many bytes were cloned,
    /// which may be fewer than `length`.
    pub async fn clone_from(
        &self,
        source: &Handle,
        from_offset: u64,
        to_offset: u64,
        length: u64,
    ) -> Result<u64> {
        source.file.commit().await;
        source.check()?;
        let [theirs, ours] =
            [source, self].map(|handle| handle.file.inode.state.lock().view.status());
        if theirs.is_leased() || theirs.replication < ours.replication {
            // The source has flushed bytes that are in no extent yet, or it has too few replicas.
            // On this error, the kernel copies the bytes instead.
            return Err(Errno::EOPNOTSUPP);
        }
        let clone = |session: Arc<Session>| async move {
            let (from, to) = (source.file.target(), self.file.target_in(&session));
            session.namenode().clone_range((from, from_offset), (to, to_offset), length).await
        };
        self.change(clone).await
    }

    /// The next data or hole at or after `offset`.
    pub async fn seek(&self, offset: u64, whence: Whence) -> Result<u64> {
        self.file.commit().await;
        self.check()?;
        let (file, is_data) = (self.file.snapshot(0..0), whence == Whence::Data);
        let found = file.source.seek(offset, is_data).await.map_err(errno::of_inode)?;
        if offset >= file.length || (is_data && found == file.length) {
            Err(Errno::ENXIO)
        } else {
            Ok(found)
        }
    }

    /// Commits the pending writes, and then makes the change that `send` sends. Returns how many
    /// bytes that change cloned.
    async fn change<F: Future<Output = keelfs_proto::Result<Changed>>>(
        &self,
        send: impl Fn(Arc<Session>) -> F,
    ) -> Result<u64> {
        let file = &self.file;
        let guard = file.committing.lock().await;
        file.send(&guard, CommitScope::All).await;
        self.check_writable()?;
        let requested_at = Instant::now();
        file.inode.state.lock().view.begin_change(None);
        let sent = file.with_open_for_write(self.failures.locks, send);
        let changed = sent.await.map_err(errno::of_inode);
        let cloned = changed.as_ref().map(|changed| changed.cloned).map_err(|errno| *errno);
        let answer = changed.ok().and_then(|changed| file.own_change(changed));
        file.inode.state.lock().view.end_change(answer, requested_at);
        cloned
    }
}
