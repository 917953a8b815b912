//! The client library against real nodes.

mod bad_input;
mod namespace;
mod placement;
mod reading;
mod short_circuit;
mod writing;
