//! The queue of blocks that the leader has ordered this node to [copy], and the threads that run
//! it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use keelfs_os::sync::Mutex;
use keelfs_os::thread::spawn_blocking;
use keelfs_proto::{BlockId, Error, ErrorKind, Result, fail};
use tracing::warn;

use crate::copy::{self, CopyOrder};
use crate::node::DataNode;
use crate::store::{PendingReport, ReplicaStore};
use crate::volume::Volume;

/// How many copies run at once, each on a thread.
const RUNNING_MAX: usize = 4;

pub(super) struct CopyQueue {
    node: Arc<DataNode>,
    copies: Mutex<QueueState>,
}

#[derive(Default)]
struct QueueState {
    /// Each order, with the report in which its failure would go. The leader limits how many orders
    /// a node has, so the queue needs no limit of its own.
    waiting: VecDeque<(CopyOrder, Arc<PendingReport>)>,
    running: Vec<Arc<RunningCopy>>,
    /// The blocks of `waiting` and `running`.
    blocks: HashSet<BlockId>,
    /// Copies that were reported as failed because their volume hung. Their threads end only when
    /// the disk answers.
    abandoned: Vec<Arc<RunningCopy>>,
}

struct RunningCopy {
    order: CopyOrder,
    volume: Arc<Volume>,
    leader: Arc<PendingReport>,
}

impl CopyQueue {
    pub(super) fn new(node: Arc<DataNode>) -> Arc<CopyQueue> {
        Arc::new(CopyQueue { node, copies: Mutex::default() })
    }

    /// How many copies are running.
    pub(super) fn running(&self) -> u32 {
        self.copies.lock().running.len() as u32
    }

    /// Forgets the copies that have not started, since a new leader makes its own plans.
    pub(super) fn drop_waiting(&self) {
        let QueueState { waiting, blocks, .. } = &mut *self.copies.lock();
        waiting.drain(..).for_each(|(order, _)| _ = blocks.remove(&order.block));
    }

    /// Queues the orders, and starts as many copies as may run. A failure is added to `leader`, the
    /// next report to the NameNode that gave the orders.
    pub(super) fn submit(
        self: &Arc<Self>,
        orders: impl Iterator<Item = CopyOrder>,
        leader: &Arc<PendingReport>,
    ) {
        let mut copies = self.copies.lock();
        copies.abandon_hung();
        for order in orders {
            if copies.blocks.insert(order.block) {
                copies.waiting.push_back((order, leader.clone()));
            }
        }
        while let Some(first) = copies.start_next(&self.node.store) {
            let queue = self.clone();
            spawn_blocking(move || queue.run_copies(first));
        }
    }

    /// Makes one copy, and then any that are waiting.
    fn run_copies(&self, first: Arc<RunningCopy>) {
        let mut next = Some(first);
        while let Some(copy) = next {
            let result = copy::run(&self.node, &copy.order, &copy.volume);
            let mut copies = self.copies.lock();
            copies.end(&copy, result);
            next = copies.start_next(&self.node.store);
        }
    }
}

impl QueueState {
    fn start_next(&mut self, store: &ReplicaStore) -> Option<Arc<RunningCopy>> {
        while self.running.len() < RUNNING_MAX {
            let (order, leader) = self.waiting.pop_front()?;
            match self.choose_volume(store, &order) {
                Ok(volume) => {
                    self.running.push(Arc::new(RunningCopy { order, volume, leader }));
                    return self.running.last().cloned();
                }
                Err(error) => self.fail(order.block, &leader, &error),
            }
        }
        None
    }

    /// Chooses the volume for a copy. It fails if an abandoned copy of the same block is still on
    /// that volume, since both would write the same temporary files.
    fn choose_volume(&self, store: &ReplicaStore, order: &CopyOrder) -> Result<Arc<Volume>> {
        let volume = store.volume_for_copy(order.block, order.length)?;
        let mut earlier = self.abandoned.iter().filter(|copy| copy.order.block == order.block);
        if earlier.any(|copy| Arc::ptr_eq(&copy.volume, &volume)) {
            fail!(Busy, "an earlier copy of the block is still being written");
        }
        Ok(volume)
    }

    fn end(&mut self, copy: &Arc<RunningCopy>, result: Result<()>) {
        self.abandoned.retain(|other| !Arc::ptr_eq(other, copy));
        if let Some(index) = self.running.iter().position(|other| Arc::ptr_eq(other, copy)) {
            self.running.swap_remove(index);
            match result {
                Ok(()) => _ = self.blocks.remove(&copy.order.block),
                Err(error) => self.fail(copy.order.block, &copy.leader, &error),
            }
        }
    }

    /// Gives up the copies on hung volumes. They would otherwise fill the running slots, and hold
    /// up the copies to every other volume.
    fn abandon_hung(&mut self) {
        for copy in Vec::from_iter(self.running.extract_if(.., |copy| copy.volume.is_hung())) {
            let cause = format!("the volume {} has hung", copy.volume.dir.display());
            self.fail(copy.order.block, &copy.leader, &Error::new(ErrorKind::Unavailable, cause));
            self.abandoned.push(copy);
        }
    }

    fn fail(&mut self, block: BlockId, leader: &PendingReport, error: &Error) {
        self.blocks.remove(&block);
        warn!(%block, %error, "cannot copy a block");
        leader.add_failed_copy(block, error);
    }
}
