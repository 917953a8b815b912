//! The replicas that DataNodes on this machine have lent to a client.
//!
//! A loan is only a shortcut. Whatever goes wrong with one, the read goes through the node, which
//! finds out why.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelfs_proto::data::{Connection, Loan};
use keelfs_proto::wire::{Extent, Node};
use keelfs_proto::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::Span;
use crate::nodes::Nodes;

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

/// A node and a block.
type Key = (u32, u64);
/// It holds `None` if the node has refused.
type Slot = Arc<OnceCell<Option<Arc<Loan>>>>;

#[derive(Default)]
pub(crate) struct Loans(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    /// Each with the time of its last use.
    slots: HashMap<Key, (Slot, Instant)>,
    remote_nodes: HashSet<u32>,
}

impl Loans {
    /// `None` leaves the spans to the node. An error says that it cannot be reached.
    pub(super) async fn read(
        &self,
        nodes: &Nodes,
        node: &Node,
        spans: &[&Span],
    ) -> Result<Option<Vec<Bytes>>> {
        if !spans.iter().all(|span| span.replicas.may_be_lent) {
            return Ok(None);
        }
        let mut parts = Vec::with_capacity(spans.len());
        for span in spans {
            let key = (node.id, span.extent.block);
            let Some(slot) = self.slot(key) else { return Ok(None) };
            let borrow = || Box::pin(self.borrow(nodes, node, span));
            let Some(loan) = slot.get_or_try_init(borrow).await? else { return Ok(None) };
            match read(loan, span.extent, nodes.io_timeout).await {
                Some(data) => parts.push(data),
                None => {
                    let refused = Arc::new(OnceCell::new_with(Some(None)));
                    self.0.lock().slots.entry(key).and_modify(|(slot, _)| *slot = refused);
                    return Ok(None);
                }
            }
        }
        Ok(Some(parts))
    }

    fn slot(&self, key: Key) -> Option<Slot> {
        let (slot, is_new) = self.0.lock().find_or_add(key, Instant::now())?;
        if is_new {
            let ledger = Arc::downgrade(&self.0);
            tokio::spawn(async move {
                sleep(TERM).await;
                ledger.upgrade().and_then(|ledger| ledger.lock().slots.remove(&key));
            });
        }
        Some(slot)
    }

    async fn borrow(&self, nodes: &Nodes, node: &Node, span: &Span) -> Result<Option<Arc<Loan>>> {
        let exchange = |mut connection: Connection| async move {
            if !connection.is_local() {
                self.0.lock().remote_nodes.insert(node.id);
                return Ok((None, connection));
            }
            Ok((connection.borrow(span.request().grant).await?, connection))
        };
        match nodes.exchange(node, exchange).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            loan => Ok(loan.ok().flatten().map(Arc::new)),
        }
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

async fn read(loan: &Arc<Loan>, extent: Extent, patience: Duration) -> Option<Bytes> {
    let Extent { block_offset: offset, length, .. } = extent;
    if length <= INLINE_BYTES_MAX
        && let Ok(data) = loan.read_cached(offset, length)
    {
        // A caller that never has to wait would keep its thread from every other task.
        tokio::task::coop::consume_budget().await;
        return Some(data);
    }
    let loan = loan.clone();
    timeout(patience, spawn_blocking(move || loan.read(offset, length))).await.ok()?.ok()?.ok()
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
