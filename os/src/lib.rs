//! The seams between KeelFS and the operating system, apart from disks, which `keelfs-disk` covers.
//!
//! The nodes and the client take the time, random numbers, threads, locks and sockets from here, so
//! that the simulation in `tests/sim` can run a whole cluster on one thread and from one seed.
//! Clippy refuses the standard library's equivalents in those crates.
//!
//! Without the `simulation` feature, each item is a re-export or a direct call. With the feature,
//! each item first asks whether a simulator is installed. Cargo turns a feature on for a whole
//! build, so the executable that the other tests run has it too, and never installs a simulator.
//!
//! This crate is internal to KeelFS, and its interface changes without notice. Programs use
//! `keelfs-client` and `keelfs-compute`.

pub mod clock;
pub mod random;
#[cfg(feature = "simulation")]
pub mod simulation;
pub mod tcp;
pub mod thread;

#[cfg(feature = "simulation")]
pub mod channel;
/// Channels between threads.
#[cfg(not(feature = "simulation"))]
pub mod channel {
    pub use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
}

#[cfg(feature = "simulation")]
pub mod sync;
/// Locks that a thread may hold while it waits for a disk or a socket.
#[cfg(not(feature = "simulation"))]
pub mod sync {
    pub use parking_lot::{Condvar, Mutex, MutexGuard};
}

/// Whether a simulator stands in for the operating system. Code that needs a real file descriptor,
/// as `sendfile` does, asks this and takes its plain path.
#[inline]
pub fn is_simulated() -> bool {
    #[cfg(feature = "simulation")]
    if simulation::simulator().is_some() {
        return true;
    }
    false
}
