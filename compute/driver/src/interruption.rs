//! Handling SIGINT and SIGTERM in a process that has run a local job or a copy. The signals still
//! end the process, but only after that work has removed its files and given up its claims on
//! outputs.

use std::io;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Each local job holds this lock for reading. The signal's thread takes it for writing before it
/// exits, and so waits for them all.
static RUNNING: RwLock<()> = RwLock::new(());
static STOP: Mutex<Option<CancellationToken>> = Mutex::new(None);

/// Returns the token that a signal cancels, and a guard that the job must hold until it has cleaned
/// up.
pub fn enter() -> io::Result<(CancellationToken, RwLockReadGuard<'static, ()>)> {
    let mut stop = STOP.lock();
    let stop = match &*stop {
        Some(stop) => stop,
        None => stop.insert(listen()?),
    };
    Ok((stop.clone(), RUNNING.read_recursive()))
}

fn listen() -> io::Result<CancellationToken> {
    let (runtime, stop) = (
        tokio::runtime::Builder::new_current_thread().enable_io().build()?,
        CancellationToken::new(),
    );
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    let [interrupt, terminate] = runtime.block_on(async { kinds.map(signal) });
    let (mut interrupt, mut terminate, own) = (interrupt?, terminate?, stop.clone());
    std::thread::spawn(move || {
        let first = async {
            tokio::select! { _ = interrupt.recv() => kinds[0], _ = terminate.recv() => kinds[1] }
        };
        let kind = runtime.block_on(first);
        own.cancel();
        let _no_more = RUNNING.write();
        std::process::exit(128 + kind.as_raw_value());
    });
    Ok(stop)
}
