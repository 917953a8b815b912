//! The replicas that DataNodes on this machine have lent to a client.
//!
//! A loan is only a shortcut. Whatever goes wrong with one, the read goes through the node, which
//! finds out why.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelfs_net::data::{Connection, ShortCircuitReplica};
use keelfs_proto::wire::{Extent, Node};
use keelfs_proto::{ErrorKind, Result, fail};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{sleep, timeout};

use super::Span;
use super::hedge::{Progress, RANGE_PROGRESS};
use crate::client::Cluster;

/// A shorter replica is read through its node sooner than it is borrowed.
pub(super) const BYTES_MIN: u64 = 1 << 20;
/// Each has two open files.
const LOANS_MAX: usize = 64;
/// A loan keeps a deleted replica's space. A refusal is remembered for as long.
const TERM: Duration = Duration::from_secs(10);
/// A loan gives way to another only after this long unused. Otherwise reads all over a large file
/// would each have to borrow.
const IDLE_MIN: Duration = Duration::from_secs(1);
/// Up to this, cached bytes are read sooner than another thread is woken.
const INLINE_BYTES_MAX: u64 = 64 * 1024;
/// Each has a thread, which a hung disk never gives back.
const WAITING_READS_MAX: usize = 64;

/// A node and a block.
type Key = (u32, u64);
/// It holds `None` if the node has refused. All who wait for one answer share a failure too.
type Slot = Arc<OnceCell<Result<Option<Arc<ShortCircuitReplica>>>>>;

pub(crate) struct Loans {
    ledger: Arc<Mutex<Ledger>>,
    threads: Arc<Semaphore>,
}

#[derive(Default)]
struct Ledger {
    /// Each with the time of its last use.
    slots: HashMap<Key, (Slot, Instant)>,
    remote_nodes: HashSet<u32>,
}

impl Loans {
    pub(crate) fn new() -> Loans {
        Loans { ledger: Arc::default(), threads: Semaphore::new(WAITING_READS_MAX).into() }
    }
}

impl Cluster {
    /// `None` leaves the spans to the node. An error says that the node or its disk does not answer.
    pub(super) async fn read_lent(
        &self,
        node: &Node,
        spans: &[&Span],
        progress: &Progress,
    ) -> Result<Option<Vec<Bytes>>> {
        if !spans.iter().all(|span| span.replicas.may_be_lent) {
            return Ok(None);
        }
        let mut parts = Vec::with_capacity(spans.len());
        for span in spans {
            let Some(loan) = self.loan(node, span).await? else { return Ok(None) };
            let Some(data) = self.read_loan(node, loan, span.extent, progress).await? else {
                return Ok(None);
            };
            progress.fetch_add(RANGE_PROGRESS, Ordering::Relaxed);
            parts.push(data);
        }
        Ok(Some(parts))
    }

    async fn loan(&self, node: &Node, span: &Span) -> Result<Option<Arc<ShortCircuitReplica>>> {
        let (key, ledger) = ((node.id, span.extent.block), &self.loans.ledger);
        let Some((slot, is_new)) = ledger.lock().find_or_add(key, Instant::now()) else {
            return Ok(None);
        };
        if is_new {
            let ledger = Arc::downgrade(ledger);
            self.runtime.spawn(async move {
                sleep(TERM).await;
                ledger.upgrade().and_then(|ledger| ledger.lock().slots.remove(&key));
            });
        }
        let answer = slot.get_or_init(|| Box::pin(self.borrow(node, span))).await;
        answer.clone().inspect_err(|_| drop(ledger.lock().slots.remove(&key)))
    }

    async fn borrow(&self, node: &Node, span: &Span) -> Result<Option<Arc<ShortCircuitReplica>>> {
        let exchange = |mut connection: Connection| async move {
            if !connection.is_local() {
                self.loans.ledger.lock().remote_nodes.insert(node.id);
                return Ok((None, connection));
            }
            Ok((connection.short_circuit(span.request().grant).await?, connection))
        };
        match self.nodes.exchange(node, exchange).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            loan => Ok(loan.ok().flatten().map(Arc::new)),
        }
    }

    async fn read_loan(
        &self,
        node: &Node,
        loan: Arc<ShortCircuitReplica>,
        extent: Extent,
        progress: &Progress,
    ) -> Result<Option<Bytes>> {
        let Extent { block, block_offset: offset, length, .. } = extent;
        if length <= INLINE_BYTES_MAX
            && let Ok(data) = loan.read_cached(offset, length)
        {
            // A caller that never has to wait would keep its thread from every other task.
            tokio::task::coop::consume_budget().await;
            return Ok(Some(data));
        }
        let Ok(thread) = self.loans.threads.clone().try_acquire_owned() else { return Ok(None) };
        let progress = progress.clone();
        let read = self.runtime.spawn_blocking(move || {
            let _thread = thread;
            loan.read_counting(offset, length, &progress)
        });
        let outcome = timeout(self.nodes.io_timeout, read).await;
        if let Ok(Ok(Ok(data))) = outcome {
            return Ok(Some(data));
        }
        if let Some((slot, _)) = self.loans.ledger.lock().slots.get_mut(&(node.id, block)) {
            *slot = Arc::new(OnceCell::new_with(Some(Ok(None))));
        }
        if outcome.is_err() {
            self.nodes.suspect(node.id);
            fail!(Unavailable, "the disk of DataNode {} does not answer", node.name);
        }
        Ok(None)
    }
}

impl Ledger {
    /// With whether the slot is new.
    fn find_or_add(&mut self, key: Key, now: Instant) -> Option<(Slot, bool)> {
        if self.remote_nodes.contains(&key.0) {
            return None;
        } else if let Some((slot, used)) = self.slots.get_mut(&key) {
            *used = now;
            return Some((slot.clone(), false));
        } else if self.slots.len() == LOANS_MAX {
            self.slots.retain(|_, (_, used)| now - *used < IDLE_MIN);
        }
        let slot = (self.slots.len() < LOANS_MAX).then(Slot::default)?;
        self.slots.insert(key, (slot.clone(), now));
        Some((slot, true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_idle_loan_gives_way() {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        let mut is_new = |block, now| ledger.find_or_add((1, block), now).map(|(_, is_new)| is_new);
        assert!((0..LOANS_MAX as u64).all(|block| is_new(block, start) == Some(true)));
        assert_eq!([5, 99].map(|block| is_new(block, start + IDLE_MIN / 2)), [Some(false), None]);
        let later = [99, 5, 6].map(|block| is_new(block, start + IDLE_MIN));
        assert_eq!(later, [true, false, true].map(Some));
    }
}
