//! Reading the state: resolving paths, and answering the questions that clients ask.

mod open_files;
pub(crate) mod resolve;
mod stat;
mod streams;
pub(crate) mod usage;
mod walk;

pub use stat::ExtentPage;
pub use walk::WalkEntry;
