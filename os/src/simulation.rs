//! What a simulator must provide to take the operating system's place.
//!
//! A simulator runs all of a cluster on one real thread. Each of the product's threads is then a
//! future, and every way of blocking comes down to [`wait`].

use std::cell::Cell;
use std::fmt::Debug;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::{Instant, SystemTime};

use rand::RngCore;
use tokio::io::ReadBuf;
use tokio::sync::Notify;

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

static SIMULATOR: OnceLock<&'static dyn Simulator> = OnceLock::new();

thread_local! {
    /// How many locks the running thread or task holds.
    pub(crate) static LOCKS_HELD: Cell<usize> = const { Cell::new(0) };
}

/// Each method acts for the simulated process that is running.
pub trait Simulator: Sync {
    fn time_of_day(&self) -> SystemTime;

    fn generator(&self) -> Box<dyn RngCore>;

    /// A thread that runs `work` while the result is polled.
    fn thread<'a>(&self, work: Box<dyn FnOnce() + 'a>) -> BoxFuture<'a, ()>;

    /// Suspends the calling thread until `future` ends. It panics if a task calls it and `future`
    /// is not ready, since that task would hold up a thread of the runtime.
    fn block_on(&self, future: Pin<&mut dyn Future<Output = ()>>);

    /// Marks a point at which the calling thread may lose the processor.
    fn preempt(&self);

    /// The addresses of a `host:port`.
    fn resolve(&self, address: &str) -> io::Result<Vec<SocketAddr>>;

    fn connect(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Arc<dyn Connection>>>;
}

/// One end of a simulated TCP connection. Dropping it closes the connection.
pub trait Connection: Send + Sync + Debug {
    /// With `peek`, the bytes stay to be read again.
    fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
        peek: bool,
    ) -> Poll<io::Result<()>>;

    fn poll_write(
        &self,
        context: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>>;

    fn shutdown(&self, how: Shutdown);

    /// Whether the peer has closed or reset the connection.
    fn has_hung_up(&self) -> bool;

    /// The addresses of this end and of the peer.
    fn addresses(&self) -> (SocketAddr, SocketAddr);
}

/// Makes `simulator` the operating system of this process, for good.
pub fn install(simulator: &'static dyn Simulator) {
    assert!(SIMULATOR.set(simulator).is_ok(), "a process runs one simulation");
}

#[inline]
pub fn simulator() -> Option<&'static dyn Simulator> {
    SIMULATOR.get().copied()
}

/// Suspends the calling simulated thread until `future` ends.
pub fn wait<F: Future>(future: F) -> F::Output {
    let (mut output, held) = (None, LOCKS_HELD.replace(0));
    let simulator = simulator().expect("a simulator is installed");
    simulator.block_on(pin!(async { output = Some(future.await) }));
    LOCKS_HELD.set(held);
    output.expect("the future has ended")
}

/// Runs `work` on a simulated thread.
pub(crate) async fn on_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let (mut result, simulator) = (None, simulator().expect("a simulator is installed"));
    simulator.thread(Box::new(|| result = Some(work()))).await;
    result.expect("the thread has ended")
}

/// Suspends the calling thread until `event` is notified, and returns false if `deadline` comes
/// first.
pub(crate) fn wait_for(event: &Notify, deadline: Option<Instant>) -> bool {
    match deadline {
        Some(deadline) => wait(tokio::time::timeout_at(deadline.into(), event.notified())).is_ok(),
        None => {
            wait(event.notified());
            true
        }
    }
}
