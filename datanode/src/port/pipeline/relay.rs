//! Relaying acknowledgements up a write pipeline. A packet is acknowledged upstream only when this
//! node has stored it and the next node has acknowledged it.

use std::io::BufReader;
use std::net::Shutdown;
use std::time::Duration;

use keelfs_net::data::frame;
use keelfs_net::transport::Socket;
use keelfs_os::channel::Receiver;
use keelfs_os::clock;
use keelfs_proto::wire::Ack;
use keelfs_proto::{BlockId, Error, ErrorKind};
use tracing::{debug, warn};

use crate::node::{DataNode, DownstreamConnection, Suspect};
use crate::port::connection::{Input, send};

/// An acknowledgement states how long the packet took to store only if it took at least this long.
const DISK_TIME_REPORTED_MIN: Duration = Duration::from_millis(10);

/// A failure: how many hops downstream the node at fault is, with 0 for this node, and the error.
pub(super) type Blame = (usize, Error);

/// Tells the relay that this node has done what a packet asks.
pub(super) struct Receipt {
    pub(super) sequence: i64,
    pub(super) last: bool,
    /// More pieces of a translated packet follow, so the writer is not answered yet.
    pub(super) is_partial: bool,
    /// The replica's visible length once the next node has acknowledged the packet, if it rises.
    pub(super) visible: Option<u64>,
    /// How long the packet took to store.
    pub(super) disk_time: Duration,
}

pub(super) struct AckRelay<'a> {
    pub(super) node: &'a DataNode,
    pub(super) block: BlockId,
    pub(super) upstream: &'a Socket,
    pub(super) next: Option<&'a DownstreamConnection>,
    /// How many nodes the pipeline has from this one on.
    pub(super) nodes: usize,
}

impl AckRelay<'_> {
    /// Acknowledges each packet in turn, until the last one or a failure.
    pub(super) fn run(&self, receipts: Receiver<Result<Receipt, Blame>>) {
        let mut acks = self.next.map(|next| BufReader::new(&next.socket));
        while receipts.recv().is_ok_and(|receipt| self.acknowledge(receipt, acks.as_mut())) {}
        // The receiving thread may be blocked in a write to a stalled node, and this wakes it. The
        // shutdown fails only if the connection has ended already.
        self.next.map(|next| next.socket.tcp().shutdown(Shutdown::Both));
    }

    /// Answers one packet, and returns whether more should follow.
    pub(super) fn acknowledge(
        &self,
        receipt: Result<Receipt, Blame>,
        acks: Option<&mut Input<'_>>,
    ) -> bool {
        let confirmed = receipt.and_then(|receipt| match acks {
            Some(acks) => self.confirm(acks, &receipt).map(|()| receipt),
            None => Ok(receipt),
        });
        let (ack, more) = match confirmed {
            Ok(Receipt { sequence, last, is_partial, visible, disk_time }) => {
                if is_partial {
                    return true;
                }
                visible.inspect(|length| self.node.store.set_visible_length(self.block, *length));
                let disk_ms =
                    (disk_time >= DISK_TIME_REPORTED_MIN).then_some(disk_time.as_millis() as u32);
                (Ack { disk_ms, ..Ack::success(sequence, self.nodes) }, !last)
            }
            Err((hops, error)) => {
                use ErrorKind::{Corrupt, InvalidInput, LimitExceeded, NoSpace, Other};
                match (hops, error.kind()) {
                    (0, Other | NoSpace) => {
                        warn!(block = %self.block, %error, "cannot write a replica");
                    }
                    (0, Corrupt | InvalidInput | LimitExceeded) => {
                        warn!(block = %self.block, %error, "refused a packet");
                    }
                    _ => debug!(block = %self.block, hops, %error, "a pipeline failed"),
                }
                (Ack::blame(hops, error), false)
            }
        };
        send(self.upstream, &ack).is_ok() && more
    }

    /// Waits for the next node's acknowledgement. If this node's disk or the last node of the
    /// pipeline held the packet up, that is noted as a stall.
    fn confirm(&self, acks: &mut Input<'_>, receipt: &Receipt) -> Result<(), Blame> {
        let started = clock::now();
        let ack: Ack = frame::read_blocking(acks).map_err(|error| (1, error))?;
        let (now, next_disk_time) = (clock::now(), Duration::from_millis(ack.disk_ms().into()));
        ack.confirm(receipt.sequence).map_err(|(hops, error)| (hops + 1, error))?;
        let stalls = &self.node.stalls;
        stalls.note(|| Suspect::Disks, receipt.disk_time.saturating_sub(next_disk_time), now);
        if let Some(last) = self.next.filter(|_| self.nodes == 2) {
            stalls.note(|| Suspect::Peer(last.address.clone()), now - started, now);
        }
        Ok(())
    }
}
