//! Operations on a file's extents alone: truncating, holes and clones. Each first commits the writes
//! that came before it.

use std::sync::Arc;
use std::time::Instant;

use fuser::{Errno, FallocateFlags, Whence};
use keelfs_client_core::{Changed, Session};

use super::Handle;
use super::commit::Take;
use crate::{Result, errno};

impl Handle {
    pub(super) async fn truncate(&self, length: u64) -> Result<()> {
        let truncate = |session: Arc<Session>| async move {
            session.namenode().truncate(self.file.pinned(&session), length).await
        };
        self.change(truncate).await.map(drop)
    }

    /// No space is set aside, since every write goes to a new place.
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
                .punch_hole(self.file.pinned(&session), offset, length, length_min)
                .await
        };
        self.change(punch).await.map(drop)
    }

    /// Shares the bytes of `source` rather than copy them. Returns how many, which may be fewer.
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
            [source, self].map(|handle| handle.file.node.state.lock().view.status());
        if theirs.is_leased() || theirs.replication < ours.replication {
            // Its flushed bytes are in no extent yet, or have too few copies. The kernel copies instead.
            return Err(Errno::EOPNOTSUPP);
        }
        let clone = |session: Arc<Session>| async move {
            let (from, to) = (self.file.fs.target(&source.file.node), self.file.pinned(&session));
            session.namenode().clone_range((from, from_offset), (to, to_offset), length).await
        };
        self.change(clone).await
    }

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

    /// Returns the bytes that were cloned, if any.
    async fn change<F: Future<Output = keelfs_proto::Result<Changed>>>(
        &self,
        send: impl Fn(Arc<Session>) -> F,
    ) -> Result<u64> {
        let file = &self.file;
        let turn = file.committing.lock().await;
        file.send(&turn, Take::All).await;
        self.check_writable()?;
        let asked = Instant::now();
        file.node.state.lock().view.begin_change(None);
        let sent = file.with_pin(self.failures.locks, send);
        let changed = sent.await.map_err(errno::of_inode);
        let cloned = changed.as_ref().map(|changed| changed.cloned).map_err(|errno| *errno);
        let answer = changed.ok().and_then(|changed| file.own_part(changed));
        file.node.state.lock().view.end_change(answer, asked);
        cloned
    }
}
