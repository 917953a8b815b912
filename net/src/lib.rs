//! How KeelFS processes reach each other and prove who they are.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`transport`] | Dialling and listening, with or without TLS |
//! | [`grpc`], [`services`] | gRPC over that transport, for calls to NameNodes |
//! | [`data`] | The data protocol: write pipelines, reads and short-circuit reads |
//! | [`token`] | Tokens, grants, and the keys that sign them |
//! | [`audit`] | Audit records |
//! | [`member_list`] | NameNodes that joined after a configuration file was written |
//! | [`rate_limiter`], [`retry`] | The one rate limiter, and the one retry loop |
//! | [`threads`] | Running blocking work from a task |
//!
//! This crate is internal to KeelFS, and its interface changes without notice. Programs use
//! `keelfs-client` and `keelfs-compute`.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

pub mod audit;
pub mod data;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod grpc;
pub mod member_list;
pub mod rate_limiter;
pub mod retry;
pub mod threads;
pub mod token;
pub mod transport;

/// The gRPC clients and servers of the schema in `keelfs-proto`.
#[allow(unreachable_pub, unused_qualifications, reason = "generated")]
pub mod services {
    tonic::include_proto!("keelfs.v1");
}
