//! The threads that [revalidation](super::revalidate) has refused with `ESTALE`, and whose calls
//! the kernel is therefore about to repeat.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The longest that a call is expected to take from the kernel's walk of its path to its arrival
/// here.
pub(super) const WALK_TIME_MAX: Duration = Duration::from_secs(2);

/// The threads whose calls the kernel is about to repeat, and when each was refused.
#[derive(Default)]
pub(super) struct ExpectedRetries {
    /// Refused in a call that is revalidated. The entry is taken when the repeated call arrives.
    pub(super) of_calls: RefusedThreads,
    /// Refused in a lookup. The repeated call may be a `stat` that sends no further request, so
    /// these entries can only time out.
    pub(super) of_lookups: RefusedThreads,
}

/// When each thread was refused, by its id.
#[derive(Default)]
pub(super) struct RefusedThreads(Mutex<HashMap<u32, Instant>>);

impl RefusedThreads {
    /// Notes that `thread` is being refused, and so will repeat its call.
    pub(super) fn expect(&self, thread: u32) {
        let mut refused = self.0.lock();
        refused.retain(|_, at| at.elapsed() < WALK_TIME_MAX);
        // The kernel reports 0 for every thread of another pid namespace, so those cannot be told
        // apart.
        refused.extend((thread != 0).then(|| (thread, Instant::now())));
    }

    pub(super) fn is_expected(&self, thread: u32) -> bool {
        self.0.lock().get(&thread).is_some_and(|at| at.elapsed() < WALK_TIME_MAX)
    }

    /// Whether this is the repeated call. The thread's next one is checked again.
    pub(super) fn take(&self, thread: u32) -> bool {
        self.0.lock().remove(&thread).is_some_and(|at| at.elapsed() < WALK_TIME_MAX)
    }
}
