//! The messages of `schema/distcp.proto`.
#![allow(unreachable_pub, unused_qualifications, reason = "generated")]

tonic::include_proto!("keelfs.compute.distcp");
