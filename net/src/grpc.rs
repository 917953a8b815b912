//! How KeelFS dials gRPC and carries tokens on it.

use std::time::Duration;

use hyper_util::rt::TokioIo;
use tonic::codegen::http::header::{AUTHORIZATION, HeaderMap};
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Code, Request, Status};

use crate::audit;
use crate::token::Secret;
use crate::transport::{Peer, Transport};
use keelfs_proto::wire::Claims;
use keelfs_proto::{Error, ErrorKind, Result, fail};

/// A peer that does not answer a ping for this long is frozen or cut off.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// The endpoint for a `host:port`. The name is resolved again for each new connection.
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
        .connect_timeout(PING_TIMEOUT)
        .http2_keep_alive_interval(PING_TIMEOUT / 2)
        .keep_alive_timeout(PING_TIMEOUT))
}

impl Transport {
    /// A channel that connects when it is first used, and again after each failure.
    pub fn channel(&self, endpoint: &Endpoint) -> Channel {
        let transport = self.clone();
        endpoint.connect_with_connector_lazy(tower::service_fn(move |uri: Uri| {
            let transport = transport.clone();
            async move {
                let address = uri.authority().map_or("", |found| found.as_str());
                transport.dial_grpc(address).await.map(TokioIo::new)
            }
        }))
    }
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

/// Who sent a gRPC or HTTP request with these headers. A refusal is recorded.
pub fn authenticate(secret: &Secret, peer: Peer, op: &str, headers: &HeaderMap) -> Result<Claims> {
    let parts = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let bearer = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    authenticate_token(secret, peer, op, bearer.map(|(_, token)| token))
}

/// Like [`authenticate`], for a request that carries its token elsewhere than in a header.
pub fn authenticate_token(
    secret: &Secret,
    peer: Peer,
    op: &str,
    token: Option<&str>,
) -> Result<Claims> {
    let verify = || {
        peer.require_tls()?;
        let Some(token) = token else {
            fail!(Unauthenticated, "the call carries no token; send `Authorization: Bearer TOKEN`");
        };
        let claims = secret.verify_token(token.trim())?;
        // A node that calls on a user's behalf has put that user's address into the token.
        let peer =
            if claims.peer.is_empty() { peer.address.to_string() } else { claims.peer.clone() };
        Ok(Claims { peer, ..claims })
    };
    verify().inspect_err(|error| audit::refuse_unauthenticated(peer.address, op, error))
}

/// Who sent a request, as the server found before it read the message.
pub fn caller<T>(request: &Request<T>) -> Result<Claims, Status> {
    let claims = request.extensions().get::<Claims>().cloned();
    claims.ok_or_else(|| Status::unauthenticated("the call carries no token"))
}

/// Lets a request through only if another node of the cluster sent it.
pub fn require_node<T>(request: &Request<T>, op: &str) -> Result<(), Status> {
    const REFUSAL: &str = "only a node of the cluster may make this call";
    match request.extensions().get::<Claims>() {
        Some(claims) if claims.node => Ok(()),
        claims => {
            let error = Error::new(ErrorKind::PermissionDenied, REFUSAL);
            audit::record(&claims.cloned().unwrap_or_default(), op, "", Some(&error));
            Err(Status::permission_denied(REFUSAL))
        }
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
