//! The client library against real nodes.

mod bad_input;
mod loans;
mod namespace;
mod placement;
mod reading;
mod writing;
