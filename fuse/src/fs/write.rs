//! The write path: buffering writes, and deciding when they are committed.
//!
//! A commit costs a sync on several DataNodes and an edit on the NameNodes, which is far too much
//! for each 4 KiB `write`. So a write only joins its file's pending [batch](crate::write_batch),
//! and returns. Reads on this mount lay the uncommitted batches over the committed bytes. A file
//! has at most two batches: one that is being [committed](super::commit), and one that takes new
//! writes meanwhile.
//!
//! A background task for each file with a pending batch commits that batch at the first of these:
//!
//! | Event | What is committed |
//! | --- | --- |
//! | The batch is [`WRITE_BACK_DELAY`] old | All of it |
//! | The file was closed, and nobody waits for it | All, together with other closed files |
//! | An append follows positioned writes, or the reverse | All, since a batch has one kind |
//! | The batch has a quarter of its maximum size | Up to an aligned offset, if it is one run |
//! | Any writer waits for [memory](crate::memory) | The same |
//!
//! `fsync`, a durable `close` and lock operations commit the batch themselves, and wait.
//!
//! # Invariants
//!
//! - A file's changes reach the cluster in order, because `OpenFile::committing` admits one at a
//!   time.
//! - Bytes stay in memory until they are committed, so they can be sent again to other DataNodes or
//!   in a new session.
//! - An append has no offset until the NameNode applies its commit. Appends from several mounts
//!   therefore never overwrite each other.
//! - If a commit fails, the writes that follow it are discarded too, and every handle that is open
//!   for writing fails from then on. A program cannot go on and leave a gap in its file unawares. A
//!   loss that no handle has reported is reported by the file's next `fsync`, or else when the
//!   mount ends.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use fuser::Errno;
use keelfs_client_core::{AttributeChanges, Timestamp};
use keelfs_proto::limits::FILE_BYTES_MAX;

use super::Handle;
use super::commit::CommitScope;
use super::inodes::InodeState;
use super::open_file::{OpenFile, WriteBack};
use crate::Result;
use crate::callers::Callers;
use crate::write_batch::WriteBatch;

/// How long a write may stay buffered, so that later writes can share its commit.
const WRITE_BACK_DELAY: Duration = Duration::from_secs(1);
/// Files that are closed within one such interval, and that nobody waits for, are committed at the
/// same moment, so that they share the DataNodes' syncs.
const GROUP_COMMIT_INTERVAL: Duration = Duration::from_millis(50);
/// The memory that a buffered write is charged for its bookkeeping, besides its bytes.
const WRITE_OVERHEAD_BYTES: u32 = 192;

impl Handle {
    /// Buffers a write at `offset`, or without one at the end of the file. It waits while the
    /// pending batch is full. If the future is dropped before its end, it has no later effect.
    /// `drop_set_ids` says that the writer is unprivileged, so that the write clears the set-id
    /// bits.
    pub async fn write(&self, offset: Option<u64>, data: Bytes, drop_set_ids: bool) -> Result<()> {
        self.check_writable()?;
        let (file, fs, length) = (&self.file, &self.fs, data.len() as u64);
        if length == 0 {
            return Ok(());
        }
        if self.bypasses_pages() && fs.context.options.suid {
            fs.drop_capabilities(&file.inode).await?;
        }
        let permit = fs.context.memory.for_writing(length as u32 + WRITE_OVERHEAD_BYTES).await;
        let most = fs.context.batch_bytes_max();
        let (start, is_due) = loop {
            let changed = file.changed.notified();
            let accepts = {
                let failures = file.failures.lock();
                self.check_against(*failures)?;
                let InodeState { view, kernel_length, .. } = &mut *file.inode.state.lock();
                if fs.closing.load(Ordering::SeqCst) {
                    return Err(Errno::EIO);
                } else if offset.unwrap_or(view.length()).saturating_add(length) > FILE_BYTES_MAX {
                    return Err(Errno::EFBIG);
                }
                let accepts = view.pending.as_ref().is_none_or(|batch| batch.accepts(offset));
                if accepts && view.pending.as_ref().is_none_or(|batch| batch.memory() < most) {
                    let start = offset.unwrap_or(view.length());
                    *kernel_length =
                        (offset.unwrap_or(*kernel_length) + length).max(*kernel_length);
                    let is_set_id = drop_set_ids && view.may_have_set_ids();
                    let mode = is_set_id.then(|| fs.mode_after_write(&view.status())).flatten();
                    let batch = view
                        .pending
                        .get_or_insert_with(|| Box::new(WriteBatch::new(Instant::now())));
                    batch.write(offset, data, permit, now());
                    batch.callers.add(&self.opener);
                    batch.attrs.mode = mode.or(batch.attrs.mode);
                    break (start, batch.memory() >= most / 4);
                }
                accepts
            };
            if !accepts {
                file.send_now();
            }
            changed.await;
        };
        file.start_write_back();
        if is_due {
            file.changed.notify_waiters();
        }
        if self.bypasses_pages() {
            file.note_bypass(start).await;
        }
        Ok(())
    }
}

impl OpenFile {
    /// Adds attribute changes to the next commit, if the file has uncommitted writes, and returns
    /// whether it did. That saves an edit for each file that `tar` or `cp -p` writes.
    pub(super) fn add_attrs(self: &Arc<Self>, attrs: &AttributeChanges) -> bool {
        {
            let view = &mut self.inode.state.lock().view;
            if !view.is_dirty() {
                return false;
            }
            let batch =
                view.pending.get_or_insert_with(|| Box::new(WriteBatch::new(Instant::now())));
            batch.set_attrs(attrs.clone(), now());
            batch.callers.add(&Callers::current());
        }
        self.start_write_back();
        if !self.is_being_written() {
            self.send_soon();
        }
        true
    }

    /// Asks the background task to commit the pending batch at once, and does not wait for that.
    pub(super) fn send_now(&self) {
        let mut write_back = self.write_back.lock();
        // Notify only the first time. A writer calls this and then waits for `changed`, so it would
        // otherwise wake itself for ever.
        if !write_back.is_urgent && self.inode.state.lock().view.pending.is_some() {
            write_back.is_urgent = true;
            self.changed.notify_waiters();
        }
    }

    /// Schedules the pending batch for the next group commit of closed files.
    pub(super) fn send_soon(&self) {
        let mut write_back = self.write_back.lock();
        if write_back.closed_due.is_none() && self.inode.state.lock().view.pending.is_some() {
            let (now, mut group_commit_at) = (Instant::now(), self.context.group_commit_at.lock());
            if *group_commit_at <= now {
                *group_commit_at = now + GROUP_COMMIT_INTERVAL;
            }
            write_back.closed_due = Some(*group_commit_at);
            self.changed.notify_waiters();
        }
    }

    fn start_write_back(self: &Arc<Self>) {
        if !std::mem::replace(&mut self.write_back.lock().is_running, true) {
            tokio::spawn(self.clone().write_back());
        }
    }

    /// The background task that commits batches as they fall due. It ends when no batch is pending.
    /// Until then its reference keeps the file open for write, even after the last handle has gone.
    async fn write_back(self: Arc<Self>) {
        let memory = &self.context.memory;
        loop {
            let (changed, shortage) = (self.changed.notified(), memory.shortage());
            let (due, is_urgent, is_large) = {
                let mut write_back = self.write_back.lock();
                let Some(batch) = &self.inode.state.lock().view.pending else {
                    return *write_back = WriteBack::default();
                };
                let is_large = batch.memory() >= self.context.batch_bytes_max() / 4;
                let due = batch.started + WRITE_BACK_DELAY;
                (write_back.closed_due.unwrap_or(due).min(due), write_back.is_urgent, is_large)
            };
            if is_urgent || (due <= Instant::now() && !is_large) {
                self.commit().await;
            } else if is_large || memory.is_short() {
                self.send(&self.committing.lock().await, CommitScope::Aligned).await;
            } else {
                tokio::select! {
                    () = changed => {}
                    () = shortage => {}
                    () = tokio::time::sleep_until(due.into()) => {}
                }
            }
        }
    }
}

fn now() -> Timestamp {
    Timestamp::nearest(SystemTime::now())
}
