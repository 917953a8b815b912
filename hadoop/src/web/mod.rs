//! WebHDFS. Any NameNode answers, and sends requests for a file's bytes on to a DataNode with a ticket.

mod files;
mod json;
mod names;
mod request;

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_TYPE, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use request::Request;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::Shared;
use crate::exception::{Class, Exception, Result, throw};
use crate::fs::Fs;
use crate::port::GREETING_TIMEOUT;

/// The most that is read from a connection at once, and so the limit on a request's head.
const BUFFER_BYTES_MAX: usize = 128 * 1024;
/// HDFS's name for a caller who gives none.
const NOBODY: &str = "dr.who";

#[derive(Clone, Copy)]
pub(crate) enum Role {
    NameNode,
    DataNode,
}

pub(crate) async fn serve(shared: Arc<Shared>, socket: TcpStream, role: Role) -> io::Result<()> {
    let routes = Router::new().fallback(respond).with_state((shared, role));
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(GREETING_TIMEOUT)
        .max_buf_size(BUFFER_BYTES_MAX)
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes))
        .await
        .map_err(io::Error::other)
}

async fn respond(
    State((shared, role)): State<(Arc<Shared>, Role)>,
    request: axum::extract::Request,
) -> Response {
    let (head, body) = request.into_parts();
    let answer = async {
        refuse_web_pages(&head.headers)?;
        let request = Request::parse(head.method, &head.uri)?;
        match role {
            Role::DataNode if request.op == "OPEN" => {
                Ok(files::answer(shared, request, body).await.unwrap_or_else(broken_off))
            }
            Role::DataNode => files::answer(shared, request, body).await,
            Role::NameNode => {
                let user = request.text("doas").or(request.text("user.name")).unwrap_or(NOBODY);
                let user = shared.log_in(user.into()).await?;
                names::answer(Fs::remote(shared, user).await?, request).await
            }
        }
    };
    let mut response = answer.await.into_response();
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Otherwise any page that a user of this network visits could act under any name.
fn refuse_web_pages(headers: &HeaderMap) -> Result<()> {
    if headers.contains_key(ORIGIN)
        || headers.get("sec-fetch-site").is_some_and(|site| site != "none")
    {
        throw!(Denied, "WebHDFS does not answer requests that a web page makes");
    }
    Ok(())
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
            Class::Login => StatusCode::UNAUTHORIZED,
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
