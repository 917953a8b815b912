//! The NameNode's one port: its gRPC services, and the token check that comes before them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use futures::{Stream, stream};
use keelfs_net::grpc;
use keelfs_net::services::cluster_server::ClusterServer;
use keelfs_net::services::namespace_server::NamespaceServer;
use keelfs_net::token::Secret;
use keelfs_net::transport::{self, Incoming, Peer, Port, Protocol};
use keelfs_proto::limits::MESSAGE_BYTES_MAX;
use keelfs_proto::{Error, ErrorKind, Result};
use tokio::sync::mpsc;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::Server;

use super::calls::ClientService;
use super::handle::NameNodeHandle;
use super::heartbeats::DataNodeService;
use crate::node::NameNode;
use crate::raft::PeerService;
use crate::schema::raft_server::RaftServer;

/// A client that answers no ping for this long is gone, and what is queued for it is dropped.
const PING_INTERVAL: Duration = Duration::from_secs(60);
const STREAMS_PER_CONNECTION_MAX: u32 = 16;

/// Takes a connection that does not speak gRPC, without blocking.
pub type ConnectionHandler = Box<dyn Fn(&NameNodeHandle, Incoming) + Send + Sync>;

pub(crate) async fn serve(
    node: Arc<NameNode>,
    port: Port,
    hosted: Routes,
    divert: ConnectionHandler,
) -> Result<()> {
    let handle = NameNodeHandle::new(&node);
    let (accept, connections) = incoming(port, move |incoming| divert(&handle, incoming));
    let datanodes = ClusterServer::new(DataNodeService(node.clone()));
    let routes = hosted
        .add_service(NamespaceServer::new(ClientService(node.clone())))
        .add_service(datanodes.max_decoding_message_size(MESSAGE_BYTES_MAX))
        .add_service(
            RaftServer::new(PeerService(node.group.clone()))
                .max_decoding_message_size(MESSAGE_BYTES_MAX),
        );
    let serve = Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_INTERVAL))
        .max_concurrent_streams(STREAMS_PER_CONNECTION_MAX)
        .add_routes(guard(routes, &node.config.secret))
        .serve_with_incoming(connections);
    tokio::select! {
        ended = accept => ended,
        ended = serve => ended.map_err(|error| Error::new(ErrorKind::Other, grpc::root_cause(&error))),
    }
}

/// Returns the future that accepts connections, and the stream of those connections that speak
/// gRPC. The other connections go to `divert`.
fn incoming(
    port: Port,
    divert: impl Fn(Incoming) + Send + Sync + 'static,
) -> (impl Future<Output = Result<()>>, impl Stream<Item = io::Result<transport::Stream>>) {
    // The queue needs no bound of its own, since the port limits its connections.
    let (accepted, mut queue) = mpsc::unbounded_channel();
    let accept = port.serve(move |incoming| match incoming.protocol {
        Protocol::Grpc => drop(accepted.send(Ok(incoming.stream))),
        _ => divert(incoming),
    });
    (accept, stream::poll_fn(move |context| queue.poll_recv(context)))
}

/// Wraps `routes` so that a call's token is checked before any of its messages is read.
fn guard(routes: Routes, secret: &Secret) -> Routes {
    routes.into_axum_router().layer(from_fn_with_state(secret.clone(), authenticate)).into()
}

async fn authenticate(State(secret): State<Secret>, mut request: Request, next: Next) -> Response {
    let peer = request.extensions().get::<Option<Peer>>().copied().flatten();
    let peer = peer.expect("the connection was accepted");
    match grpc::authenticate(&secret, peer, request.uri().path(), request.headers()) {
        Ok(claims) => {
            request.extensions_mut().insert(claims);
            next.run(request).await
        }
        Err(error) => Status::unauthenticated(error.to_string()).into_http(),
    }
}
