//! A proxy between DataNodes and NameNodes, with which a test can record, delay, alter and resend
//! heartbeats, and the block reports and orders that they carry.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use keelfs_net::grpc;
use keelfs_net::services::cluster_client::ClusterClient;
use keelfs_net::services::cluster_server::{self, ClusterServer};
use keelfs_proto::wire::{HeartbeatRequest, HeartbeatResponse};
use tokio::task::JoinSet;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use super::Port;
use super::cluster::Cluster;

/// Decides whether a heartbeat may pass. It is called with the request on the way to the NameNode,
/// and with the request and the reply on the way back. While it returns false, the message is held
/// and the gate is polled.
type Gate = Box<dyn FnMut(&HeartbeatRequest, Option<&mut HeartbeatResponse>) -> bool + Send>;

pub(crate) struct HeartbeatProxy {
    shared: Arc<ProxyState>,
    lines: Vec<NameNodeLink>,
    _servers: JoinSet<()>,
}

#[derive(Default)]
struct ProxyState {
    gate: Mutex<Option<Gate>>,
    /// The recorded heartbeats that carried a block report.
    reports: Mutex<Vec<HeartbeatRequest>>,
}

/// The proxy's link to one NameNode.
#[derive(Clone)]
struct NameNodeLink {
    shared: Arc<ProxyState>,
    client: ClusterClient<Channel>,
    token: String,
}

impl HeartbeatProxy {
    /// Puts the proxy in place from the DataNodes' next start. They then run no tasks and no
    /// compactor.
    pub(crate) fn install(cluster: &Cluster) -> HeartbeatProxy {
        let (shared, mut servers) = (Arc::<ProxyState>::default(), JoinSet::new());
        let (mut lines, mut addresses) = (Vec::new(), Vec::new());
        for address in cluster.addresses() {
            let client = ClusterClient::new(
                keelfs_net::transport::Transport::default()
                    .channel(&grpc::endpoint(&address).unwrap()),
            );
            let line =
                NameNodeLink { shared: shared.clone(), client, token: cluster.secret.node_token() };
            let (port, service) = (Port::claim(), ClusterServer::new(line.clone()));
            addresses.push(port.address());
            lines.push(line);
            servers.spawn(async move {
                let server = tonic::transport::Server::builder().add_service(service);
                server.serve(port.address().parse().unwrap()).await.unwrap();
            });
        }
        for node in &cluster.datanodes {
            cluster.configure(node, |file| file["namenodes"] = addresses.clone().into());
            ["task_slots", "compaction_rate"].into_iter().for_each(|key| cluster.set(node, key, 0));
        }
        HeartbeatProxy { shared, lines, _servers: servers }
    }

    pub(crate) fn set_gate(
        &self,
        gate: impl FnMut(&HeartbeatRequest, Option<&mut HeartbeatResponse>) -> bool + Send + 'static,
    ) {
        *self.shared.gate.lock().unwrap() = Some(Box::new(gate));
    }

    pub(crate) fn open_gate(&self) {
        *self.shared.gate.lock().unwrap() = None;
    }

    pub(crate) fn reports(&self) -> Vec<HeartbeatRequest> {
        self.shared.reports.lock().unwrap().clone()
    }

    /// Sends a recorded heartbeat again to the NameNode that it was meant for. The DataNode never
    /// sees the reply.
    pub(crate) async fn send_again(&self, beat: HeartbeatRequest) {
        self.lines[beat.member as usize - 1].send(beat).await.unwrap();
    }
}

impl NameNodeLink {
    async fn send(&self, beat: HeartbeatRequest) -> Result<HeartbeatResponse, Status> {
        Ok(self
            .client
            .clone()
            .heartbeat(grpc::request(beat, &self.token).unwrap())
            .await?
            .into_inner())
    }

    async fn wait(&self, beat: &HeartbeatRequest, mut orders: Option<&mut HeartbeatResponse>) {
        while self
            .shared
            .gate
            .lock()
            .unwrap()
            .as_mut()
            .is_some_and(|gate| !gate(beat, orders.as_deref_mut()))
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

#[tonic::async_trait]
impl cluster_server::Cluster for NameNodeLink {
    async fn heartbeat(
        &self,
        request: Request<HeartbeatRequest>,
    ) -> Result<Response<HeartbeatResponse>, Status> {
        let beat = request.into_inner();
        if beat.full_report_starts || !beat.replicas.is_empty() {
            self.shared.reports.lock().unwrap().push(beat.clone());
        }
        self.wait(&beat, None).await;
        let mut orders = self.send(beat.clone()).await?;
        self.wait(&beat, Some(&mut orders)).await;
        Ok(Response::new(orders))
    }
}
