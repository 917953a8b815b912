//! Calls to DataNodes over a pool of idle connections, and which nodes have failed lately.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_net::data::{Connection, Op};
use keelfs_net::transport::Transport;
use keelfs_os::clock;
use keelfs_proto::wire::{BlockRange, OpReply};
use keelfs_proto::{ErrorKind, NodeId, Result};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::timeout;

use super::exclusions::Exclusions;
use crate::types::DataNodeInfo;

/// How long readers try a failed node last: longer than it takes the NameNode to notice a silent
/// node and stop offering it.
const SUSPICION: Duration = Duration::from_secs(15);
/// How long an idle connection is kept. A DataNode keeps its end for longer.
const IDLE_MAX: Duration = Duration::from_secs(20);
const IDLE_CONNECTIONS_MAX: usize = 256;
/// How long a caller waits for another's handshake, before it makes its own all the same.
const DIAL_WAIT_MAX: Duration = Duration::from_millis(20);

pub(crate) struct DataNodePool {
    pub(crate) transport: Transport,
    pub(crate) io_timeout: Duration,
    /// The idle connections, oldest first, each with its address and the time of its last use.
    idle: Mutex<Vec<(String, Connection, Instant)>>,
    /// With TLS: for each address, those who need a connection to it.
    diallers: Mutex<HashMap<String, Arc<Dialler>>>,
    /// The nodes that readers try last.
    suspects: Mutex<HashMap<NodeId, Instant>>,
    /// The nodes that writers leave out.
    pub(crate) exclusions: Exclusions,
}

#[derive(Default)]
struct Dialler {
    /// Held while a connection is being opened.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Notified when a connection has become idle.
    returned: Notify,
}

impl DataNodePool {
    pub(crate) fn new(transport: Transport, io_timeout: Duration) -> DataNodePool {
        let (idle, diallers, suspects, exclusions) = Default::default();
        DataNodePool { transport, io_timeout, idle, diallers, suspects, exclusions }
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
        let (mut idle, mut dialling) = (self.take_idle(&node.address), None);
        if idle.is_none() && self.transport.is_encrypted() {
            (idle, dialling) = Box::pin(self.idle_or_turn_to_dial(&node.address)).await;
        }
        let result = loop {
            let (reused, started) = (idle.is_some(), clock::now());
            let connection = match idle.take() {
                Some(connection) => connection,
                None => {
                    let open = Connection::open(&self.transport, &node.address, self.io_timeout);
                    let _turn = dialling.take();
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

    /// A TLS handshake costs as much as ten small reads. So callers that come in a burst make one
    /// at a time, and those who wait take any connection that another caller has finished with.
    async fn idle_or_turn_to_dial(
        &self,
        address: &str,
    ) -> (Option<Connection>, Option<OwnedMutexGuard<()>>) {
        let dialler = {
            let mut diallers = self.diallers.lock();
            diallers.retain(|_, it| Arc::strong_count(it) > 1 || it.turn.try_lock().is_err());
            diallers.entry(address.into()).or_default().clone()
        };
        let mut turn = pin!(timeout(DIAL_WAIT_MAX, dialler.turn.clone().lock_owned()));
        loop {
            tokio::select! {
                biased;
                () = dialler.returned.notified() => {
                    if let Some(idle) = self.take_idle(address) {
                        return (Some(idle), None);
                    }
                }
                turn = &mut turn => {
                    let idle = self.take_idle(address);
                    let turn = turn.ok().filter(|_| idle.is_none());
                    return (idle, turn);
                }
            }
        }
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
        drop(idle);
        if self.transport.is_encrypted() {
            self.diallers.lock().get(address).inspect(|dialler| dialler.returned.notify_one());
        }
    }
}
