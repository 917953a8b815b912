//! Hadoop's protocols, translated into KeelFS's own operations, so that unmodified Hadoop clients
//! take a KeelFS cluster for HDFS.
//!
//! This crate is internal to KeelFS, and its interface changes without notice. Programs use
//! `keelfs-client` and `keelfs-compute`.
//!
//! # What a Hadoop client expects
//!
//! A client speaks three protocols, all of which share each node's one port with KeelFS's own.
//!
//! | Protocol | Sent to | Module | Becomes |
//! | --- | --- | --- | --- |
//! | IPC: `ClientProtocol` | The leader | `ipc`, `fs` | Calls through its in-process handle |
//! | IPC: `ClientDatanodeProtocol` | A DataNode | `ipc` | The length of an open replica |
//! | Data transfer | A DataNode | `data` | A read, or a native write pipeline |
//! | WebHDFS | Any NameNode, then a DataNode | `web`, `fs` | Calls of a native client |
//!
//! Clients depend on more than the messages. They act on the exact class of a Java exception and
//! sometimes on its words, on which failures are answered with `false` or with nothing, and on
//! which of two faults is reported first. `fs` reproduces these once, for both IPC and WebHDFS.
//! Clients also assume things about HDFS that are not true of KeelFS:
//!
//! | The client assumes | In KeelFS | Design in |
//! | --- | --- | --- |
//! | A file is a row of whole blocks | A file is a list of extents, with holes | `virtual_block` |
//! | A DataNode finds a block by its id | Only the token identifies the bytes | `block_token` |
//! | A lease belongs to a client's name | A lease belongs to a session | `fs::writer` |
//! | Generation stamps expose stale replicas | A replica can only be short | `fs::writer` |
//! | Retries are known by client and call id | The retry cache has its own keys | `ipc::namenode` |
//! | It logs in with a delegation token | A user has a KeelFS token | `login` |
//!
//! # A read, as an example
//!
//! ```text
//! client -> NameNode   getBlockLocations(/a)   `fs` locates the extents, cuts the file into
//!                                              virtual blocks, and signs a token for each
//! client -> DataNode   READ_BLOCK(token)       `data` verifies the token, and sends packets from
//!                                              a local replica or from the other DataNodes
//! ```
//!
//! # Invariants
//!
//! - This crate stores nothing. Whatever must outlive a request is in the NameNodes' replicated
//!   state or in a signed token, so any node can restart between two calls.
//! - This crate has no permission rules of its own. A request becomes native operations, made as
//!   its user. A node acts in its own name only to serve what a block token allows, to probe
//!   DataNodes, and to report the totals and the health that HDFS shows to every user.
//! - A node connects only to addresses that a NameNode has vouched for, never to one that a client
//!   merely names.
//!
//! # Why not a gateway
//!
//! A separate gateway process would add a hop to every call and every byte, and would hide from
//! schedulers where the data is. Inside the nodes, a call costs no second round trip, and a local
//! replica goes out by `sendfile`.

mod block_token;
mod client_cache;
mod config;
mod context;
mod data;
mod exception;
mod fs;
mod ipc;
mod limits;
mod login;
mod schema;
mod virtual_block;
mod web;

use std::sync::Arc;

pub use config::{Config, Logins};
use context::NodeContext;
use keelfs_datanode::Input;
use keelfs_net::transport::Incoming;
pub use login::{delegation, token_file};
pub use web::refusal;

/// Serves Hadoop's protocols on one NameNode or DataNode. Clones share their state.
#[derive(Clone)]
pub struct Server(Arc<NodeContext>);

impl Server {
    /// Must be called within a Tokio runtime, on which the server's tasks then run.
    pub fn new(config: Config) -> Server {
        Server(Arc::new(NodeContext::new(config)))
    }

    /// Serves an IPC connection that has arrived at a NameNode, on a task of its own.
    pub fn spawn_namenode_ipc(&self, handle: keelfs_namenode::NameNodeHandle, incoming: Incoming) {
        ipc::spawn(&self.0, incoming, ipc::NameNodeService { context: self.0.clone(), handle });
    }

    /// Serves an IPC connection that has arrived at a DataNode, on a task of its own.
    pub fn spawn_datanode_ipc(&self, handle: keelfs_datanode::DataNodeHandle, incoming: Incoming) {
        ipc::spawn(&self.0, incoming, ipc::DataNodeService { context: self.0.clone(), handle });
    }

    /// Reads and answers the data transfer operation whose opcode is `code`, blocking the calling
    /// thread. Returns whether the connection can carry another operation.
    pub fn answer(
        &self,
        handle: &keelfs_datanode::DataNodeHandle,
        code: u8,
        input: &mut Input<'_>,
    ) -> bool {
        data::answer(&self.0, handle, code, input)
    }

    /// A NameNode's WebHDFS and `/fsck`, as a fallback for every path. The caller must add each
    /// request's [`Peer`](keelfs_net::transport::Peer) as an extension, and must already have
    /// refused requests from foreign web pages.
    pub fn namenode_web(&self) -> axum::Router {
        web::routes(self.0.clone(), web::NodeRole::NameNode)
    }

    /// A DataNode's WebHDFS, on the same terms as [`Server::namenode_web`].
    pub fn datanode_web(&self) -> axum::Router {
        web::routes(self.0.clone(), web::NodeRole::DataNode)
    }
}
