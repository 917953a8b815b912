//! WebHDFS's HTTP responses, and exceptions in the form of its `RemoteException`.

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::exception::{Class, Exception};

/// An `AccessControlException`, for a request that the node's web server turns away before it
/// reaches WebHDFS.
pub fn refusal(message: String) -> Response {
    Class::AccessControl.with_message(message).into_response()
}

/// Sends the exception, and then breaks the connection before the body is complete. Some clients
/// ignore the status of an `OPEN`, and would take a complete error body for the file's bytes.
pub(super) fn aborted_response(exception: Exception) -> Response {
    let end = async {
        // Yielding makes the HTTP server flush the exception before it sees the error.
        tokio::task::yield_now().await;
        Err(axum::Error::new("the file cannot be read"))
    };
    let response = exception.into_response();
    response.map(|body| Body::from_stream(body.into_data_stream().chain(stream::once(end))))
}

pub(super) fn json_body(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.into()).into_response()
}

pub(super) fn reply(value: Value) -> Response {
    json_body(value.to_string())
}

impl IntoResponse for Exception {
    fn into_response(self) -> Response {
        let status = match self.class {
            Class::FileNotFound => StatusCode::NOT_FOUND,
            Class::Security | Class::InvalidToken => StatusCode::UNAUTHORIZED,
            Class::IllegalArgument
            | Class::HadoopIllegalArgument
            | Class::InvalidPath
            | Class::UnsupportedOperation => StatusCode::BAD_REQUEST,
            _ => StatusCode::FORBIDDEN,
        };
        let class = self.class.name();
        let short = class.rsplit(['.', '$']).next();
        let exception =
            json!({ "exception": short, "javaClassName": class, "message": self.message });
        (status, reply(json!({ "RemoteException": exception }))).into_response()
    }
}
