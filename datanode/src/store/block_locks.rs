//! A lock for each block, which orders the work on its files.
//!
//! A fixed array of locks would make unrelated blocks share one. A holder may be stuck on a hung
//! disk for good, and would then block replicas on good disks. For the same reason every wait has a
//! deadline.

use std::collections::HashSet;
use std::time::Duration;

use keelfs_os::clock;
use keelfs_os::sync::{Condvar, Mutex};
use keelfs_proto::{BlockId, Result, fail};

#[derive(Default)]
pub(super) struct BlockLocks {
    held: Mutex<HashSet<BlockId>>,
    released: Condvar,
}

pub(super) struct BlockLock<'a> {
    locks: &'a BlockLocks,
    block: BlockId,
}

impl BlockLocks {
    pub(super) fn lock(&self, block: BlockId, timeout: Duration) -> Result<BlockLock<'_>> {
        let (mut held, deadline) = (self.held.lock(), clock::now() + timeout);
        while !held.insert(block) {
            if self.released.wait_until(&mut held, deadline).timed_out() {
                fail!(Unavailable, "earlier work on block {block} is still waiting for its disk");
            }
        }
        Ok(BlockLock { locks: self, block })
    }
}

impl Drop for BlockLock<'_> {
    fn drop(&mut self) {
        self.locks.held.lock().remove(&self.block);
        self.locks.released.notify_all();
    }
}
