//! The deletions and renames that this mount has in flight.
//!
//! Between the moment when the cluster applies one and the arrival of its reply, the file looks as
//! if another client had deleted it. A call that finds a file gone therefore waits for these
//! replies before it fails with `ESTALE`.

use std::collections::BTreeSet;

use tokio::sync::watch;

/// The sequence number of the next removal, and the numbers of those in flight.
#[derive(Default)]
pub(super) struct PendingRemovals(watch::Sender<(u64, BTreeSet<u64>)>);

/// A removal, which is in flight until this is dropped.
pub(super) struct Removal<'a>(&'a PendingRemovals, u64);

impl PendingRemovals {
    pub(super) fn begin(&self) -> Removal<'_> {
        let mut number = 0;
        self.0.send_modify(|(next, running)| {
            number = std::mem::replace(next, *next + 1);
            running.insert(number);
        });
        Removal(self, number)
    }

    /// Waits for the removals that have begun so far. Later ones are neither awaited nor delayed.
    pub(super) async fn settled(&self) {
        let mut state = self.0.subscribe();
        let next = state.borrow().0;
        let ended =
            state.wait_for(|(_, running)| running.first().is_none_or(|first| *first >= next));
        drop(ended.await.expect("the sender is borrowed"));
    }
}

impl Drop for Removal<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|(_, running)| _ = running.remove(&self.1));
    }
}
