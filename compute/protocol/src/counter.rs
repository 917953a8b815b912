//! The counters that tasks keep and the scheduler sums.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// The most counters of one job, with the engine's own.
pub const COUNTERS_MAX: usize = 500;

/// A number that is summed over the tasks of a job. Clones of a counter add to the same number.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicI64>);

impl Counter {
    /// Adds `amount` to the counter.
    #[inline]
    pub fn add(&self, amount: i64) {
        self.0.fetch_add(amount, Relaxed);
    }

    #[inline]
    #[doc(hidden)]
    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }

    /// Adds without a locked instruction, for a counter that one thread alone adds to.
    #[inline]
    #[doc(hidden)]
    pub fn add_unshared(&self, amount: i64) {
        self.0.store(self.get() + amount, Relaxed);
    }
}
