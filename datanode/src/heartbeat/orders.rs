//! Carrying out the leader's orders: fence, close, delete and copy.
//!
//! # The ordering of orders and block reports
//!
//! An order is decided on the reports that the leader had, and things may change before it is
//! carried out. Take a block with replicas on A, B, C and D, of which the leader orders D's
//! deleted. A new leader is elected, still counts four replicas, and orders A's deleted. Both
//! orders look safe, and together they leave too few.
//!
//! Three rules prevent this.
//!
//! 1. **The orders in a reply are carried out, or dropped, before the next heartbeat to that
//!    NameNode, and that heartbeat reports what they changed.** So a leader that has the next
//!    heartbeat knows that none of its earlier deletes is still to come.
//! 2. **Orders from an earlier Raft term than the latest that the node has seen are dropped.** Each
//!    heartbeat states that term, which is read before the block report is composed. So when D's
//!    heartbeat states the new leader's term, D has either deleted its replica and reported that,
//!    or will never obey the old leader. Until then the new leader cannot rely on D's replica.
//! 3. **A replica that has changed since the heartbeat was composed is not deleted.** Suppose that
//!    a heartbeat reports a corrupt replica, and a good copy replaces that replica while the call
//!    is in flight. The reply's order to delete means the old replica, and must spare the new one.
//!
//! Copies are the exception to rule 1. They take long and can only add a replica, so they are
//! [queued](super::copy_queue), and a later heartbeat reports each result.
//!
//! # Hung disks
//!
//! Rule 1 makes a heartbeat wait for deletes, but a node whose heartbeats waited for one hung disk
//! would be declared dead with all its good disks. So each volume's share of the orders runs on a
//! thread of its own, and the heartbeat waits for those threads for at most [`ORDERS_TIME_MAX`]. It
//! then [expires](OrderValidity) the orders, after which a late thread can take no more replicas
//! out of the table. The leader sees in the next report what was left undone, and orders it again.

use std::sync::Arc;
use std::time::Duration;

use keelfs_os::channel;
use keelfs_os::clock;
use keelfs_os::sync::Mutex;
use keelfs_os::thread::spawn_blocking;
use keelfs_proto::wire::{FencedReplica, HeartbeatResponse, VolumeCondition};
use keelfs_proto::{BlockId, ErrorKind, Generation};
use tracing::warn;

use super::copy_queue::CopyQueue;
use crate::copy::CopyOrder;
use crate::node::DataNode;
use crate::store::{OrderValidity, PendingReport, ReplicaStore, TableVersion};
use crate::volume::Volume;

/// How long the next heartbeat waits for the orders of a reply. Syncing and deleting must not make
/// the node look silent.
const ORDERS_TIME_MAX: Duration = Duration::from_millis(200);

/// Carries out the orders of whichever NameNode leads. The links to all NameNodes share it.
pub(super) struct OrderExecutor {
    node: Arc<DataNode>,
    /// The latest Raft term that any NameNode's orders had. It is locked while orders are carried
    /// out, so those of two leaders never interleave.
    term: Mutex<u64>,
    copies: Arc<CopyQueue>,
}

/// An order that concerns one replica.
#[derive(Clone, Copy)]
enum ReplicaOrder {
    Fence(BlockId, Generation),
    Close(BlockId),
    Delete(BlockId),
}

impl OrderExecutor {
    pub(super) fn new(node: Arc<DataNode>) -> OrderExecutor {
        OrderExecutor { copies: CopyQueue::new(node.clone()), node, term: Mutex::default() }
    }

    /// The latest term. If orders are being carried out, this waits until they have expired.
    pub(super) fn term(&self) -> u64 {
        *self.term.lock()
    }

    pub(super) fn running_copies(&self) -> u32 {
        self.copies.running()
    }

    /// Carries out a reply's orders, and returns the answers to its fences. `version` is that of
    /// the replica table in the heartbeat that the reply answers. `leader` is the next report to
    /// the NameNode that replied.
    pub(super) fn execute(
        &self,
        orders: HeartbeatResponse,
        version: TableVersion,
        leader: &Arc<PendingReport>,
    ) -> Vec<FencedReplica> {
        let mut term = self.term.lock();
        if orders.term < *term {
            return Vec::new();
        }
        if orders.term > std::mem::replace(&mut *term, orders.term) {
            self.copies.drop_waiting();
            leader.wake.notify_one();
        }
        let fences = orders
            .fences
            .into_iter()
            .map(|fence| ReplicaOrder::Fence(BlockId(fence.block), Generation(fence.generation)));
        let closes = orders.closes.into_iter().map(BlockId).map(ReplicaOrder::Close);
        let deletes = orders.deletes.into_iter().map(BlockId).map(ReplicaOrder::Delete);
        let fenced = self.carry_out(fences.chain(closes).chain(deletes), version);
        self.copies.submit(orders.copies.into_iter().map(CopyOrder::from), leader);
        fenced
    }

    /// Runs each volume's orders on a thread, and returns the answers to fences that came in time.
    fn carry_out(
        &self,
        orders: impl Iterator<Item = ReplicaOrder>,
        version: TableVersion,
    ) -> Vec<FencedReplica> {
        let (store, deadline) = (&self.node.store, clock::now() + ORDERS_TIME_MAX);
        let validity = Arc::new(OrderValidity::new(version));
        let (mut fenced, mut by_volume) =
            (Vec::new(), Vec::<(Arc<Volume>, Vec<ReplicaOrder>)>::new());
        for order in orders {
            match store.volume_of(order.block()) {
                None => fenced.extend(order.carry_out_without_disk(store, &validity)),
                Some(volume) if volume.is_hung() && volume.is_lost() => {
                    // A disk that has hung, unlike one that has failed, may come back with the only
                    // copy of flushed bytes. So its fence gets no answer, and the leader waits for
                    // this node unless another one has those bytes.
                    let may_come_back = volume.condition() == VolumeCondition::Hung;
                    let answer = order.carry_out_without_disk(store, &validity);
                    fenced.extend(answer.filter(|_| !may_come_back));
                }
                Some(volume) => {
                    match by_volume.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &volume)) {
                        Some((_, share)) => share.push(order),
                        None => by_volume.push((volume, vec![order])),
                    }
                }
            }
        }
        let (answer, answers) = channel::channel();
        for (volume, share) in by_volume {
            // A volume that is still busy with earlier orders gets no second thread.
            let Ok(permit) = volume.orders.clone().try_acquire_owned() else { continue };
            let (node, validity, answer) = (self.node.clone(), validity.clone(), answer.clone());
            spawn_blocking(move || {
                for order in share.into_iter().take_while(|_| !validity.has_expired()) {
                    if let Some(fenced) = order.carry_out(&node.store, &validity) {
                        // If the answer comes too late, the leader repeats the fence.
                        let _ = answer.send(fenced);
                    }
                }
                volume.refresh_space();
                drop((permit, answer));
            });
        }
        drop(answer);
        let time_left = || deadline.saturating_duration_since(clock::now());
        fenced.extend(std::iter::from_fn(|| answers.recv_timeout(time_left()).ok()));
        validity.expire();
        fenced
    }
}

impl ReplicaOrder {
    fn block(self) -> BlockId {
        match self {
            ReplicaOrder::Fence(block, _)
            | ReplicaOrder::Close(block)
            | ReplicaOrder::Delete(block) => block,
        }
    }

    /// Returns the answer, if the order is a fence that has taken effect.
    fn carry_out(self, store: &ReplicaStore, validity: &OrderValidity) -> Option<FencedReplica> {
        let block = self.block();
        match self {
            ReplicaOrder::Fence(_, generation) => {
                return match store.fence(block, generation) {
                    Ok(replica) => Some(FencedReplica {
                        replica: Some(replica.report(block)),
                        generation: generation.0,
                        visible: replica.visible.min(replica.synced),
                        interrupted: replica.is_interrupted(),
                    }),
                    Err(error) if error.kind() == ErrorKind::Unavailable => None,
                    Err(_) => Some(without_replica(store, block, generation)),
                };
            }
            // If closing fails, the block stays open, and the leader repeats the order.
            ReplicaOrder::Close(_) => drop(store.finish(block)),
            ReplicaOrder::Delete(_) => {
                if let Err(error) = store.delete(block, validity) {
                    warn!(%block, %error, "cannot delete a replica");
                }
            }
        }
        None
    }

    /// Carries out the order for a block that has no replica here, or whose replica is on a lost
    /// volume. This never waits.
    fn carry_out_without_disk(
        self,
        store: &ReplicaStore,
        validity: &OrderValidity,
    ) -> Option<FencedReplica> {
        match self {
            ReplicaOrder::Fence(block, generation) => store
                .fence_without_disk(block, generation)
                .then(|| without_replica(store, block, generation)),
            ReplicaOrder::Close(_) => None,
            ReplicaOrder::Delete(block) => {
                store.delete_without_disk(block, validity);
                None
            }
        }
    }
}

/// The answer to a fence from a node that has no bytes of the block to offer.
fn without_replica(store: &ReplicaStore, block: BlockId, generation: Generation) -> FencedReplica {
    FencedReplica {
        replica: Some(store.report(block)),
        generation: generation.0,
        visible: 0,
        interrupted: true,
    }
}
