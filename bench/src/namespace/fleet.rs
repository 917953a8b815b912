//! Simulated DataNodes, which store no bytes but send heartbeats and block reports as real ones do.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use keelfs_net::grpc;
use keelfs_net::services::cluster_client::ClusterClient;
use keelfs_net::token::Secret;
use keelfs_proto::wire::{DataNodeIdentity, HeartbeatRequest, Replica, ReplicaState, Space};
use tokio::task::JoinSet;

/// The length of the shortest block that the simulated DataNodes report.
pub(super) const BLOCK_BYTES_MIN: u64 = 100_000_000;

/// The length of a block. Lengths differ, since equal ones would take less of the NameNode's memory.
pub(super) fn block_length(block: u64) -> u64 {
    BLOCK_BYTES_MIN + (block.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 39)
}

pub(super) const NODES: usize = 100;
const RACKS: usize = 10;
const REPORT_PAGE: usize = 4000;

pub(super) struct Fleet {
    /// The blocks of each node, in the order in which they came.
    blocks: Vec<Arc<Mutex<Vec<u64>>>>,
    _tasks: JoinSet<Result<()>>,
}

impl Fleet {
    pub(super) fn start(namenode: &str, secret: &Secret) -> Fleet {
        let blocks: Vec<_> = (0..NODES).map(|_| Arc::default()).collect();
        let tasks = blocks.iter().enumerate().map(|(index, own)| {
            converse(index, Arc::clone(own), namenode.into(), secret.node_token())
        });
        Fleet { _tasks: tasks.collect(), blocks }
    }

    pub(super) fn store(&self, name: &str, block: u64) {
        let index: usize = name[2..].parse().expect("the name is one of ours");
        self.blocks[index].lock().expect("no holder panics").push(block);
    }
}

/// Sends one simulated DataNode's heartbeats, with full and incremental block reports. The node
/// acknowledges an order to delete a block, but would list the block again in a later full report.
async fn converse(
    index: usize,
    blocks: Arc<Mutex<Vec<u64>>>,
    namenode: String,
    token: String,
) -> Result<()> {
    let mut client = ClusterClient::new(
        keelfs_net::transport::Transport::default().channel(&grpc::endpoint(&namenode)?),
    );
    let identity = DataNodeIdentity {
        uuid: (index as u128).to_be_bytes().to_vec().into(),
        name: format!("dn{index}"),
        // Nothing connects to this address.
        address: format!("dn{index}.invalid:7421"),
        host: format!("dn{index}"),
        location: format!("/rack{}", index % RACKS),
    };
    let space = Space { capacity: 1 << 50, used: 0, available: 1 << 50 };
    let mut base = HeartbeatRequest {
        identity: Some(identity),
        space: Some(space),
        member: 1,
        level_max: keelfs_proto::level::LEVEL_MAX,
        ..HeartbeatRequest::default()
    };
    let (mut told, mut is_full_report, mut deleted) = (0, true, Vec::new());
    loop {
        let page: Vec<u64> = blocks.lock().expect("no holder panics")[told..]
            .iter()
            .copied()
            .take(REPORT_PAGE)
            .collect();
        let stored = page.iter().map(|block| Replica {
            block: *block,
            length: block_length(*block),
            ..Replica::default()
        });
        let absent = deleted.drain(..).map(|block| Replica {
            block,
            length: 0,
            state: ReplicaState::Absent.into(),
        });
        base.sequence += 1;
        let beat = HeartbeatRequest {
            replicas: stored.chain(absent).collect(),
            full_report_starts: is_full_report && told == 0,
            full_report_ends: is_full_report && page.len() < REPORT_PAGE,
            ..base.clone()
        };
        let mut pause = Duration::from_millis(250);
        if let Ok(orders) =
            client.heartbeat(grpc::request(beat, &token)?).await.map(|reply| reply.into_inner())
        {
            (base.namespace, base.term) = (orders.namespace, base.term.max(orders.term));
            if orders.accepted {
                (told, deleted) = (told + page.len(), orders.deletes);
                is_full_report &= page.len() == REPORT_PAGE;
                if orders.wants_full_report && !is_full_report {
                    (told, is_full_report) = (0, true);
                }
                pause = Duration::from_millis(if is_full_report || !deleted.is_empty() {
                    5
                } else {
                    1000
                });
            }
        }
        tokio::time::sleep(pause).await;
    }
}
