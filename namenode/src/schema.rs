//! The messages and the service of `schema/raft.proto`.

#![allow(unreachable_pub, unused_qualifications, clippy::large_enum_variant, reason = "generated")]

tonic::include_proto!("keelfs.namenode.v1");

/// That schema and the state's, as a `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));
