//! Choosing a data operation by its opcode, and reporting its failure.

use keelfs_datanode::{DataNodeHandle, Input, note_refusal};
use keelfs_net::audit;
use keelfs_net::data::frame::read_blocking;
use keelfs_proto::{Error, ErrorKind};
use tracing::{debug, warn};

use super::operation::DataOperation;
use crate::context::NodeContext;

const WRITE_BLOCK: u8 = 80;
const READ_BLOCK: u8 = 81;
const BLOCK_CHECKSUM: u8 = 85;
const TRANSFER_BLOCK: u8 = 86;

/// Reads and answers one operation. Returns whether the connection can carry another.
pub(crate) fn answer(
    context: &NodeContext,
    handle: &DataNodeHandle,
    code: u8,
    input: &mut Input<'_>,
) -> bool {
    let operation = DataOperation { context, handle, socket: input.get_ref() };
    let outcome = match code {
        WRITE_BLOCK => {
            read_blocking(input).and_then(|op| operation.write(op, input)).map(|()| false)
        }
        READ_BLOCK => read_blocking(input).and_then(|op| operation.read(op, input)),
        BLOCK_CHECKSUM => {
            read_blocking(input).and_then(|op| operation.block_checksum(op)).map(|()| false)
        }
        TRANSFER_BLOCK => {
            read_blocking(input).and_then(|op| operation.transfer(op)).map(|()| false)
        }
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            format!("KeelFS does not support data operation {code}"),
        )),
    };
    outcome.unwrap_or_else(|error| {
        let peer = operation.socket.tcp().peer_addr().ok();
        // Only a writer's failure deserves a warning. Readers routinely ask for a replica that has
        // gone, and a bad token goes into the audit log.
        if matches!(code, WRITE_BLOCK | TRANSFER_BLOCK) && !audit::is_refusal(&error) {
            warn!(?peer, code, %error, "refused a Hadoop writer");
        } else {
            debug!(?peer, code, %error, "a Hadoop operation failed");
        }
        note_refusal(operation.socket, &format!("hadoop data operation {code}"), &error);
        drop(operation.refuse(error, input));
        false
    })
}
