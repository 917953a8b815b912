//! The DataNodes that have lately failed this client's writes, which its new blocks leave out.
//!
//! A node that was down is taken back as soon as it answers again. Otherwise a rolling restart
//! would leave a writer with every node excluded in turn, and its blocks with too few replicas.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use keelfs_os::clock;
use keelfs_proto::NodeId;
use parking_lot::Mutex;

/// How long writers leave out a node that has failed. It is longer than the NameNode takes to
/// notice a silent node and stop offering it.
const EXCLUSION: Duration = Duration::from_secs(15);

/// When each node last failed.
#[derive(Default)]
pub(crate) struct Exclusions(Mutex<HashMap<NodeId, Instant>>);

impl Exclusions {
    pub(crate) fn nodes(&self) -> Vec<NodeId> {
        let mut nodes = self.0.lock();
        nodes.retain(|_, since| clock::since(*since) < EXCLUSION);
        nodes.keys().copied().collect()
    }

    /// Returns whether the node was excluded already.
    pub(crate) fn add(&self, node: NodeId, now: Instant) -> bool {
        self.0.lock().insert(node, now).is_some_and(|since| clock::since(since) < EXCLUSION)
    }

    /// Whether the exclusion that began at `since` is still in force.
    pub(crate) fn stands(&self, node: NodeId, since: Instant) -> bool {
        clock::since(since) < EXCLUSION && self.0.lock().get(&node) == Some(&since)
    }

    /// Does nothing if the node has failed again after `since`.
    pub(crate) fn lift(&self, node: NodeId, since: Instant) {
        self.0.lock().retain(|other, at| (*other, *at) != (node, since));
    }
}
