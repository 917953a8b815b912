//! Hadoop IPC, the RPC protocol of `ClientProtocol` and its relatives.
//!
//! A connection starts with a preamble, an optional SASL exchange and a connection context
//! (`handshake`). It then carries calls, each in one frame (`frames`), which are answered in any
//! order (`connection`). A `Service` says who may call and what the methods do: `namenode` and
//! `datanode` are the two services.

mod connection;
mod datanode;
mod frames;
mod handshake;
mod methods;
mod namenode;
mod response;
mod service;
mod tools;

pub(crate) use connection::spawn;
pub(crate) use datanode::DataNodeService;
pub(crate) use namenode::NameNodeService;
