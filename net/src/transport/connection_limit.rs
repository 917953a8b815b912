//! A limit on connections, of which no single address can take all.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use keelfs_proto::{Result, fail};

/// Counts open connections. One address may have at most half of the limit. Clones share the
/// counts.
#[derive(Clone, Debug)]
pub struct ConnectionLimit {
    limit: usize,
    /// The number of open connections, in all and for each address.
    taken: Arc<Mutex<(usize, HashMap<IpAddr, usize>)>>,
}

/// One connection's share of a limit, which is given back on drop.
#[derive(Debug)]
pub struct ConnectionPermit(ConnectionLimit, IpAddr);

impl ConnectionLimit {
    pub fn new(limit: usize) -> ConnectionLimit {
        ConnectionLimit { limit, taken: Arc::default() }
    }

    pub fn take(&self, peer: IpAddr) -> Result<ConnectionPermit> {
        let ((total, by_peer), limit) = (&mut *self.taken.lock(), self.limit);
        if *total >= limit || by_peer.get(&peer).is_some_and(|count| *count >= limit / 2) {
            fail!(
                Unavailable,
                "the node has reached its limit of {limit} connections, or of half as many from one address"
            );
        }
        *total += 1;
        *by_peer.entry(peer).or_default() += 1;
        Ok(ConnectionPermit(self.clone(), peer))
    }

    pub fn taken(&self) -> usize {
        self.taken.lock().0
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let (total, by_peer) = &mut *self.0.taken.lock();
        *total -= 1;
        if *by_peer.entry(self.1).and_modify(|count| *count -= 1).or_default() == 0 {
            by_peer.remove(&self.1);
        }
    }
}
