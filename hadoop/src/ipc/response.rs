//! The frames that answer IPC calls.

use prost::Message;

use super::frames::{self, VERSION};
use crate::exception::{Class, Exception};
use crate::schema::{RpcErrorCode, RpcRequestHeader, RpcResponseHeader, RpcStatus};

pub(super) fn success(call: &RpcRequestHeader, reply: &[u8]) -> Vec<u8> {
    frames::frame(&[&header(call, RpcStatus::Success).encode_to_vec(), reply])
}

/// An exception as a frame. With [`RpcStatus::Fatal`], the client gives up the connection.
pub(super) fn failure(
    call: &RpcRequestHeader,
    status: RpcStatus,
    Exception { class, message, .. }: Exception,
) -> Vec<u8> {
    let error_code = match class {
        Class::RpcNoSuchMethod => RpcErrorCode::NoSuchMethod,
        Class::RpcNoSuchProtocol => RpcErrorCode::NoSuchProtocol,
        Class::VersionMismatch => RpcErrorCode::VersionMismatch,
        Class::InvalidToken | Class::Security if status == RpcStatus::Fatal => {
            RpcErrorCode::Unauthorized
        }
        _ if status == RpcStatus::Fatal => RpcErrorCode::InvalidRpcHeader,
        _ => RpcErrorCode::Application,
    };
    let header = RpcResponseHeader {
        class: Some(class.name().into()),
        message: Some(message),
        error_code: Some(error_code.into()),
        ..header(call, status)
    };
    frames::frame(&[&header.encode_to_vec()])
}

fn header(call: &RpcRequestHeader, status: RpcStatus) -> RpcResponseHeader {
    RpcResponseHeader {
        call: call.call as u32,
        status: status.into(),
        version: VERSION.into(),
        client: call.client.clone(),
        attempt: call.attempt,
        ..RpcResponseHeader::default()
    }
}
