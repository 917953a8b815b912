//! Acknowledgements on their way up a pipeline. One passes only when this node has the packet too.

use std::io::BufReader;
use std::net::Shutdown;
use std::sync::mpsc::Receiver;

use keelfs_proto::data::frame;
use keelfs_proto::net::Socket;
use keelfs_proto::wire::Ack;
use keelfs_proto::{BlockId, Error, ErrorKind};
use tracing::{debug, warn};

use super::{Input, send};
use crate::Node;

/// How many hops downstream a fault lies, and what it is.
pub(super) type Blame = (usize, Error);

/// This node has done what a packet asks.
pub(super) struct Receipt {
    pub(super) sequence: i64,
    pub(super) last: bool,
    pub(super) visible: Option<u64>,
}

pub(super) struct Relay<'a> {
    pub(super) node: &'a Node,
    pub(super) block: BlockId,
    pub(super) upstream: &'a Socket,
    pub(super) next: Option<&'a Socket>,
    /// This node and those after it.
    pub(super) nodes: usize,
}

impl Relay<'_> {
    pub(super) fn run(&self, receipts: Receiver<Result<Receipt, Blame>>) {
        let mut acks = self.next.map(BufReader::new);
        while receipts.recv().is_ok_and(|receipt| self.acknowledge(receipt, acks.as_mut())) {}
        // This frees the receiving thread if it is stuck on a stalled node. That may be gone too.
        self.next.map(|next| next.tcp().shutdown(Shutdown::Both));
    }

    /// Answers one packet, and returns whether more should follow.
    pub(super) fn acknowledge(
        &self,
        receipt: Result<Receipt, Blame>,
        acks: Option<&mut Input<'_>>,
    ) -> bool {
        let confirmed = receipt.and_then(|receipt| match acks {
            Some(acks) => confirm(acks, receipt.sequence).map(|()| receipt),
            None => Ok(receipt),
        });
        let (ack, more) = match confirmed {
            Ok(Receipt { sequence, last, visible }) => {
                visible.inspect(|length| self.node.store.reveal(self.block, *length));
                (Ack::success(sequence, self.nodes), !last)
            }
            Err((hops, error)) => {
                if hops == 0 && matches!(error.kind(), ErrorKind::Other | ErrorKind::NoSpace) {
                    warn!(block = %self.block, %error, "cannot write a replica");
                } else {
                    debug!(block = %self.block, hops, %error, "a pipeline failed");
                }
                (Ack::blame(hops, error), false)
            }
        };
        send(self.upstream, &ack).is_ok() && more
    }
}

fn confirm(acks: &mut Input<'_>, sequence: i64) -> Result<(), Blame> {
    let ack: Ack = frame::read_blocking(acks).map_err(|error| (1, error))?;
    ack.confirm(sequence).map_err(|(hops, error)| (hops + 1, error))
}
