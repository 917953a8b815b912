//! Work that must stay off the runtime's threads.

use keelfs_proto::cancel;

/// Runs `work` on a thread that may block. If it panics, so does the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    keelfs_os::thread::spawn_blocking(work).await.expect("blocking work does not panic")
}

/// Like [`blocking`], for long work that changes nothing and is of use only to its caller. Once
/// this future is dropped, [`cancel::check_cancelled`] fails on the thread of `work`, which should
/// then return.
pub async fn cancellable<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let waiter = cancel::Waiter::default();
    blocking(waiter.cancellable(work)).await
}

#[cfg(test)]
mod tests {
    use keelfs_proto::cancel::check_cancelled;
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
