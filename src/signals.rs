//! The signals that ask a process to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Starts catching SIGTERM and SIGINT. The future yields the number of the first to arrive.
pub(crate) fn stop_requested() -> io::Result<impl Future<Output = u8> + Send + use<>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        let kind = tokio::select! {
            _ = terminate.recv() => SignalKind::terminate(),
            _ = interrupt.recv() => SignalKind::interrupt(),
        };
        kind.as_raw_value() as u8
    })
}

/// Starts catching SIGHUP, which a process gets when its terminal closes.
pub(crate) fn hang_up() -> io::Result<impl Future<Output = ()> + Send + use<>> {
    let mut hang_up = signal(SignalKind::hangup())?;
    Ok(async move { _ = hang_up.recv().await })
}
