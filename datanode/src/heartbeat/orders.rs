//! Carrying out the leader's orders.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_proto::BlockId;
use keelfs_proto::wire::{self, Fenced, Orders};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tracing::warn;

use super::Shared;
use crate::copy;
use crate::store::Changes;

/// Syncing and deleting must not make the node look silent. What is left over is ordered again.
const OBEYING_MAX: Duration = Duration::from_millis(200);
const COPIERS_MAX: usize = 4;

#[derive(Default)]
pub(super) struct Work {
    /// The latest term heard of. It stays locked while orders are carried out.
    pub(super) term: Mutex<u64>,
    copies: Mutex<Copies>,
}

#[derive(Default)]
struct Copies {
    /// The leader limits how many there are. Each has whom to tell if it fails.
    waiting: VecDeque<(wire::Copy, Arc<Changes>)>,
    /// Waiting or under way.
    blocks: HashSet<u64>,
    copiers: usize,
}

impl Work {
    pub(super) fn copiers(&self) -> u32 {
        self.copies.lock().copiers as u32
    }
}

impl Shared {
    /// Returns the answers to the fences. Nothing is deleted that has changed since `version` of the
    /// store, and nothing at all is done for a leader that has a successor.
    pub(super) fn obey(
        self: &Arc<Self>,
        orders: Orders,
        version: u64,
        leader: &Arc<Changes>,
    ) -> Vec<Fenced> {
        let (store, mut term) = (&self.node.store, self.work.term.lock());
        if orders.term < *term {
            return Vec::new();
        }
        if orders.term > std::mem::replace(&mut *term, orders.term) {
            self.work.copies.lock().drop_waiting();
            leader.news.notify_one();
        }
        let started = Instant::now();
        let has_time = || started.elapsed() < OBEYING_MAX;
        let fenced = orders
            .fences
            .iter()
            .take_while(|_| has_time())
            .map(|fence| self.fence(fence))
            .collect();
        for block in orders.closes.into_iter().take_while(|_| has_time()) {
            // The writer may not have come yet, and then the order is repeated.
            drop(store.finish(BlockId(block)));
        }
        for block in orders.deletes.into_iter().take_while(|_| has_time()) {
            if let Err(error) = store.delete(BlockId(block), version) {
                warn!(block, %error, "cannot delete a replica");
            }
        }
        orders.copies.into_iter().for_each(|order| self.queue_copy(order, leader));
        fenced
    }

    fn fence(&self, fence: &wire::Fence) -> Fenced {
        let (store, block) = (&self.node.store, BlockId(fence.block));
        let replica = store.fence(block, fence.generation).ok();
        Fenced {
            replica: Some(
                replica
                    .as_ref()
                    .map_or_else(|| store.report(block), |replica| replica.report(block)),
            ),
            generation: fence.generation,
            visible: replica.as_ref().map_or(0, |replica| replica.visible.min(replica.synced)),
            interrupted: replica.is_none_or(|replica| replica.interrupted),
        }
    }

    fn queue_copy(self: &Arc<Self>, order: wire::Copy, leader: &Arc<Changes>) {
        let mut copies = self.work.copies.lock();
        if copies.blocks.insert(order.block) {
            copies.waiting.push_back((order, leader.clone()));
            if copies.copiers < COPIERS_MAX {
                copies.copiers += 1;
                let shared = self.clone();
                tokio::task::spawn_blocking(move || shared.copy_all());
            }
        }
    }

    fn copy_all(&self) {
        let next = || {
            let mut copies = self.work.copies.lock();
            let next = copies.waiting.pop_front();
            copies.copiers -= usize::from(next.is_none());
            next
        };
        while let Some((order, leader)) = next() {
            let result = copy::run(&self.node, &order, &Handle::current());
            self.work.copies.lock().blocks.remove(&order.block);
            if let Err(error) = result {
                warn!(block = order.block, %error, "cannot copy a block");
                leader.add_failed_copy(order.block, &error);
            }
        }
    }
}

impl Copies {
    /// A new leader makes its own plans.
    fn drop_waiting(&mut self) {
        self.waiting.drain(..).for_each(|(order, _)| _ = self.blocks.remove(&order.block));
    }
}
