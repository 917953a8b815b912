//! The vocabulary that every part of KeelFS shares: schemas, ids, errors, limits and feature
//! levels, and the pure rules that both ends of a call must agree on, such as checksums and ACLs.
//!
//! Nothing here opens a socket or needs an async runtime, so the replicated state machine can
//! depend on it. Connections, tokens and the gRPC services are in `keelfs-net`.
//!
//! This crate is internal to KeelFS, and its interface changes without notice. Programs use
//! `keelfs-client` and `keelfs-compute`.

pub mod acl;
pub mod calls;
pub mod cancel;
pub mod checksum;
mod data_messages;
mod error;
mod ids;
pub mod knobs;
pub mod level;
pub mod limits;
pub mod paths;
pub mod principals;
pub mod settings;
pub mod text;
pub mod topology;
pub mod xattr;

pub use error::{Error, ErrorKind, Operand, Result};
pub use ids::{BlockId, Generation, InodeId, NodeId, SessionId};

/// The messages of `schema/`.
#[allow(unreachable_pub, unused_qualifications, clippy::large_enum_variant, reason = "generated")]
pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/keelfs.v1.rs"));

    /// The schema itself, as a `FileDescriptorSet`.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));
}
