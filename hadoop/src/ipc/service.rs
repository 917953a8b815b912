//! The interface between an IPC connection and the node that answers its calls.

use std::net::IpAddr;

use bytes::Bytes;
use keelfs_net::transport::Peer;

use crate::exception::{Class, Exception, Result, sanitize};
use crate::schema::{MethodHeader, RpcRequestHeader};

/// The logins and calls that one kind of node accepts.
pub(crate) trait Service: Send + Sync + 'static {
    /// The Java names of the protocols that the node speaks.
    const PROTOCOLS: &[&str];
    /// What a login establishes, for all the calls of its connection.
    type Caller: Send + Sync + 'static;

    /// Logs in the bearer of the token that has this identifier. The service works out the token's
    /// password, and `proves` says whether the client has shown that it knows that password.
    fn authenticate_token(
        &self,
        identifier: &[u8],
        peer: IpAddr,
        proves: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Self::Caller>;

    /// Logs in a client that only states a user's name.
    fn authenticate_simple(
        &self,
        user: String,
        peer: Peer,
    ) -> impl Future<Output = Result<Self::Caller>> + Send;

    /// Runs one call, and returns the encoded response message.
    fn answer(
        &self,
        caller: &Self::Caller,
        header: &RpcRequestHeader,
        method: &MethodHeader,
        request: Bytes,
    ) -> impl Future<Output = Result<Vec<u8>>> + Send;
}

pub(super) fn unknown_method(method: &str) -> Exception {
    Class::RpcNoSuchMethod
        .with_message(format!("KeelFS does not support the call {}", sanitize(method)))
}
