//! How KeelFS dials gRPC and carries tokens on it.

use std::time::Duration;

use tonic::transport::Endpoint;
use tonic::{Code, Request, Status};

use crate::token::Secret;
use crate::wire::Claims;
use crate::{Error, ErrorKind, Result, fail};

/// A peer that does not answer a ping for this long is frozen or cut off.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// The way to a `host:port`. The name is resolved again for each new connection.
pub fn endpoint(address: &str) -> Result<Endpoint> {
    let endpoint = Endpoint::from_shared(format!("http://{address}")).ok();
    let whole = |endpoint: &Endpoint| {
        let authority = endpoint.uri().authority();
        authority.is_some_and(|found| found.as_str() == address && found.port().is_some())
    };
    let Some(endpoint) = endpoint.filter(whole) else {
        fail!(InvalidInput, "{address:?} is not an address of the form host:port");
    };
    Ok(endpoint
        .tcp_nodelay(true)
        .connect_timeout(PING_TIMEOUT)
        .http2_keep_alive_interval(PING_TIMEOUT / 2)
        .keep_alive_timeout(PING_TIMEOUT))
}

/// Wraps a message in a request that carries `token`.
pub fn request<T>(message: T, token: &str) -> Result<Request<T>> {
    let Ok(value) = format!("Bearer {token}").parse() else {
        fail!(Unauthenticated, "the token holds characters that no token has");
    };
    let mut request = Request::new(message);
    request.metadata_mut().insert("authorization", value);
    Ok(request)
}

/// Who sent a request.
pub fn authenticate<T>(secret: &Secret, request: &Request<T>) -> Result<Claims, Status> {
    let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
    let token = header.and_then(|value| value.strip_prefix("Bearer "));
    let token = token.ok_or_else(|| Status::unauthenticated("the call carries no token"))?;
    secret.verify_token(token).map_err(|error| Status::unauthenticated(error.to_string()))
}

/// Lets a request through only if another node of the cluster sent it.
pub fn authenticate_node<T>(secret: &Secret, request: &Request<T>) -> Result<(), Status> {
    if authenticate(secret, request)?.node {
        Ok(())
    } else {
        Err(Status::permission_denied("only a node of the cluster may make this call"))
    }
}

/// Our error for a failed gRPC call.
pub fn error(status: &Status) -> Error {
    let kind = match status.code() {
        Code::Unauthenticated => ErrorKind::Unauthenticated,
        Code::PermissionDenied => ErrorKind::PermissionDenied,
        Code::InvalidArgument | Code::FailedPrecondition => ErrorKind::InvalidInput,
        Code::OutOfRange => ErrorKind::LimitExceeded,
        Code::DataLoss => ErrorKind::Corrupt,
        Code::Unimplemented => ErrorKind::Unsupported,
        _ => ErrorKind::Unavailable,
    };
    match std::error::Error::source(status) {
        Some(source) => Error::new(kind, root_cause(source)),
        None => Error::new(kind, status.message()),
    }
}

/// The innermost message of a transport error; the outer ones say only "transport error".
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
