//! Support for the tests of this crate and of the NameNode: a state to drive, and a model of it.

pub(crate) mod model;
pub(crate) mod random;
mod streams;
mod world;

pub use world::{World, at};
