//! What reaches the gRPC services: the connections that speak it, and the requests that have a token.

use std::io;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use futures::{Stream, stream};
use keelfs_net::grpc;
use keelfs_net::token::Secret;
use keelfs_net::transport::{self, Incoming, Peer, Port, Protocol};
use keelfs_proto::Result;
use tokio::sync::mpsc;
use tonic::Status;
use tonic::service::Routes;

/// The work of accepting, and the connections that speak gRPC. The rest go to `divert`.
pub(super) fn incoming(
    port: Port,
    divert: impl Fn(Incoming) + Send + Sync + 'static,
) -> (impl Future<Output = Result<()>>, impl Stream<Item = io::Result<transport::Stream>>) {
    // The port's limit on connections bounds it.
    let (accepted, mut queue) = mpsc::unbounded_channel();
    let accept = port.serve(move |incoming| match incoming.protocol {
        Protocol::Grpc => drop(accepted.send(Ok(incoming.stream))),
        _ => divert(incoming),
    });
    (accept, stream::poll_fn(move |context| queue.poll_recv(context)))
}

/// No message is read before its token has been checked.
pub(super) fn guard(routes: Routes, secret: &Secret) -> Routes {
    routes.into_axum_router().layer(from_fn_with_state(secret.clone(), admit)).into()
}

async fn admit(State(secret): State<Secret>, mut request: Request, next: Next) -> Response {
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
