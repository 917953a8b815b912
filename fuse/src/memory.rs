//! The one limit on read-ahead and unsent writes.
//!
//! Writers wait for memory, and read-ahead does without. Read-ahead gets at most half, so writers
//! always get theirs by sending what they have.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::futures::Notified;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// Bytes that are given back when this is dropped.
pub(crate) type Share = OwnedSemaphorePermit;

pub(crate) struct Memory {
    all: Arc<Semaphore>,
    ahead: Arc<Semaphore>,
    waiting: AtomicUsize,
    shortage: Notify,
}

struct Waiting<'a>(&'a AtomicUsize);

impl Memory {
    pub(crate) fn new(bytes: u64) -> Memory {
        let [all, ahead] = [bytes, bytes / 2].map(|bytes| Arc::new(Semaphore::new(bytes as usize)));
        Memory { all, ahead, waiting: AtomicUsize::new(0), shortage: Notify::new() }
    }

    pub(crate) async fn for_writing(&self, bytes: u32) -> Share {
        if let Ok(share) = self.all.clone().try_acquire_many_owned(bytes) {
            return share;
        }
        self.waiting.fetch_add(1, Ordering::SeqCst);
        let _waiting = Waiting(&self.waiting);
        self.shortage.notify_waiters();
        self.all.clone().acquire_many_owned(bytes).await.expect("it is never closed")
    }

    pub(crate) fn for_reading_ahead(&self, bytes: u32) -> Option<[Share; 2]> {
        let take = |from: &Arc<Semaphore>| from.clone().try_acquire_many_owned(bytes).ok();
        Some([take(&self.ahead)?, take(&self.all)?])
    }

    /// Whether a writer waits.
    pub(crate) fn is_short(&self) -> bool {
        self.waiting.load(Ordering::SeqCst) > 0
    }

    /// Ends when a writer begins to wait.
    pub(crate) fn shortage(&self) -> Notified<'_> {
        self.shortage.notified()
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}
