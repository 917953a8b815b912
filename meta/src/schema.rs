//! The messages of `schema/state.proto`: the edits of the log, and the rows of the tables.

#![allow(unused_qualifications, clippy::large_enum_variant, reason = "generated")]

include!(concat!(env!("OUT_DIR"), "/keelfs.meta.v1.rs"));
