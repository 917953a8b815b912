//! Acknowledgements on their way up a pipeline. One passes only when this node has the packet too.

use std::io::BufReader;
use std::net::Shutdown;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use keelfs_net::data::frame;
use keelfs_net::transport::Socket;
use keelfs_proto::wire::Ack;
use keelfs_proto::{BlockId, Error, ErrorKind};
use tracing::{debug, warn};

use super::downstream::Hop;
use super::{Input, send};
use crate::Node;
use crate::stalls::Suspect;

/// A shorter time on the disk is left out of an acknowledgement.
const DISK_TIME_TOLD_MIN: Duration = Duration::from_millis(10);

/// How many hops downstream a fault lies, and what it is.
pub(super) type Blame = (usize, Error);

/// This node has done what a packet asks.
pub(super) struct Receipt {
    pub(super) sequence: i64,
    pub(super) last: bool,
    /// More pieces of the writer's packet follow, so the writer is not answered yet.
    pub(super) is_partial: bool,
    pub(super) visible: Option<u64>,
    /// How long the packet took to store.
    pub(super) disk_time: Duration,
}

pub(super) struct Relay<'a> {
    pub(super) node: &'a Node,
    pub(super) block: BlockId,
    pub(super) upstream: &'a Socket,
    pub(super) next: Option<&'a Hop>,
    /// This node and those after it.
    pub(super) nodes: usize,
}

impl Relay<'_> {
    pub(super) fn run(&self, receipts: Receiver<Result<Receipt, Blame>>) {
        let mut acks = self.next.map(|next| BufReader::new(&next.socket));
        while receipts.recv().is_ok_and(|receipt| self.acknowledge(receipt, acks.as_mut())) {}
        // This frees the receiving thread if it is stuck on a stalled node. That may be gone too.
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
                visible.inspect(|length| self.node.store.reveal(self.block, *length));
                let disk_ms =
                    (disk_time >= DISK_TIME_TOLD_MIN).then_some(disk_time.as_millis() as u32);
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

    /// Waits for the next node's acknowledgement, and notes which of the two kept the other waiting.
    fn confirm(&self, acks: &mut Input<'_>, receipt: &Receipt) -> Result<(), Blame> {
        let started = Instant::now();
        let ack: Ack = frame::read_blocking(acks).map_err(|error| (1, error))?;
        let (now, next_disk_time) = (Instant::now(), Duration::from_millis(ack.disk_ms().into()));
        ack.confirm(receipt.sequence).map_err(|(hops, error)| (hops + 1, error))?;
        let stalls = &self.node.stalls;
        stalls.note(|| Suspect::Disks, receipt.disk_time.saturating_sub(next_disk_time), now);
        if let Some(last) = self.next.filter(|_| self.nodes == 2) {
            stalls.note(|| Suspect::Peer(last.address.clone()), now - started, now);
        }
        Ok(())
    }
}
