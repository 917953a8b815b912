//! The memory budget that the read-ahead and the write buffers of all files share.
//!
//! When the budget is used up, a writer waits, and a reader does without read-ahead. Read-ahead may
//! take at most half, so writers can always get memory by committing what they have buffered.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::futures::Notified;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// Bytes that are given back when this is dropped.
pub(crate) type MemoryPermit = OwnedSemaphorePermit;

pub(crate) struct MemoryBudget {
    all: Arc<Semaphore>,
    ahead: Arc<Semaphore>,
    waiting: AtomicUsize,
    shortage: Notify,
}

/// Counts a writer as waiting until it is dropped, even if the write is cancelled.
struct Waiting<'a>(&'a AtomicUsize);

impl MemoryBudget {
    pub(crate) fn new(bytes: u64) -> MemoryBudget {
        let [all, ahead] = [bytes, bytes / 2].map(|bytes| Arc::new(Semaphore::new(bytes as usize)));
        MemoryBudget { all, ahead, waiting: AtomicUsize::new(0), shortage: Notify::new() }
    }

    pub(crate) async fn for_writing(&self, bytes: u32) -> MemoryPermit {
        if let Ok(permit) = self.all.clone().try_acquire_many_owned(bytes) {
            return permit;
        }
        self.waiting.fetch_add(1, Ordering::SeqCst);
        let _waiting = Waiting(&self.waiting);
        self.shortage.notify_waiters();
        self.all.clone().acquire_many_owned(bytes).await.expect("it is never closed")
    }

    /// Takes `bytes` from both read-ahead's half and the whole budget, or returns `None` at once.
    pub(crate) fn for_reading_ahead(&self, bytes: u32) -> Option<[MemoryPermit; 2]> {
        let take = |from: &Arc<Semaphore>| from.clone().try_acquire_many_owned(bytes).ok();
        Some([take(&self.ahead)?, take(&self.all)?])
    }

    /// Whether a writer is waiting for memory.
    pub(crate) fn is_short(&self) -> bool {
        self.waiting.load(Ordering::SeqCst) > 0
    }

    /// Completes when a writer begins to wait.
    pub(crate) fn shortage(&self) -> Notified<'_> {
        self.shortage.notified()
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}
