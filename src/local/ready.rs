//! Starting the nodes that are down, and waiting until a write would succeed.

use std::net::TcpListener;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use keelfs_client::{Admin, ClusterReport, ErrorKind, MemberState, NodeState};
use tokio::time::sleep;

use super::cluster::{Cluster, POLL_INTERVAL};
use super::plan::{Node, Role};
use super::process::{Lifetime, Process, is_doomed};

/// Long enough to load a large namespace on a busy machine.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Short, because a node that dies is noticed only between calls.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// A killed node's port can stay bound for a moment after its lock is gone.
const PORT_TIMEOUT: Duration = Duration::from_secs(2);

/// A node that is being waited for.
struct Watched {
    node: Node,
    process: Process,
    /// `None` while the node runs from an earlier start.
    launch: Option<Launch>,
}

struct Launch {
    child: Child,
    at: Instant,
    log_offset: u64,
}

/// On failure, kills the nodes that it started and leaves the others as they were.
pub(super) async fn bring_up(cluster: &Cluster, lifetime: Lifetime) -> Result<ClusterReport> {
    let admin = Admin::new(cluster.client_config()?.with_timeout(CALL_TIMEOUT))?;
    let watch = |node| Watched { process: cluster.process(&node), node, launch: None };
    let mut nodes: Vec<_> = cluster.plan.nodes().into_iter().map(watch).collect();
    let outcome = wait(&admin, &mut nodes, lifetime).await;
    if outcome.is_err() {
        for mut launch in nodes.into_iter().filter_map(|watched| watched.launch) {
            // The first failure is the one to report.
            let _ = launch.child.kill().and_then(|()| launch.child.wait());
        }
    }
    finalize_upgrade(cluster, outcome?).await
}

/// All nodes of a local cluster are one executable, so its upgrade needs no operator. A node that
/// still runs from an earlier start may be of the old release, and then the next start finalizes.
async fn finalize_upgrade(cluster: &Cluster, report: ClusterReport) -> Result<ClusterReport> {
    if report.upgrade.is_finalized() || !report.upgrade.obstacles.is_empty() {
        return Ok(report);
    }
    let admin = Admin::new(cluster.client_config()?)?;
    admin.finalize_upgrade().await.context("finalize the upgrade")?;
    Ok(admin.report().await?)
}

async fn wait(admin: &Admin, nodes: &mut [Watched], lifetime: Lifetime) -> Result<ClusterReport> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        for watched in nodes.iter_mut() {
            watched.tend(lifetime).await?;
        }
        let obstacle = match probe(admin, nodes).await? {
            Ok(report) => return Ok(report),
            Err(obstacle) => obstacle,
        };
        if Instant::now() > deadline {
            bail!("the cluster is not ready after {START_TIMEOUT:?}: {obstacle}");
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// The report of a ready cluster, or else what there is still to wait for.
async fn probe(admin: &Admin, nodes: &[Watched]) -> Result<Result<ClusterReport, String>> {
    let asked = Instant::now();
    let report = match admin.report().await {
        Ok(report) => report,
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            let log = nodes[0].process.log_file();
            return Ok(Err(format!("{error}; see {}", log.display())));
        }
        Err(error) => return Err(error).context("ask the cluster whether it is ready"),
    };
    for watched in nodes {
        let answers = match watched.node.role {
            Role::NameNode => report.namenodes.iter().any(|member| {
                member.id == watched.node.number && member.state == MemberState::Voting
            }),
            Role::DataNode => watched.is_live(&report, asked),
        };
        if !answers || watched.process.pid()?.is_none_or(is_doomed) {
            let (name, log) = (&watched.node.name, watched.process.log_file());
            return Ok(Err(format!("{name} has not joined; see {}", log.display())));
        }
    }
    Ok(Ok(report))
}

impl Watched {
    /// Starts the node if it is down, and fails if it has died since we did.
    async fn tend(&mut self, lifetime: Lifetime) -> Result<()> {
        let name = &self.node.name;
        if let Some(launch) = &mut self.launch {
            if let Some(status) = launch.child.try_wait()? {
                let tail = self.process.log_tail(launch.log_offset)?;
                let log = self.process.log_file();
                bail!("{name} ended ({status}). The last lines of {}:{tail}", log.display());
            }
        } else if self.process.pid()?.is_none() {
            self.wait_for_port().await?;
            let (at, log_offset) = (Instant::now(), self.process.log_length());
            let child = self.process.spawn(self.node.role, lifetime);
            let child = child.with_context(|| format!("start {name}"))?;
            self.launch = Some(Launch { child, at, log_offset });
        }
        Ok(())
    }

    /// The node would find out too, but by then we would have sent our token to a stranger.
    async fn wait_for_port(&self) -> Result<()> {
        let Node { name, address, .. } = &self.node;
        let deadline = Instant::now() + PORT_TIMEOUT;
        while let Err(error) = TcpListener::bind(address) {
            if Instant::now() > deadline {
                bail!("{name} cannot have its address, {address}: {error}");
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// A node that was just killed is still listed as live, so one that we started must have been
    /// heard from since.
    fn is_live(&self, report: &ClusterReport, asked: Instant) -> bool {
        let age = self.launch.as_ref().map_or(Duration::MAX, |launch| asked - launch.at);
        report.datanodes.iter().any(|listed| {
            listed.node.name == self.node.name
                && listed.state == NodeState::Live
                && listed.silent_for < age
        })
    }
}
