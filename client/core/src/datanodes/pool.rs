//! Calls to DataNodes over a pool of idle connections, and which nodes have failed lately.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use keelfs_net::data::{Connection, Op};
use keelfs_net::transport::Transport;
use keelfs_os::clock;
use keelfs_proto::wire::{BlockRange, OpReply};
use keelfs_proto::{ErrorKind, NodeId, Result};
use parking_lot::Mutex;

use super::exclusions::Exclusions;
use crate::types::DataNodeInfo;

/// How long readers try a failed node last: longer than it takes the NameNode to notice a silent
/// node and stop offering it.
const SUSPICION: Duration = Duration::from_secs(15);
/// How long an idle connection is kept. A DataNode keeps its end for longer.
const IDLE_MAX: Duration = Duration::from_secs(20);
const IDLE_CONNECTIONS_MAX: usize = 256;

pub(crate) struct DataNodePool {
    pub(crate) transport: Transport,
    pub(crate) io_timeout: Duration,
    /// The idle connections, oldest first, each with its address and the time of its last use.
    idle: Mutex<Vec<(String, Connection, Instant)>>,
    /// The nodes that readers try last.
    suspects: Mutex<HashMap<NodeId, Instant>>,
    /// The nodes that writers leave out.
    pub(crate) exclusions: Exclusions,
}

impl DataNodePool {
    pub(crate) fn new(transport: Transport, io_timeout: Duration) -> DataNodePool {
        let (idle, suspects, exclusions) = Default::default();
        DataNodePool { transport, io_timeout, idle, suspects, exclusions }
    }

    /// Makes a call that has one reply.
    pub(crate) async fn call(
        &self,
        node: &DataNodeInfo,
        op: Op,
        range: &BlockRange,
    ) -> Result<OpReply> {
        let exchange = |mut connection: Connection| async move {
            Ok((connection.call(op, range).await?, connection))
        };
        self.exchange(node, exchange).await
    }

    /// Runs `exchange` on an idle connection or a new one, and keeps the connection if it succeeds.
    pub(crate) async fn exchange<T, F: Future<Output = Result<(T, Connection)>>>(
        &self,
        node: &DataNodeInfo,
        exchange: impl Fn(Connection) -> F,
    ) -> Result<T> {
        let mut idle = self.take_idle(&node.address);
        let result = loop {
            let (reused, started) = (idle.is_some(), clock::now());
            let connection = match idle.take() {
                Some(connection) => connection,
                None => {
                    let open = Connection::open(&self.transport, &node.address, self.io_timeout);
                    match Box::pin(open).await {
                        Ok(connection) => connection,
                        Err(error) => break Err(error),
                    }
                }
            };
            match exchange(connection).await {
                // An idle connection that fails at once was closed by a node that may be well.
                Err(error)
                    if reused
                        && error.kind() == ErrorKind::Unavailable
                        && clock::since(started) < self.io_timeout => {}
                result => break result,
            }
        };
        match result {
            Ok((value, connection)) => {
                self.keep_idle(&node.address, connection);
                Ok(value)
            }
            Err(error) => {
                if error.kind() == ErrorKind::Unavailable {
                    self.suspect(node.id);
                }
                Err(error.context(format_args!("DataNode {}", node.name)))
            }
        }
    }

    /// Has readers avoid a node for a while.
    pub(crate) fn suspect(&self, node: NodeId) {
        self.suspects.lock().insert(node, clock::now());
    }

    pub(crate) fn suspects(&self) -> Vec<NodeId> {
        let mut suspects = self.suspects.lock();
        suspects.retain(|_, since| clock::since(*since) < SUSPICION);
        suspects.keys().copied().collect()
    }

    fn take_idle(&self, address: &str) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let expired = idle.partition_point(|(_, _, since)| clock::since(*since) > IDLE_MAX);
        idle.drain(..expired);
        let newest = idle.iter().rposition(|(to, _, _)| to == address)?;
        Some(idle.remove(newest).1)
    }

    fn keep_idle(&self, address: &str, connection: Connection) {
        let mut idle = self.idle.lock();
        if idle.len() == IDLE_CONNECTIONS_MAX {
            idle.remove(0);
        }
        idle.push((address.to_owned(), connection, clock::now()));
    }
}
