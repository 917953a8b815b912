//! Short-circuit reads: reading a replica's files directly when its DataNode is on this machine.
//!
//! # The problem
//!
//! Jobs are scheduled beside their input, so most of their reads come from the local DataNode.
//! Through a socket, each byte is copied once more, and each request wakes a thread of the node.
//!
//! # The design
//!
//! The client shows the node its grant for a block, and the node passes back the open files of the
//! replica and of its checksums. The client then reads and verifies the bytes itself. Since the
//! files give access to the whole replica, the node passes them only for a grant that covers all of
//! it. A small file in a pack is therefore read through the node.
//!
//! Say that a task reads a local block of 128 MiB in pieces of 2 MiB. The first piece asks the node
//! for the files, and this cache keeps them. The other 63 pieces make no request at all, unless
//! [`CACHE_TIME`] passes first.
//!
//! # Invariants
//!
//! - A short-circuit read is only a shortcut. If the node refuses, or the files turn out to be
//!   short or damaged, the same range is read through the node, which finds out why and reports it.
//!   The only error is that the node or its disk does not answer, since asking the node would then
//!   cost the same wait again.
//! - An open file keeps the space of a deleted replica, so an entry goes after [`CACHE_TIME`],
//!   however often it is used.
//! - No thread of the runtime waits for a disk. Only a small range that is in the page cache is
//!   read in place. Any other goes to one of at most [`WAITING_READS_MAX`] blocking threads.
//! - A node that turns out to be on another machine is never asked again.
//!
//! # Why not open the files by their paths?
//!
//! The reader would need the right to read the node's volumes, and so every user's blocks.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelfs_net::data::{Connection, ShortCircuitReplica};
use keelfs_os::clock;
use keelfs_proto::{BlockId, ErrorKind, NodeId, Result, fail};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::hedge::{Progress, RANGE_PROGRESS};
use super::pool::DataNodePool;
use super::read_order::ReadOrder;
use crate::types::{DataNodeInfo, Extent};

/// The most replicas that the clients of one process have open. In full blocks that is 1 TiB.
const REPLICAS_MAX: u64 = 8192;
/// How long a replica's files, or a node's refusal to pass them, are kept.
const CACHE_TIME: Duration = Duration::from_secs(10);
/// A cached replica gives way to another only after this long unused. Otherwise, random reads of a
/// file with more blocks than the cache holds would each have to ask for files.
const IDLE_MIN: Duration = Duration::from_secs(1);
/// A range of up to this size is read on the caller's thread if it is in the page cache, since that
/// is faster than waking a blocking thread.
const INLINE_BYTES_MAX: u64 = 64 * 1024;
/// The most reads that may wait for a disk at once. Each holds a blocking thread, for good if the
/// disk hangs. Further reads go through the DataNode.
const WAITING_READS_MAX: usize = 64;

/// A permit for each replica that the process may have open. Each takes two file descriptors, and
/// all together take at most a quarter of the process's limit on those.
static DESCRIPTORS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new((limit / 8).min(REPLICAS_MAX) as usize).into()
});

type ReplicaKey = (NodeId, BlockId);
/// A DataNode's answer to the request for a replica's files, which is `None` if the node declined.
/// Concurrent readers share one request, and so also its error.
type CachedAnswer = Arc<OnceCell<Result<Option<Arc<OpenReplica>>>>>;

/// The permit for the two descriptors of one replica.
type Descriptors = Arc<OwnedSemaphorePermit>;

struct OpenReplica {
    files: ShortCircuitReplica,
    order: Arc<ReadOrder>,
    /// Shared with the slot, which a read on a hung disk can outlast.
    _descriptors: Descriptors,
}

/// The replicas whose files this client has open.
pub(crate) struct ShortCircuitCache {
    table: Arc<Mutex<ReplicaTable>>,
    threads: Arc<Semaphore>,
    runtime: Handle,
}

struct ReplicaTable {
    slots: HashMap<ReplicaKey, Slot>,
    remote_nodes: HashSet<NodeId>,
    descriptors: Arc<Semaphore>,
    /// When idle slots were last dropped, which takes a pass over them all.
    swept: Option<Instant>,
}

#[derive(Clone)]
struct Slot {
    answer: CachedAnswer,
    used: Instant,
    descriptors: Descriptors,
}

impl ShortCircuitCache {
    /// The shortest extent that is worth a short-circuit read. For less, reading through the
    /// DataNode is faster than asking for the files.
    pub(crate) const EXTENT_BYTES_MIN: u64 = 1 << 20;

    pub(crate) fn new(runtime: Handle) -> ShortCircuitCache {
        let threads = Semaphore::new(WAITING_READS_MAX).into();
        let table = Mutex::new(ReplicaTable::new(DESCRIPTORS.clone())).into();
        ShortCircuitCache { table, threads, runtime }
    }

    /// Reads `extent` from the files of its replica on `node`. `None` means that the node must be
    /// asked for the bytes. An error means that the node or its disk does not answer.
    pub(crate) async fn read(
        &self,
        nodes: &DataNodePool,
        node: &DataNodeInfo,
        (extent, grant): (Extent, &Bytes),
        progress: &Progress,
    ) -> Result<Option<Bytes>> {
        let Some(replica) = self.replica(nodes, node, extent.block, grant).await? else {
            return Ok(None);
        };
        let data = self.read_files(nodes, node, replica, extent, progress).await?;
        Ok(data.inspect(|_| _ = progress.fetch_add(RANGE_PROGRESS, Ordering::Relaxed)))
    }

    /// The cached replica, for which the node is asked if need be.
    async fn replica(
        &self,
        nodes: &DataNodePool,
        node: &DataNodeInfo,
        block: BlockId,
        grant: &Bytes,
    ) -> Result<Option<Arc<OpenReplica>>> {
        // The limit on descriptors is the host's, and must not steer a simulated run.
        if keelfs_os::is_simulated() {
            return Ok(None);
        }
        let (key, table) = ((node.id, block), &self.table);
        let Some((slot, is_new)) = table.lock().find_or_add(key, clock::now()) else {
            return Ok(None);
        };
        if is_new {
            let table = Arc::downgrade(table);
            self.runtime.spawn(async move {
                sleep(CACHE_TIME).await;
                table.upgrade().and_then(|table| table.lock().slots.remove(&key));
            });
        }
        let request = || Box::pin(self.request_files(nodes, node, grant, slot.descriptors));
        let answer = slot.answer.get_or_init(request).await;
        answer.clone().inspect_err(|_| drop(table.lock().slots.remove(&key)))
    }

    async fn request_files(
        &self,
        nodes: &DataNodePool,
        node: &DataNodeInfo,
        grant: &Bytes,
        _descriptors: Descriptors,
    ) -> Result<Option<Arc<OpenReplica>>> {
        let exchange = |mut connection: Connection| async move {
            if !connection.is_local() {
                self.table.lock().remote_nodes.insert(node.id);
                return Ok((None, connection));
            }
            Ok((connection.short_circuit(grant.clone()).await?, connection))
        };
        match nodes.exchange(node, exchange).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            files => {
                let open =
                    |files| Arc::new(OpenReplica { files, order: Arc::default(), _descriptors });
                Ok(files.ok().flatten().map(open))
            }
        }
    }

    async fn read_files(
        &self,
        nodes: &DataNodePool,
        node: &DataNodeInfo,
        replica: Arc<OpenReplica>,
        extent: Extent,
        progress: &Progress,
    ) -> Result<Option<Bytes>> {
        let Extent { block, block_offset: offset, length, .. } = extent;
        if length <= INLINE_BYTES_MAX
            && let Ok(data) = replica.files.read_cached(offset, length)
        {
            // A caller that never has to wait would keep its thread from every other task.
            tokio::task::coop::consume_budget().await;
            return Ok(Some(data));
        }
        let Ok(thread) = self.threads.clone().try_acquire_owned() else { return Ok(None) };
        let (progress, place) = (progress.clone(), replica.order.join(offset..offset + length));
        #[allow(clippy::disallowed_methods, reason = "a simulation makes no short-circuit reads")]
        let read = self.runtime.spawn_blocking(move || {
            let _thread = thread;
            if replica.files.is_cold() {
                place.wait();
            }
            let mut place = Some(place);
            replica.files.read(offset, length, |bytes, steps_left| {
                progress.fetch_add(bytes, Ordering::Relaxed);
                // The kernel has read ahead past this range by now, and the next read's thread
                // takes about as long to wake as the last step does.
                place.take_if(|_| steps_left <= 1);
            })
        });
        let outcome = timeout(nodes.io_timeout, read).await;
        if let Ok(Ok(Ok(data))) = outcome {
            return Ok(Some(data));
        }
        // The files are of no use. Remember a refusal in their place, until the entry expires.
        if let Some(slot) = self.table.lock().slots.get_mut(&(node.id, block)) {
            slot.answer = Arc::new(OnceCell::new_with(Some(Ok(None))));
        }
        if outcome.is_err() {
            nodes.suspect(node.id);
            fail!(Unavailable, "the disk of DataNode {} does not answer", node.name);
        }
        Ok(None)
    }
}

impl ReplicaTable {
    fn new(descriptors: Arc<Semaphore>) -> ReplicaTable {
        let (slots, remote_nodes) = Default::default();
        ReplicaTable { slots, remote_nodes, descriptors, swept: None }
    }

    /// Returns the slot and whether it is new, or `None` if the node is remote or the table is
    /// full.
    fn find_or_add(&mut self, key: ReplicaKey, now: Instant) -> Option<(Slot, bool)> {
        if self.remote_nodes.contains(&key.0) {
            return None;
        } else if let Some(slot) = self.slots.get_mut(&key) {
            slot.used = now;
            return Some((slot.clone(), false));
        }
        let is_sweep_due = self.swept.is_none_or(|swept| now - swept >= IDLE_MIN / 8);
        if self.descriptors.available_permits() == 0 && is_sweep_due {
            self.slots.retain(|_, slot| now - slot.used < IDLE_MIN);
            self.swept = Some(now);
        }
        let descriptors = self.descriptors.clone().try_acquire_owned().ok()?.into();
        let slot = Slot { answer: CachedAnswer::default(), used: now, descriptors };
        self.slots.insert(key, slot.clone());
        Some((slot, true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_idle_replica_gives_way() {
        let (mut table, start) = (ReplicaTable::new(Semaphore::new(64).into()), Instant::now());
        let mut is_new = |block, now| {
            table.find_or_add((NodeId(1), BlockId(block)), now).map(|(_, is_new)| is_new)
        };
        assert!((0..64).all(|block| is_new(block, start) == Some(true)));
        assert_eq!([5, 99].map(|block| is_new(block, start + IDLE_MIN / 2)), [Some(false), None]);
        let later = [99, 5, 6].map(|block| is_new(block, start + IDLE_MIN));
        assert_eq!(later, [true, false, true].map(Some));
    }
}
