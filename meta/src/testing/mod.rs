//! Support for the tests of this crate and of the NameNode: a state to drive, and a model of it.

pub(crate) mod model;
mod pictures;
mod random;
pub(crate) mod run;
mod snapshots;
mod streams;
mod world;

pub use world::{World, at};
