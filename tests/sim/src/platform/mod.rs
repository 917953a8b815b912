//! What stands in for hardware and Linux. Nothing here knows of KeelFS, beyond its seams.
//!
//! `turmoil` supplies the machines, the network between them and the time. Each of its hosts runs
//! only a machine's [kernel](network), which stays up. The machine's [process] has a Tokio runtime
//! of its own, which runs for one tick after each of `turmoil`'s steps. That separation lets a
//! process be frozen or run on a fast clock, which `turmoil` cannot do to a host, and it lets the
//! kernel go on accepting connections for a frozen process, as Linux does.

mod ambient;
pub(crate) mod disk;
pub(crate) mod network;
pub(crate) mod process;
mod socket;
mod storage;
mod threads;
