//! Cancelling long synchronous work whose caller has stopped waiting.
//!
//! A client asks for the size of a tree of ten million files, and then presses Ctrl-C. The walk
//! runs on a thread that nothing can interrupt, so it calls [`check_cancelled`] at each step. The
//! flag is kept for each thread, because the same code also runs while an edit is applied, where it
//! must never be cancelled.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use crate::{Result, fail};

thread_local! {
    /// While the thread runs cancellable work: a reference that dies with that work's [`Waiter`].
    static WAITER: RefCell<Option<Weak<()>>> = const { RefCell::new(None) };
}

/// Held by whoever waits for the work. Dropping it cancels the work.
#[derive(Default)]
pub struct Waiter(Arc<()>);

impl Waiter {
    /// Wraps `work`, so that [`check_cancelled`] fails inside it once this waiter is dropped.
    pub fn cancellable<T, F: FnOnce() -> T>(&self, work: F) -> impl FnOnce() -> T + use<T, F> {
        let waiter = Arc::downgrade(&self.0);
        move || {
            WAITER.set(Some(waiter));
            let result = work();
            WAITER.set(None);
            result
        }
    }
}

/// Fails if this thread runs cancellable work whose caller has left, and otherwise succeeds. It is
/// cheap enough for each step of a loop.
pub fn check_cancelled() -> Result<()> {
    if WAITER.with_borrow(|waiter| waiter.as_ref().is_some_and(|waiter| waiter.strong_count() == 0))
    {
        fail!(Unavailable, "the caller has stopped waiting");
    }
    Ok(())
}
