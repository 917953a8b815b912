//! The messages and the service of `schema/`.
#![allow(unused_qualifications, clippy::large_enum_variant, reason = "generated")]

tonic::include_proto!("keelfs.compute.v1");
