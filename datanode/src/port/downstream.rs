//! The connections from this node to the next node of each pipeline, so that those to a peer which
//! the leader has found silent can be cut without waiting for `io_timeout`.

use std::net::Shutdown;
use std::sync::{Arc, Weak};

use keelfs_net::transport::Socket;
use parking_lot::Mutex;

/// A connection to the next node of a pipeline.
pub(super) struct Hop {
    pub(super) address: String,
    pub(super) socket: Socket,
}

#[derive(Default)]
pub(crate) struct Downstream(Mutex<Vec<Weak<Hop>>>);

impl Downstream {
    /// The connection is listed for as long as the result lives.
    pub(super) fn add(&self, address: &str, socket: Socket) -> Arc<Hop> {
        let hop = Arc::new(Hop { address: address.into(), socket });
        let mut hops = self.0.lock();
        hops.retain(|hop| hop.strong_count() > 0);
        hops.push(Arc::downgrade(&hop));
        hop
    }

    /// Each pipeline through one of these peers fails at once, and blames that peer.
    pub(crate) fn cut(&self, addresses: &[String]) {
        if addresses.is_empty() {
            return;
        }
        for hop in self.0.lock().iter().filter_map(Weak::upgrade) {
            if addresses.contains(&hop.address) {
                // It fails only if the connection has ended already.
                let _ = hop.socket.tcp().shutdown(Shutdown::Both);
            }
        }
    }
}
