//! The queue of blocks that the leader has ordered this node to fetch, and the threads that do it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use keelfs_proto::{Error, ErrorKind, Result, fail, wire};
use tokio::runtime::Handle;
use tracing::warn;

use super::Shared;
use crate::copy;
use crate::store::{Changes, Store};
use crate::volume::Volume;

const RUNNING_MAX: usize = 4;

#[derive(Default)]
pub(super) struct Copies {
    /// The leader limits how many there are. Each has whom to tell if it fails.
    waiting: VecDeque<(wire::Copy, Arc<Changes>)>,
    running: Vec<Arc<Running>>,
    /// The blocks of `waiting` and `running`.
    blocks: HashSet<u64>,
    /// Reported as failed because their volume hung. Their threads end when the disk answers.
    abandoned: Vec<Arc<Running>>,
}

struct Running {
    order: wire::Copy,
    volume: Arc<Volume>,
    leader: Arc<Changes>,
}

impl Shared {
    /// Queues the orders, and starts as many copies as may run.
    pub(super) fn start_copies(self: &Arc<Self>, orders: Vec<wire::Copy>, leader: &Arc<Changes>) {
        let mut copies = self.work.copies.lock();
        copies.abandon_hung();
        for order in orders {
            if copies.blocks.insert(order.block) {
                copies.waiting.push_back((order, leader.clone()));
            }
        }
        while let Some(first) = copies.start_next(&self.node.store) {
            let shared = self.clone();
            tokio::task::spawn_blocking(move || shared.copy_from(first));
        }
    }

    /// Makes one copy, and then any that are waiting.
    fn copy_from(&self, first: Arc<Running>) {
        let mut next = Some(first);
        while let Some(copy) = next {
            let result = copy::run(&self.node, &copy.order, &copy.volume, &Handle::current());
            let mut copies = self.work.copies.lock();
            copies.end(&copy, result);
            next = copies.start_next(&self.node.store);
        }
    }
}

impl Copies {
    pub(super) fn running(&self) -> u32 {
        self.running.len() as u32
    }

    /// A new leader makes its own plans.
    pub(super) fn drop_waiting(&mut self) {
        self.waiting.drain(..).for_each(|(order, _)| _ = self.blocks.remove(&order.block));
    }

    fn start_next(&mut self, store: &Store) -> Option<Arc<Running>> {
        while self.running.len() < RUNNING_MAX {
            let (order, leader) = self.waiting.pop_front()?;
            match self.choose_volume(store, &order) {
                Ok(volume) => {
                    self.running.push(Arc::new(Running { order, volume, leader }));
                    return self.running.last().cloned();
                }
                Err(error) => self.fail(order.block, &leader, &error),
            }
        }
        None
    }

    /// Two copies of one block on one volume would write the same temporary files.
    fn choose_volume(&self, store: &Store, order: &wire::Copy) -> Result<Arc<Volume>> {
        let volume = store.volume_for_copy(order)?;
        let mut earlier = self.abandoned.iter().filter(|copy| copy.order.block == order.block);
        if earlier.any(|copy| Arc::ptr_eq(&copy.volume, &volume)) {
            fail!(Busy, "an earlier copy of the block is still being written");
        }
        Ok(volume)
    }

    fn end(&mut self, copy: &Arc<Running>, result: Result<()>) {
        self.abandoned.retain(|other| !Arc::ptr_eq(other, copy));
        if let Some(index) = self.running.iter().position(|other| Arc::ptr_eq(other, copy)) {
            self.running.swap_remove(index);
            match result {
                Ok(()) => _ = self.blocks.remove(&copy.order.block),
                Err(error) => self.fail(copy.order.block, &copy.leader, &error),
            }
        }
    }

    /// Otherwise a hung volume would hold up the copies to all the others.
    fn abandon_hung(&mut self) {
        for copy in Vec::from_iter(self.running.extract_if(.., |copy| copy.volume.is_hung())) {
            let cause = format!("the volume {} has hung", copy.volume.dir.display());
            self.fail(copy.order.block, &copy.leader, &Error::new(ErrorKind::Unavailable, cause));
            self.abandoned.push(copy);
        }
    }

    fn fail(&mut self, block: u64, leader: &Changes, error: &Error) {
        self.blocks.remove(&block);
        warn!(block, %error, "cannot copy a block");
        leader.add_failed_copy(block, error);
    }
}
