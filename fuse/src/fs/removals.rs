//! The removals of names that are on their way. Until one is answered, a file that it has taken looks
//! as if another client had deleted it.

use std::collections::BTreeSet;

use tokio::sync::watch;

/// The number of the next, and of those that have not ended.
#[derive(Default)]
pub(super) struct Removals(watch::Sender<(u64, BTreeSet<u64>)>);

pub(super) struct Removal<'a>(&'a Removals, u64);

impl Removals {
    pub(super) fn begin(&self) -> Removal<'_> {
        let mut number = 0;
        self.0.send_modify(|(next, running)| {
            number = std::mem::replace(next, *next + 1);
            running.insert(number);
        });
        Removal(self, number)
    }

    /// Waits for those that have begun, and holds up no other.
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
