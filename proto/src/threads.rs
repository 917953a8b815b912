//! Work that must stay off the runtime's threads.

/// Runs `work` on a thread that may block. If it panics, so does the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("blocking work does not panic")
}
