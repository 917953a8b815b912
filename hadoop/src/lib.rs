//! The protocols of Hadoop's clients: IPC, the data protocol and WebHDFS.
//!
//! They share each node's one port with our own protocols. Nothing here stores anything or decides
//! who may do what: each request becomes native operations, made as its user.
//!
//! This crate is internal to KeelFS, and its interface changes without notice. Programs use
//! `keelfs-client` and `keelfs-compute`.

mod blocks;
mod clients;
mod data;
mod exception;
mod fs;
mod ipc;
mod login;
mod room;
mod tickets;
mod web;

#[allow(unreachable_pub, unused_qualifications, reason = "generated")]
mod schema {
    include!(concat!(env!("OUT_DIR"), "/keelfs.hadoop.rs"));
}

use std::sync::Arc;

use keelfs_datanode::Input;
use keelfs_net::token::Secret;
use keelfs_net::transport::{Incoming, Transport};
pub use login::{Logins, delegation, token_file};
use tokio::runtime::Handle;
pub use web::refusal;

/// What the protocols need to know on either kind of node.
pub struct Config {
    /// The way to the NameNodes. Its token is not used.
    pub cluster: keelfs_client::Config,
    pub secret: Secret,
    pub logins: Logins,
}

/// What a node's connections share.
struct Shared {
    logins: Logins,
    secret: Secret,
    transport: Transport,
    signer: tickets::Signer,
    clients: clients::Clients,
    room: room::Room,
    runtime: Handle,
}

/// The protocols on one node.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

impl Server {
    /// Its work runs on the calling Tokio runtime.
    pub fn new(Config { cluster, secret, logins }: Config) -> Server {
        Server(Arc::new(Shared {
            logins,
            transport: keelfs_client_core::config::transport(&cluster).clone(),
            signer: tickets::Signer::new(&secret),
            clients: clients::Clients::new(cluster, secret.clone()),
            secret,
            room: room::Room::default(),
            runtime: Handle::current(),
        }))
    }

    /// Serves IPC on a NameNode's port.
    pub fn spawn_namenode_ipc(&self, handle: keelfs_namenode::NameNodeHandle, incoming: Incoming) {
        ipc::spawn(&self.0, incoming, ipc::NameNode { shared: self.0.clone(), handle });
    }

    /// Serves IPC on a DataNode's port.
    pub fn spawn_datanode_ipc(&self, handle: keelfs_datanode::DataNodeHandle, incoming: Incoming) {
        ipc::spawn(&self.0, incoming, ipc::DataNode { shared: self.0.clone(), handle });
    }

    /// Reads and answers one data operation, on its connection's thread. Returns whether another may
    /// follow.
    pub fn answer(
        &self,
        handle: &keelfs_datanode::DataNodeHandle,
        code: u8,
        input: &mut Input<'_>,
    ) -> bool {
        data::answer(&self.0, handle, code, input)
    }

    /// WebHDFS, for every path. Each request must have its [`Peer`](keelfs_net::transport::Peer) as an
    /// extension, and must not come from a foreign web page.
    pub fn namenode_web(&self) -> axum::Router {
        web::routes(self.0.clone(), web::Role::NameNode)
    }

    /// The same for a DataNode.
    pub fn datanode_web(&self) -> axum::Router {
        web::routes(self.0.clone(), web::Role::DataNode)
    }
}
