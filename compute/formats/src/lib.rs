//! How a job's files become records ([`input`]), and its records files ([`output`]).
//!
//! The feature `parquet` brings in the Parquet library and Arrow's arrays. Without it, reading or
//! writing Parquet fails with an error that names the feature. Arrow's small schema crate is used
//! either way, since its `DataType` describes the columns of every table.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

#![cfg_attr(not(feature = "parquet"), allow(dead_code, reason = "only Parquet uses some helpers"))]

pub mod input;
pub mod number_padding;
pub mod output;
