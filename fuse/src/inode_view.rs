//! One inode as this mount sees it: the newest status from the cluster, with the mount's own
//! uncommitted writes on top.
//!
//! The view tells the mount's own changes to the contents from *foreign* ones, which other clients
//! have made. Only foreign changes make the kernel's pages stale. [`crate::fs`] has an example.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelfs_client_core::{ChangedInode, InodeStatus};

use crate::write_batch::WriteBatch;

pub(crate) struct InodeView {
    status: InodeStatus,
    /// When `status` was requested, from which its age is counted. `None` means that it is known to
    /// be out of date.
    requested_at: Option<Instant>,
    /// The batch that takes new writes, and that the next commit will send.
    pub(crate) pending: Option<Box<WriteBatch>>,
    change: Option<Box<InFlightChange>>,
    /// Rises whenever the committed contents change.
    pub(crate) content_version: u64,
    /// Rises whenever the contents change in a way that the kernel has not seen.
    pub(crate) foreign_changes: u64,
}

/// A change to the contents that has been sent. Until its reply comes, there is no telling whether
/// a status from another request includes it.
#[derive(Default)]
struct InFlightChange {
    /// The writes, if the change is a commit.
    batch: Option<Arc<WriteBatch>>,
    /// The newest status that has arrived meanwhile, and when that was requested.
    deferred: Option<(InodeStatus, Instant)>,
}

/// The version of a file's contents: its length and its count of overwrites. Every change to the
/// contents changes one of the two.
fn version(status: &InodeStatus) -> (u64, u64) {
    (status.length, status.overwrites)
}

impl InodeView {
    pub(crate) fn new(status: InodeStatus, requested_at: Instant) -> InodeView {
        InodeView {
            status,
            requested_at: Some(requested_at),
            pending: None,
            change: None,
            content_version: 0,
            foreign_changes: 0,
        }
    }

    /// The status without the uncommitted writes.
    pub(crate) fn committed(&self) -> &InodeStatus {
        &self.status
    }

    /// The status that programs see.
    pub(crate) fn status(&self) -> InodeStatus {
        let mut status = self.status.clone();
        self.batches().for_each(|batch| batch.apply_to(&mut status));
        status
    }

    pub(crate) fn length(&self) -> u64 {
        self.batches().fold(self.status.length, |length, batch| batch.extend(length))
    }

    /// Whether any committed or pending mode has set-id bits. This spares most writes from building
    /// the whole status.
    pub(crate) fn may_have_set_ids(&self) -> bool {
        let modes = self.batches().filter_map(|batch| batch.attrs.mode);
        modes.chain([self.status.mode]).any(|mode| mode & (libc::S_ISUID | libc::S_ISGID) != 0)
    }

    pub(crate) fn is_dirty(&self) -> bool {
        self.batches().next().is_some()
    }

    /// The uncommitted bytes within `range`, with their offsets. Later ones win.
    pub(crate) fn overlay(&self, range: Range<u64>) -> Vec<(u64, Bytes)> {
        let (mut parts, mut length) = (Vec::new(), self.status.length);
        for batch in self.batches() {
            parts.extend(batch.within(range.clone(), length));
            length = batch.extend(length);
        }
        parts
    }

    /// How much longer the status may be used.
    pub(crate) fn time_left(&self, timeout: Duration, now: Instant) -> Duration {
        self.requested_at.map_or(Duration::ZERO, |requested_at| {
            (requested_at + timeout).saturating_duration_since(now)
        })
    }

    pub(crate) fn expire(&mut self) {
        self.requested_at = None;
    }

    /// Lets the next status replace this one, even if it seems older. After a directory lease is
    /// broken, this one may show changes that the cluster never made.
    pub(crate) fn distrust(&mut self) {
        self.status.as_of = 0;
        self.expire();
    }

    /// Whether the committed contents are those that `status` describes.
    pub(crate) fn is_at(&self, status: &InodeStatus) -> bool {
        version(&self.status) == version(status)
    }

    /// Whether a status with other contents has been set aside until the reply to the change in
    /// flight.
    pub(crate) fn has_deferred(&self) -> bool {
        let deferred = self.change.as_ref().and_then(|change| change.deferred.as_ref());
        deferred.is_some_and(|(status, _)| !self.is_at(status))
    }

    /// Applies a status from the cluster, unless a newer one is known. While a change is in flight,
    /// the part that describes the contents is set aside.
    pub(crate) fn observe(&mut self, mut new: InodeStatus, requested_at: Instant) {
        if new.as_of < self.status.as_of {
            return;
        }
        if new.is_leased() && new.overwrites == self.status.overwrites {
            // Only some replies count the bytes that a streaming writer has flushed, and the file
            // must not seem to shrink.
            new.length = new.length.max(self.status.length);
        }
        if let Some(change) = &mut self.change {
            change.deferred = Some((new.clone(), requested_at));
            let InodeStatus { length, overwrites, stored, .. } = self.status;
            new = InodeStatus { length, overwrites, stored, ..new };
        }
        if !self.is_at(&new) {
            self.content_version += 1;
            self.foreign_changes += 1;
        }
        (self.status, self.requested_at) = (new, self.requested_at.max(Some(requested_at)));
    }

    /// Notes that a commit of `batch`, or another change to the contents, is being sent.
    pub(crate) fn begin_change(&mut self, batch: Option<Arc<WriteBatch>>) {
        self.change = Some(Box::new(InFlightChange { batch, deferred: None }));
    }

    /// Applies the reply to the change in flight. `None` means that the change failed or left the
    /// inode as it was.
    pub(crate) fn end_change(&mut self, answer: Option<ChangedInode>, requested_at: Instant) {
        let InFlightChange { deferred, .. } = *self.change.take().unwrap_or_default();
        match answer {
            Some(ChangedInode { status, length_before, overwrites_before }) => {
                self.foreign_changes +=
                    u64::from((length_before, overwrites_before) != version(&self.status));
                self.content_version += u64::from(!self.is_at(&status));
                (self.status, self.requested_at) = (status, Some(requested_at));
            }
            None => self.expire(),
        }
        if let Some((status, requested_at)) = deferred {
            self.observe(status, requested_at);
        }
    }

    /// Discards the pending writes. The kernel's pages still have them, so this counts as a foreign
    /// change.
    pub(crate) fn discard(&mut self) {
        self.pending = None;
        self.foreign_changes += 1;
    }

    /// The uncommitted batches, the older first.
    fn batches(&self) -> impl Iterator<Item = &WriteBatch> {
        let sending = self.change.as_ref().and_then(|change| change.batch.as_deref());
        sending.into_iter().chain(self.pending.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::memory::MemoryBudget;

    fn status(as_of: u64, length: u64) -> InodeStatus {
        InodeStatus { as_of, length, ..InodeStatus::default() }
    }

    fn write(view: &mut InodeView, memory: &MemoryBudget, offset: Option<u64>, data: &[u8]) {
        let permit = memory.for_writing(data.len() as u32).now_or_never().unwrap();
        let batch = view.pending.get_or_insert_with(|| Box::new(WriteBatch::new(Instant::now())));
        batch.write(offset, Bytes::copy_from_slice(data), permit, Default::default());
    }

    fn send(view: &mut InodeView) {
        let batch = view.pending.take().map(Arc::from);
        view.begin_change(batch);
    }

    fn answer(view: &mut InodeView, length_before: u64, after: InodeStatus) {
        let touched = ChangedInode { status: after, length_before, overwrites_before: 0 };
        view.end_change(Some(touched), Instant::now());
    }

    fn paint(bytes: &mut Vec<u8>, offset: u64, data: &[u8]) {
        bytes.resize(bytes.len().max(offset as usize + data.len()), 0);
        bytes[offset as usize..][..data.len()].copy_from_slice(data);
    }

    #[test]
    fn writes_in_two_batches_read_back_as_in_a_plain_buffer() {
        let (mut random, memory) = (StdRng::seed_from_u64(1), MemoryBudget::new(2000));
        for round in 0..500 {
            let (mut view, mut model) =
                (InodeView::new(status(0, 20), Instant::now()), vec![0; 20]);
            for batch in 0..2 {
                let appends = random.random_bool(0.3);
                for _ in 0..random.random_range(1..12) {
                    let data = vec![random.random_range(1..=255); random.random_range(1..30)];
                    let offset = (!appends).then(|| random.random_range(0..80));
                    write(&mut view, &memory, offset, &data);
                    let at = offset.unwrap_or(model.len() as u64);
                    paint(&mut model, at, &data);
                }
                if batch == 0 {
                    let tail = view.pending.as_mut().unwrap().split_tail(8, Instant::now());
                    send(&mut view);
                    view.pending = tail.map(Box::new);
                    if view.pending.is_some() {
                        break;
                    }
                }
            }
            assert_eq!(view.length(), model.len() as u64, "round {round}");
            let start = random.random_range(0..model.len());
            let end = random.random_range(start..=model.len());
            let mut seen = vec![0; end - start];
            for (offset, data) in view.overlay(start as u64..end as u64) {
                paint(&mut seen, offset - start as u64, &data);
            }
            assert_eq!(seen, model[start..end], "round {round}");
        }
    }

    #[test]
    fn an_append_counts_once_although_a_status_overtakes_its_answer() {
        let (mut view, memory) =
            (InodeView::new(status(1, 10), Instant::now()), MemoryBudget::new(100));
        write(&mut view, &memory, None, b"abc");
        send(&mut view);
        view.observe(InodeStatus { links: 2, ..status(3, 13) }, Instant::now());
        assert_eq!((view.length(), view.status().links), (13, 2));
        answer(&mut view, 10, status(2, 13));
        assert_eq!((view.length(), view.status().links, view.foreign_changes), (13, 2, 0));
        view.observe(status(1, 10), Instant::now());
        assert_eq!((view.length(), view.foreign_changes), (13, 0), "an old status is ignored");
    }

    #[test]
    fn another_writer_is_noticed_and_pushes_waiting_appends_along() {
        let (mut view, memory) =
            (InodeView::new(status(1, 10), Instant::now()), MemoryBudget::new(100));
        write(&mut view, &memory, None, b"abc");
        send(&mut view);
        write(&mut view, &memory, None, b"de");
        answer(&mut view, 15, status(3, 18));
        assert_eq!((view.foreign_changes, view.overlay(0..99)), (1, vec![(18, Bytes::from("de"))]));
    }
}
