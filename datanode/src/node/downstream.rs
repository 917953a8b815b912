//! The connections from this node to the next node of each write pipeline. They are listed so that,
//! when the leader says that a DataNode has fallen silent, the pipelines through that node can fail
//! at once instead of waiting for `io_timeout`.

use std::net::Shutdown;
use std::sync::{Arc, Weak};

use keelfs_net::transport::Socket;
use keelfs_os::sync::Mutex;

/// A connection to the next node of a pipeline.
pub(crate) struct DownstreamConnection {
    pub(crate) address: String,
    pub(crate) socket: Socket,
}

/// All of this node's open connections to the next nodes of pipelines.
#[derive(Default)]
pub(crate) struct DownstreamConnections(Mutex<Vec<Weak<DownstreamConnection>>>);

impl DownstreamConnections {
    /// Lists a connection for as long as the result lives.
    pub(crate) fn add(&self, address: &str, socket: Socket) -> Arc<DownstreamConnection> {
        let connection = Arc::new(DownstreamConnection { address: address.into(), socket });
        let mut connections = self.0.lock();
        connections.retain(|connection| connection.strong_count() > 0);
        connections.push(Arc::downgrade(&connection));
        connection
    }

    /// Shuts down the connections to these addresses. Each of their pipelines fails, and blames
    /// that peer.
    pub(crate) fn cut(&self, addresses: &[String]) {
        if addresses.is_empty() {
            return;
        }
        for connection in self.0.lock().iter().filter_map(Weak::upgrade) {
            if addresses.contains(&connection.address) {
                // A shutdown fails only if the connection has ended already.
                let _ = connection.socket.tcp().shutdown(Shutdown::Both);
            }
        }
    }
}
