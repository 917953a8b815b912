//! Committing a file's batch. Its bytes are written to DataNodes and synced, and then an edit on
//! the NameNode splices them into the file as extents. Other clients see nothing before that edit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_client_core::{BlockWriter, Changed, ChangedInode, FileCommit, OpenMode, Session};
use keelfs_proto::Result;
use keelfs_proto::limits::{CHANGE_ITEMS_MAX, FILE_EXTENTS_MAX};
use tokio::sync::MutexGuard;

use super::open_file::{LossKind, OpenFile};
use crate::write_batch::WriteBatch;

/// How long a writer pauses for each new extent when its file is at the limit on extents. At its
/// default rate on three DataNodes, compaction removes extents about twice as fast as that.
const PAUSE_PER_EXTENT: Duration = Duration::from_millis(2);

/// How much of the pending batch a commit takes.
#[derive(PartialEq)]
pub(super) enum CommitScope {
    All,
    /// The unaligned tail of a long run may stay pending, so that the next writes continue it.
    Aligned,
}

impl OpenFile {
    /// Returns when every write so far is committed or lost. `Handle::check` then tells which.
    pub(super) async fn commit(&self) {
        if self.inode.state.lock().view.is_dirty() {
            self.send(&self.committing.lock().await, CommitScope::All).await;
        }
    }

    /// If the view has set a status aside because a change is in flight, waits for that change's
    /// reply, with which the view applies the status.
    pub(super) async fn catch_up(&self) {
        if self.inode.state.lock().view.has_deferred() {
            drop(self.committing.lock().await);
        }
    }

    /// Commits the pending batch. `_guard` shows that the caller has locked `committing`.
    pub(super) async fn send(&self, _guard: &MutexGuard<'_, ()>, take: CommitScope) {
        let (piece, requested_at) =
            (BlockWriter::piece_bytes(self.context.cluster.defaults().block_size), Instant::now());
        self.notice_expiry();
        let (batch, locks_lost) = {
            let failures = self.failures.lock();
            let mut write_back = self.write_back.lock();
            let view = &mut self.inode.state.lock().view;
            let Some(mut batch) = view.pending.take() else { return };
            if take == CommitScope::Aligned && !write_back.is_urgent {
                view.pending = batch.split_tail(piece, requested_at).map(Box::new);
            }
            (write_back.is_urgent, write_back.closed_due) =
                (false, write_back.closed_due.filter(|_| view.pending.is_some()));
            let batch = Arc::<WriteBatch>::from(batch);
            view.begin_change(Some(batch.clone()));
            (batch, failures.locks)
        };
        self.changed.notify_waiters();
        let commit = self.with_open_for_write(locks_lost, |session| {
            self.store_and_commit(session, &batch, piece)
        });
        let answer = batch.callers.clone().scope(commit).await;
        // Record a failure before the batch leaves the view. Otherwise a concurrent `fsync` could
        // find the file clean and without a failure, and report success.
        let answer = answer.map_err(|error| self.fail(error, LossKind::Writes)).ok().flatten();
        self.inode.state.lock().view.end_change(answer, requested_at);
    }

    async fn store_and_commit(
        &self,
        session: Arc<Session>,
        batch: &WriteBatch,
        piece: u64,
    ) -> Result<Option<ChangedInode>> {
        let stored = self.block_writer(&session, batch, piece).store(batch.writes.runs()).await?;
        let mut groups = stored.extents.chunks(CHANGE_ITEMS_MAX).peekable();
        let mut answer: Option<ChangedInode> = None;
        loop {
            let extents = groups.next().unwrap_or_default();
            let had = self.inode.state.lock().view.committed().extents;
            if let Some(pause) = pause(had, extents.len()) {
                tokio::time::sleep(pause).await;
            }
            let is_last = groups.peek().is_none();
            let commit = FileCommit {
                extents: extents.into(),
                append: batch.append,
                // Every part carries the attributes, because set-id bits must be cleared as soon as
                // the first new bytes are visible.
                attributes: Some(batch.attrs.clone()),
                ..FileCommit::new(self.inode.id, OpenMode::Write)
            };
            let next = self.own_change(session.commit(commit.into()).await?);
            answer = match (answer, next) {
                (Some(first), Some(next)) => Some(join(first, next)),
                (_, next) => next,
            };
            if is_last {
                return Ok(answer);
            }
        }
    }

    /// A small batch goes into a pack that it shares with other files. A large batch gets the file
    /// a dedicated block writer, which the file also uses for small batches that continue in order.
    fn block_writer(&self, session: &Arc<Session>, batch: &WriteBatch, piece: u64) -> BlockWriter {
        let (mut session_state, span) = (self.session_state.lock(), batch.writes.span());
        let replication = self.inode.state.lock().view.committed().replication;
        let continues = session_state
            .block_writer
            .as_ref()
            .is_some_and(|(_, end)| *end == span.start && !batch.append);
        if batch.writes.bytes() <= piece && !continues {
            return BlockWriter::shared(session, replication);
        }
        let block_writer = session_state.block_writer.take().map_or_else(
            || BlockWriter::dedicated(session, replication),
            |(block_writer, _)| block_writer,
        );
        session_state.block_writer.insert((block_writer, span.end)).0.clone()
    }

    /// This file's part of the reply to a change.
    pub(super) fn own_change(&self, changed: Changed) -> Option<ChangedInode> {
        changed.inodes.into_iter().find(|touched| touched.status.inode == self.inode.id)
    }
}

/// Merges the replies to two consecutive commits. If another client changed the file between them,
/// the merged reply claims a previous version that no view can have, so that the view counts a
/// foreign change.
fn join(first: ChangedInode, next: ChangedInode) -> ChangedInode {
    let between = (first.status.length, first.status.overwrites);
    let is_alone = between == (next.length_before, next.overwrites_before);
    let overwrites_before = if is_alone { first.overwrites_before } else { u64::MAX };
    ChangedInode { status: next.status, length_before: first.length_before, overwrites_before }
}

/// How long to pause before adding `more` extents to a file that has `extents`. From half the limit
/// on, the pause grows quadratically, so that compaction can keep up.
fn pause(extents: u64, more: usize) -> Option<Duration> {
    let half = FILE_EXTENTS_MAX / 2;
    let crowding = extents.checked_sub(half)? as f64 / half as f64;
    Some(PAUSE_PER_EXTENT.mul_f64(crowding * crowding * more as f64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_are_slowed_from_half_the_limit_on() {
        let at =
            |eighths| pause(FILE_EXTENTS_MAX / 8 * eighths, 1000).map(|pause| pause.as_millis());
        assert_eq!([3, 4, 6, 8].map(at), [None, Some(0), Some(500), Some(2000)]);
    }
}
