//! HTTP on a node's port: health, readiness and metrics, beside WebHDFS and the console.

mod cross_site;
mod metrics;
mod node_handle;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use keelfs_net::token::Secret;
use keelfs_net::transport::{ConnectionLimit, Incoming, Peer, Port, host_of};
use keelfs_net::{audit, grpc};
pub(crate) use node_handle::NodeHandle;
use tokio::sync::SetOnce;

use crate::config::ProcessConfig;

/// How long a peer may take to send the head of a request, or stay idle before one.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that is read from a connection at once, and so the limit on a request's head.
const BUFFER_BYTES_MAX: usize = 128 * 1024;
/// These paths are served without TLS and under any host name. They reveal nothing, and health
/// probes seldom have a certificate authority or a name for the node.
const PROBES: [&str; 2] = ["/health", "/ready"];
/// Sent with every response, to keep other sites from embedding or sniffing it.
const HEADERS: [(&str, &str); 4] = [
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
];

/// The HTTP server of one node. Clones share its state.
#[derive(Clone)]
pub(crate) struct HttpServer(Arc<HttpState>);

struct HttpState {
    secret: Secret,
    connection_limit: ConnectionLimit,
    /// The names under which the node answers without TLS.
    hosts: Vec<String>,
    routes: SetOnce<Router>,
}

impl HttpServer {
    pub(crate) fn new(process_config: &ProcessConfig, port: &Port) -> HttpServer {
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let own = ["localhost".into(), machine, host_of(&process_config.address).into()];
        let hosts =
            own.into_iter().chain(process_config.settings.http_hosts().iter().cloned()).collect();
        let (secret, connection_limit) =
            (process_config.secret.clone(), port.connection_limit.clone());
        HttpServer(Arc::new(HttpState { secret, connection_limit, hosts, routes: SetOnce::new() }))
    }

    /// Installs the routes, once the node is open. Connections that arrive earlier wait for this
    /// call. `others` gets every path except the probes and the metrics.
    pub(crate) fn open(&self, node: NodeHandle, others: Router) {
        let routes = Router::new()
            .route("/health", get(async || "ok\n"))
            .route("/ready", get(ready))
            .route("/metrics", get(scrape))
            .with_state((self.clone(), node))
            .fallback_service(others)
            .layer(from_fn_with_state(self.clone(), refuse_untrusted));
        assert!(self.0.routes.set(routes).is_ok(), "the HTTP server is opened only once");
    }

    /// Serves one connection in a task of its own.
    pub(crate) fn spawn(&self, Incoming { stream, peer, .. }: Incoming) {
        let web = self.clone();
        tokio::spawn(async move {
            let routes = Router::new().fallback_service(web.0.routes.wait().await.clone());
            let hang_up = stream.hang_up();
            let served = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIMEOUT)
                .max_buf_size(BUFFER_BYTES_MAX)
                .serve_connection(
                    TokioIo::new(stream),
                    TowerToHyperService::new(routes.layer(Extension(peer))),
                );
            let outcome = tokio::select! {
                outcome = served => outcome,
                () = hang_up => Ok(()),
            };
            if let Err(error) = outcome {
                tracing::debug!(peer = %peer.address, %error, "a connection ended");
            }
        });
    }
}

/// Middleware that refuses cross-site requests, and plaintext requests that should have used TLS or
/// that name an unknown host. Each refusal makes an audit record.
async fn refuse_untrusted(
    State(web): State<HttpServer>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let mut refusal = cross_site::check_origin(request.headers(), path).err().map(String::from);
    if !PROBES.contains(&path) && !peer.is_encrypted {
        let plain = peer.require_tls().map_err(|error| error.to_string());
        refusal = refusal
            .or(plain.and_then(|()| cross_site::check_host(request.headers(), &web.0.hosts)).err());
    }
    let mut response = match refusal {
        None => next.run(request).await,
        Some(refusal) => {
            audit::refuse_unauthenticated(
                peer.address,
                &format!("{} {path}", request.method()),
                &refusal,
            );
            match path.starts_with("/webhdfs/") {
                true => keelfs_hadoop::refusal(refusal),
                false => (StatusCode::FORBIDDEN, refusal + "\n").into_response(),
            }
        }
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn ready(State((_, node)): State<(HttpServer, NodeHandle)>) -> Response {
    match node.why_not_ready().await {
        None => "ready\n".into_response(),
        Some(cause) => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {cause}\n")).into_response()
        }
    }
}

async fn scrape(
    State((web, node)): State<(HttpServer, NodeHandle)>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
) -> Response {
    if let Err(error) = grpc::authenticate(&web.0.secret, peer, "GET /metrics", &headers) {
        return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], format!("{error}\n"))
            .into_response();
    }
    let view = async {
        match &node {
            NodeHandle::NameNode(handle, _) => Some(handle.cluster_view().await),
            NodeHandle::DataNode(_) => None,
        }
    };
    let (view, why_not_ready) = tokio::join!(view, node.why_not_ready());
    let (is_ready, connections) = (why_not_ready.is_none(), web.0.connection_limit.taken());
    let text =
        tokio::task::spawn_blocking(move || metrics::text(&node, view, is_ready, connections));
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text.await.expect("a panic stops the node"))
        .into_response()
}
