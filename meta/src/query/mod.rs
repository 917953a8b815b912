//! Reading the state: resolving paths, and answering the questions that clients ask.

mod coverage;
mod diff;
pub(crate) mod directory_leases;
mod history;
mod open_files;
mod references;
pub(crate) mod resolve;
mod snapshots;
mod stat;
mod streams;
mod tree_paths;
pub(crate) mod usage;
mod views;
mod walk;

pub use references::ExtentOwner;
pub use stat::ExtentPage;
pub use walk::WalkEntry;
