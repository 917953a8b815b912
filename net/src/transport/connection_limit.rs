//! A limit on connections, of which no single address can take all.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use keelfs_proto::{Result, fail};

/// Clones share it.
#[derive(Clone, Debug)]
pub struct ConnectionLimit {
    most: usize,
    /// In all, and by address.
    taken: Arc<Mutex<(usize, HashMap<IpAddr, usize>)>>,
}

/// It is given back on drop.
#[derive(Debug)]
pub struct ConnectionPermit(ConnectionLimit, IpAddr);

impl ConnectionLimit {
    pub fn new(most: usize) -> ConnectionLimit {
        ConnectionLimit { most, taken: Arc::default() }
    }

    pub fn take(&self, peer: IpAddr) -> Result<ConnectionPermit> {
        let ((total, by_peer), most) = (&mut *self.taken.lock(), self.most);
        if *total >= most || by_peer.get(&peer).is_some_and(|count| *count >= most / 2) {
            fail!(
                Unavailable,
                "the node has reached its limit of {most} connections, or of half as many from one address"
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
