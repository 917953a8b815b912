//! Sending a file's batch: its bytes go to DataNodes and are synced, and then an edit splices them in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_client_core::{BlockWriter, Changed, ChangedInode, FileCommit, OpenMode, Session};
use keelfs_proto::Result;
use keelfs_proto::limits::{CHANGE_ITEMS_MAX, FILE_EXTENTS_MAX};
use tokio::sync::MutexGuard;

use super::file::{File, Loss};
use crate::batch::Batch;

/// What each new extent of a file at the limit costs its writer. Compaction at its default rate on
/// three DataNodes removes them about twice as fast.
const PAUSE_PER_EXTENT: Duration = Duration::from_millis(2);

#[derive(PartialEq)]
pub(super) enum Take {
    All,
    /// The last bytes of a long run may stay, for its next writes to join.
    Aligned,
}

impl File {
    /// Returns when every write so far is committed or lost. The handles then know which.
    pub(super) async fn commit(&self) {
        if self.node.state.lock().view.is_dirty() {
            self.send(&self.committing.lock().await, Take::All).await;
        }
    }

    /// Returns when the view shows the contents of every status that it has been given.
    pub(super) async fn catch_up(&self) {
        if self.node.state.lock().view.has_deferred() {
            drop(self.committing.lock().await);
        }
    }

    pub(super) async fn send(&self, _turn: &MutexGuard<'_, ()>, take: Take) {
        let (piece, asked) =
            (BlockWriter::piece_bytes(self.fs.cluster.defaults().block_size), Instant::now());
        self.notice_expiry();
        let (batch, locks_lost) = {
            let failures = self.failures.lock();
            let mut write_back = self.write_back.lock();
            let view = &mut self.node.state.lock().view;
            let Some(mut batch) = view.pending.take() else { return };
            if take == Take::Aligned && !write_back.is_urgent {
                view.pending = batch.split_tail(piece, asked).map(Box::new);
            }
            (write_back.is_urgent, write_back.closed_due) =
                (false, write_back.closed_due.filter(|_| view.pending.is_some()));
            let batch = Arc::<Batch>::from(batch);
            view.begin_change(Some(batch.clone()));
            (batch, failures.locks)
        };
        self.changed.notify_waiters();
        let commit =
            self.with_pin(locks_lost, |session| self.store_and_commit(session, &batch, piece));
        let answer = batch.callers.clone().scope(commit).await;
        // The failure comes first, since a file that looks clean is taken to have been committed.
        let answer = answer.map_err(|error| self.fail(error, Loss::Writes)).ok().flatten();
        self.node.state.lock().view.end_change(answer, asked);
    }

    async fn store_and_commit(
        &self,
        session: Arc<Session>,
        batch: &Batch,
        piece: u64,
    ) -> Result<Option<ChangedInode>> {
        let stored = self.block_writer(&session, batch, piece).store(batch.writes.runs()).await?;
        let mut groups = stored.extents.chunks(CHANGE_ITEMS_MAX).peekable();
        let mut answer: Option<ChangedInode> = None;
        loop {
            let extents = groups.next().unwrap_or_default();
            let had = self.node.state.lock().view.committed().extents;
            if let Some(pause) = pause(had, extents.len()) {
                tokio::time::sleep(pause).await;
            }
            let is_last = groups.peek().is_none();
            let commit = FileCommit {
                extents: extents.into(),
                append: batch.append,
                // Set-id bits must go with the first bytes.
                attributes: Some(batch.attrs.clone()),
                ..FileCommit::new(self.node.id, OpenMode::Write)
            };
            let next = self.own_part(session.commit(commit.into()).await?);
            answer = match (answer, next) {
                (Some(first), Some(next)) => Some(join(first, next)),
                (_, next) => next,
            };
            if is_last {
                return Ok(answer);
            }
        }
    }

    /// A file with much to write gets blocks of its own, and keeps to them while it writes in order.
    fn block_writer(&self, session: &Arc<Session>, batch: &Batch, piece: u64) -> BlockWriter {
        let (mut holds, span) = (self.holds.lock(), batch.writes.span());
        let replication = self.node.state.lock().view.committed().replication;
        let continues =
            holds.block_writer.as_ref().is_some_and(|(_, end)| *end == span.start && !batch.append);
        if batch.writes.bytes() <= piece && !continues {
            return BlockWriter::shared(session, replication);
        }
        let block_writer = holds.block_writer.take().map_or_else(
            || BlockWriter::dedicated(session, replication),
            |(block_writer, _)| block_writer,
        );
        holds.block_writer.insert((block_writer, span.end)).0.clone()
    }

    pub(super) fn own_part(&self, changed: Changed) -> Option<ChangedInode> {
        changed.inodes.into_iter().find(|touched| touched.status.inode == self.node.id)
    }
}

/// The answers to two commits as one. A foreign change between them shows as one before them.
fn join(first: ChangedInode, next: ChangedInode) -> ChangedInode {
    let between = (first.status.length, first.status.overwrites);
    let is_alone = between == (next.length_before, next.overwrites_before);
    let overwrites_before = if is_alone { first.overwrites_before } else { u64::MAX };
    ChangedInode { status: next.status, length_before: first.length_before, overwrites_before }
}

/// Slows the writer of a file that has half the extents that it may, so that compaction can keep up.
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
