//! Taking in writes, and deciding when they are sent.
//!
//! A write stays in memory until it is committed, so it can be sent again to other nodes or in a new
//! session.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use fuser::Errno;
use keelfs_client_core::{AttributeChanges, BlockWriter, Timestamp};
use keelfs_proto::limits::FILE_BYTES_MAX;

use super::commit::Take;
use super::file::File;
use super::nodes::State;
use super::{Callers, Filesystem, Handle};
use crate::Result;
use crate::batch::Batch;

/// How long a write may wait for others to join it.
const DELAY: Duration = Duration::from_secs(1);
/// The files that are closed within one such beat, where nobody waits for them, are sent together.
const BEAT: Duration = Duration::from_millis(50);
/// A batch is sent at a quarter of this, and its writer waits at all of it.
const BATCH_BYTES_MAX: u64 = 32 << 20;
/// What keeping track of a write takes, besides its bytes.
const WRITE_OVERHEAD_BYTES: u32 = 192;

#[derive(Default)]
pub(super) struct WriteBack {
    /// A task is sending the file's writes as they fall due.
    is_running: bool,
    /// What waits now is due at once.
    pub(super) is_urgent: bool,
    /// Or else at this time, since the file was closed.
    pub(super) closed_due: Option<Instant>,
}

impl Handle {
    /// Writes at `offset`, or else at the end. It may be dropped before its end, and then has no
    /// later effect. `drop_set_ids` says that the writer is unprivileged.
    pub async fn write(&self, offset: Option<u64>, data: Bytes, drop_set_ids: bool) -> Result<()> {
        self.check_writable()?;
        let (file, fs, length) = (&self.file, &self.file.fs, data.len() as u64);
        if length == 0 {
            return Ok(());
        }
        if self.bypasses_pages() && fs.options.suid {
            fs.drop_capabilities(&file.node).await?;
        }
        let share = fs.memory.for_writing(length as u32 + WRITE_OVERHEAD_BYTES).await;
        let most = fs.batch_bytes_max();
        let (start, is_due) = loop {
            let changed = file.changed.notified();
            let suits = {
                let failures = file.failures.lock();
                self.check_against(*failures)?;
                let State { view, length_told, .. } = &mut *file.node.state.lock();
                if fs.closing.load(Ordering::SeqCst) {
                    return Err(Errno::EIO);
                } else if offset.unwrap_or(view.length()).saturating_add(length) > FILE_BYTES_MAX {
                    return Err(Errno::EFBIG);
                }
                let suits = view.pending.as_ref().is_none_or(|batch| batch.suits(offset));
                if suits && view.pending.as_ref().is_none_or(|batch| batch.memory() < most) {
                    let start = offset.unwrap_or(view.length());
                    *length_told = (offset.unwrap_or(*length_told) + length).max(*length_told);
                    let is_set_id = drop_set_ids && view.may_have_set_ids();
                    let mode = is_set_id.then(|| fs.mode_after_write(&view.status())).flatten();
                    let batch =
                        view.pending.get_or_insert_with(|| Box::new(Batch::new(Instant::now())));
                    batch.write(offset, data, share, now());
                    batch.callers.add(&self.opener);
                    batch.attrs.mode = mode.or(batch.attrs.mode);
                    break (start, batch.memory() >= most / 4);
                }
                suits
            };
            if !suits {
                file.hurry();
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

impl Filesystem {
    /// Small enough that a batch of appends always fits in one commit.
    fn batch_bytes_max(&self) -> u64 {
        let piece = BlockWriter::piece_bytes(self.cluster.defaults().block_size);
        BATCH_BYTES_MAX.min(self.options.memory / 4).min(1024 * piece)
    }
}

impl File {
    /// Lets attribute changes ride in the next commit, if the file has writes that are not in yet.
    pub(super) fn add_attrs(self: &Arc<Self>, attrs: &AttributeChanges) -> bool {
        {
            let view = &mut self.node.state.lock().view;
            if !view.is_dirty() {
                return false;
            }
            let batch = view.pending.get_or_insert_with(|| Box::new(Batch::new(Instant::now())));
            batch.set_attrs(attrs.clone(), now());
            batch.callers.add(&Callers::current());
        }
        self.start_write_back();
        if !self.is_being_written() {
            self.send_soon();
        }
        true
    }

    /// Has the writes that wait sent at once, without waiting for that.
    pub(super) fn hurry(&self) {
        let mut write_back = self.write_back.lock();
        // Only once, or a writer that hurries and then waits would wake itself for ever.
        if !write_back.is_urgent && self.node.state.lock().view.pending.is_some() {
            write_back.is_urgent = true;
            self.changed.notify_waiters();
        }
    }

    /// Has them sent at the end of the mount's present beat, so that closed files share their syncs.
    pub(super) fn send_soon(&self) {
        let mut write_back = self.write_back.lock();
        if write_back.closed_due.is_none() && self.node.state.lock().view.pending.is_some() {
            let (now, mut beat_ends) = (Instant::now(), self.fs.beat_ends.lock());
            if *beat_ends <= now {
                *beat_ends = now + BEAT;
            }
            write_back.closed_due = Some(*beat_ends);
            self.changed.notify_waiters();
        }
    }

    fn start_write_back(self: &Arc<Self>) {
        if !std::mem::replace(&mut self.write_back.lock().is_running, true) {
            tokio::spawn(self.clone().write_back());
        }
    }

    /// Keeps the file, and so its pin, until nothing waits.
    async fn write_back(self: Arc<Self>) {
        let memory = &self.fs.memory;
        loop {
            let (changed, shortage) = (self.changed.notified(), memory.shortage());
            let (due, is_urgent, is_large) = {
                let mut write_back = self.write_back.lock();
                let Some(batch) = &self.node.state.lock().view.pending else {
                    return *write_back = WriteBack::default();
                };
                let is_large = batch.memory() >= self.fs.batch_bytes_max() / 4;
                let due = batch.started + DELAY;
                (write_back.closed_due.unwrap_or(due).min(due), write_back.is_urgent, is_large)
            };
            if is_urgent || (due <= Instant::now() && !is_large) {
                self.commit().await;
            } else if is_large || memory.is_short() {
                self.send(&self.committing.lock().await, Take::Aligned).await;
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
