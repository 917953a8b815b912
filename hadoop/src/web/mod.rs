//! WebHDFS. Any NameNode answers, and sends requests for a file's bytes on to a DataNode with a ticket.

mod files;
mod fsck;
mod json;
mod names;
mod request;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use futures::{StreamExt, stream};
use keelfs_net::audit;
use keelfs_net::transport::Peer;
use keelfs_proto::wire::Claims;
use request::Request;
use serde_json::{Value, json};

use crate::Shared;
use crate::exception::{Class, Exception, Result, throw};
use crate::fs::Fs;

/// HDFS's name for a caller who gives none.
const NOBODY: &str = "dr.who";

#[derive(Clone, Copy)]
pub(crate) enum Role {
    NameNode,
    DataNode,
}

pub(crate) fn routes(shared: Arc<Shared>, role: Role) -> Router {
    Router::new().fallback(respond).with_state((shared, role))
}

async fn respond(
    State((shared, role)): State<(Arc<Shared>, Role)>,
    Extension(peer): Extension<Peer>,
    request: axum::extract::Request,
) -> Result<Response> {
    let (head, body) = request.into_parts();
    if matches!(role, Role::NameNode) && head.uri.path() == "/fsck" {
        let request = Request::of_query(head.method, &head.uri, peer.is_encrypted);
        return Ok(fsck::answer(shared, request, peer));
    }
    let request = Request::parse(head.method, &head.uri, peer.is_encrypted)?;
    let sends_bytes = matches!(role, Role::DataNode) && request.op == "OPEN";
    let answer = async {
        let user = log_in(&shared, role, &request, peer).await.inspect_err(|refusal| {
            audit::refuse_unauthenticated(
                peer.address,
                &format!("webhdfs {}", request.op),
                &refusal.message,
            );
        })?;
        match role {
            Role::DataNode => files::answer(shared, user, request, body).await,
            Role::NameNode => names::answer(Fs::remote(shared, user).await?, request).await,
        }
    };
    match answer.await {
        Err(exception) if sends_bytes => Ok(broken_off(exception)),
        answer => answer,
    }
}

async fn log_in(shared: &Shared, role: Role, request: &Request, peer: Peer) -> Result<Claims> {
    let (name, other) = (request.text("user.name"), request.text("doas"));
    match (role, request.text("delegation")) {
        (Role::DataNode, _) => files::bearer(shared, request),
        (Role::NameNode, None) => {
            shared.log_in_by_name(other.or(name).unwrap_or(NOBODY).into(), peer).await
        }
        (Role::NameNode, Some(token)) => {
            let claims = shared.log_in_by_delegation(token, peer.address)?;
            if other.is_some_and(|other| other != claims.user) {
                throw!(Login, "a token acts only as its own user; leave out doas");
            }
            Ok(claims)
        }
    }
}

/// The answer to a request that is turned away before it gets here, in the form that clients expect.
pub fn refusal(message: String) -> Response {
    Class::Denied.says(message).into_response()
}

/// A refusal that does not end in good order. Some clients would take a whole one for the file's bytes.
fn broken_off(exception: Exception) -> Response {
    let end = async {
        // The server sends what it has while it waits.
        tokio::task::yield_now().await;
        Err(axum::Error::new("the file cannot be read"))
    };
    let response = exception.into_response();
    response.map(|body| Body::from_stream(body.into_data_stream().chain(stream::once(end))))
}

fn json_body(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.into()).into_response()
}

fn reply(value: Value) -> Response {
    json_body(value.to_string())
}

impl IntoResponse for Exception {
    fn into_response(self) -> Response {
        let status = match self.class {
            Class::NotFound => StatusCode::NOT_FOUND,
            Class::Login | Class::BadToken => StatusCode::UNAUTHORIZED,
            Class::BadParameter | Class::BadArgument | Class::InvalidPath | Class::Unsupported => {
                StatusCode::BAD_REQUEST
            }
            _ => StatusCode::FORBIDDEN,
        };
        let class = self.class.name();
        let short = class.rsplit(['.', '$']).next();
        let exception =
            json!({ "exception": short, "javaClassName": class, "message": self.message });
        (status, reply(json!({ "RemoteException": exception }))).into_response()
    }
}
