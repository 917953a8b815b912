//! Starting threads, and waiting on them. In a simulation each thread is a coroutine, which gives
//! way to the others whenever it waits.

use std::io;
use std::thread::Builder;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

#[cfg(feature = "simulation")]
use crate::simulation::{self, simulator};

/// A thread that is yet to be started.
pub struct Thread(Builder);

impl Thread {
    pub fn named(name: &str) -> Thread {
        Thread(Builder::new().name(name.into()))
    }

    #[must_use]
    pub fn with_stack(self, bytes: usize) -> Thread {
        Thread(self.0.stack_size(bytes))
    }

    /// Runs `work` on the new thread, which nobody joins.
    pub fn spawn(self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        #[cfg(feature = "simulation")]
        if let Some(simulator) = simulator() {
            tokio::spawn(simulator.thread(Box::new(work)));
            return Ok(());
        }
        self.0.spawn(work).map(drop)
    }

    /// Runs `other` on the new thread while the calling thread runs `own`. Returns the result of
    /// `own` once both have ended.
    pub fn run_beside<T>(
        self,
        other: impl FnOnce() + Send,
        own: impl FnOnce() -> T,
    ) -> io::Result<T> {
        #[cfg(feature = "simulation")]
        if let Some(simulator) = simulator() {
            let mut result = None;
            let other = simulator.thread(Box::new(other));
            let own = simulator.thread(Box::new(|| result = Some(own())));
            simulation::wait(async { tokio::join!(other, own) });
            return Ok(result.expect("the thread has ended"));
        }
        std::thread::scope(|scope| self.0.spawn_scoped(scope, other).map(|_| own()))
    }
}

/// Runs `work` on the runtime's pool of threads that may block.
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    #[cfg(feature = "simulation")]
    if simulator().is_some() {
        return tokio::spawn(simulation::on_thread(work));
    }
    tokio::task::spawn_blocking(work)
}

/// Runs blocking `work` on the calling thread, which must be one of a multi-threaded runtime.
pub async fn block_in_place<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    #[cfg(feature = "simulation")]
    if simulator().is_some() {
        return simulation::on_thread(work).await;
    }
    tokio::task::block_in_place(work)
}

/// Blocks a thread until `future`, whose sockets and timers are those of `runtime`, has ended.
pub fn block_on<F: Future>(runtime: &Handle, future: F) -> F::Output {
    #[cfg(feature = "simulation")]
    if simulator().is_some() {
        return simulation::wait(future);
    }
    runtime.block_on(future)
}

/// Blocks the thread for `duration`.
pub fn sleep(duration: Duration) {
    #[cfg(feature = "simulation")]
    if simulator().is_some() {
        return simulation::wait(tokio::time::sleep(duration));
    }
    std::thread::sleep(duration);
}
