//! Work that must stay off the runtime's threads.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use crate::{Result, fail};

thread_local! {
    /// While the thread runs [`cancellable`] work: a reference that dies when the caller leaves.
    static CALLER: RefCell<Option<Weak<()>>> = const { RefCell::new(None) };
}

/// Runs `work` on a thread that may block. If it panics, so does the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("blocking work does not panic")
}

/// Like [`blocking`], for long work that changes nothing and is of use only to its caller. Once this
/// future is dropped, [`check_cancelled`] fails on the thread of `work`, which should then return.
pub async fn cancellable<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let waiting = Arc::new(());
    let caller = Arc::downgrade(&waiting);
    blocking(move || {
        CALLER.set(Some(caller));
        let result = work();
        CALLER.set(None);
        result
    })
    .await
}

/// Fails if this thread runs [`cancellable`] work whose caller has left. On any other thread, such as
/// the one that applies edits, it always succeeds. It is cheap enough for each step of a loop.
pub fn check_cancelled() -> Result<()> {
    if CALLER.with_borrow(|caller| caller.as_ref().is_some_and(|caller| caller.strong_count() == 0))
    {
        fail!(Unavailable, "the caller has stopped waiting");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn work_is_cancelled_when_its_caller_leaves_and_later_work_is_not() {
        let ((start, started), (end, ended)) = (oneshot::channel(), oneshot::channel());
        let caller = tokio::spawn(cancellable(move || {
            start.send(check_cancelled().is_ok()).unwrap();
            while check_cancelled().is_ok() {
                std::thread::yield_now();
            }
            end.send(()).unwrap();
        }));
        assert!(started.await.unwrap());
        caller.abort();
        ended.await.unwrap();
        assert!(blocking(check_cancelled).await.is_ok());
    }
}
