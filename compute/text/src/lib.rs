//! Rendering a file as text, for `keelfs fs text`.
//!
//! No job reads Avro, so its decoder is here, where users' programs do not compile it.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

mod avro;
mod render;

pub use render::render_text;
