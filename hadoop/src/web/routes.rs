//! The entry point of every HTTP request: logging its user in, and passing it to its handler.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Router};
use keelfs_net::audit;
use keelfs_net::transport::Peer;
use keelfs_proto::wire::Claims;

use super::request::{ANONYMOUS_USER, WebRequest};
use super::response::aborted_response;
use super::{fsck, names, transfer};
use crate::context::NodeContext;
use crate::exception::{Result, throw};
use crate::fs::FileSystem;

/// The kind of node that is serving.
#[derive(Clone, Copy)]
pub(crate) enum NodeRole {
    NameNode,
    DataNode,
}

pub(crate) fn routes(context: Arc<NodeContext>, role: NodeRole) -> Router {
    Router::new().fallback(respond).with_state((context, role))
}

async fn respond(
    State((context, role)): State<(Arc<NodeContext>, NodeRole)>,
    Extension(peer): Extension<Peer>,
    request: axum::extract::Request,
) -> Result<Response> {
    let (head, body) = request.into_parts();
    if matches!(role, NodeRole::NameNode) && head.uri.path() == "/fsck" {
        let request = WebRequest::of_query(head.method, &head.uri, peer.is_encrypted);
        return Ok(fsck::answer(context, request, peer));
    }
    let request = WebRequest::parse(head.method, &head.uri, peer.is_encrypted)?;
    let sends_bytes = matches!(role, NodeRole::DataNode) && request.op == "OPEN";
    let answer = async {
        let user = log_in(&context, role, &request, peer).await.inspect_err(|refusal| {
            audit::refuse_unauthenticated(
                peer.address,
                &format!("webhdfs {}", request.op),
                &refusal.message,
            );
        })?;
        match role {
            NodeRole::DataNode => transfer::answer(context, user, request, body).await,
            NodeRole::NameNode => {
                names::answer(FileSystem::remote(context, user).await?, request).await
            }
        }
    };
    match answer.await {
        Err(exception) if sends_bytes => Ok(aborted_response(exception)),
        answer => answer,
    }
}

/// A DataNode believes only the token of a redirect. A NameNode takes the parameter `delegation`,
/// or else makes a simple login.
async fn log_in(
    context: &NodeContext,
    role: NodeRole,
    request: &WebRequest,
    peer: Peer,
) -> Result<Claims> {
    let (name, other) = (request.text("user.name"), request.text("doas"));
    match (role, request.text("delegation")) {
        (NodeRole::DataNode, _) => transfer::bearer(context, request),
        (NodeRole::NameNode, None) => {
            context.log_in_by_name(other.or(name).unwrap_or(ANONYMOUS_USER).into(), peer).await
        }
        (NodeRole::NameNode, Some(token)) => {
            let claims = context.log_in_by_delegation(token, peer.address)?;
            if other.is_some_and(|other| other != claims.user) {
                throw!(Security, "a token acts only as its own user; leave out doas");
            }
            Ok(claims)
        }
    }
}
