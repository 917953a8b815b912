//! The protocols of Hadoop's clients: IPC, the data protocol and WebHDFS.
//!
//! They share each node's one port with our own protocols. Nothing here stores anything or decides
//! who may do what: each request becomes native operations, made as its user.

mod blocks;
mod clients;
mod data;
mod exception;
mod fs;
mod ipc;
mod login;
mod port;
mod tickets;
mod web;

#[allow(unreachable_pub, unused_qualifications, reason = "generated")]
mod schema {
    include!(concat!(env!("OUT_DIR"), "/keelfs.hadoop.rs"));
}

use std::net::TcpStream;
use std::sync::Arc;

use keelfs_datanode::{Guest, Input};
use keelfs_proto::token::Secret;
use tokio::runtime::Handle;

/// What the protocols need to know on either kind of node.
pub struct Config {
    /// The way to the NameNodes. Its token is not used.
    pub cluster: keelfs_client::Config,
    pub secret: Secret,
    /// Believe the name that a client gives. Without it, every client is refused.
    pub simple_login: bool,
}

/// What a node's connections share.
struct Shared {
    simple_login: bool,
    secret: Secret,
    signer: tickets::Signer,
    clients: clients::Clients,
    room: port::Room,
    runtime: Handle,
}

/// The protocols on one node.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

impl Server {
    /// Its work runs on the calling Tokio runtime.
    pub fn new(Config { cluster, secret, simple_login }: Config) -> Server {
        Server(Arc::new(Shared {
            simple_login,
            signer: tickets::Signer::new(&secret),
            clients: clients::Clients::new(cluster, secret.clone()),
            secret,
            room: port::Room::default(),
            runtime: Handle::current(),
        }))
    }

    /// For a NameNode's port.
    pub fn into_divert(self) -> keelfs_namenode::Divert {
        Box::new(move |door, socket| {
            let service = ipc::NameNode { shared: self.0.clone(), door: door.clone() };
            port::spawn(&self.0, socket, service, web::Role::NameNode);
        })
    }
}

impl Guest for Server {
    fn answer(&self, door: &keelfs_datanode::Door, code: u8, input: &mut Input<'_>) -> bool {
        data::answer(&self.0, door, code, input)
    }

    fn divert(&self, door: keelfs_datanode::Door, socket: TcpStream) {
        let _runtime = self.0.runtime.enter();
        match socket.set_nonblocking(true).and_then(|()| socket.try_into()) {
            Ok(socket) => {
                let service = ipc::DataNode { shared: self.0.clone(), door };
                port::spawn(&self.0, socket, service, web::Role::DataNode);
            }
            Err(error) => tracing::warn!(%error, "cannot take a connection"),
        }
    }
}
