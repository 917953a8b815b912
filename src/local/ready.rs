//! Starting the nodes that are down, and waiting until a write would succeed.

use std::net::TcpListener;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use keelfs_client::{Admin, ClusterReport, Config, ErrorKind, MemberState, NodeState};
use tokio::time::sleep;

use super::plan::{NodeSpec, Role};
use super::process::{Lifetime, NodeProcess, POLL_INTERVAL, is_being_killed};

/// Long enough to load a large namespace on a busy machine.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(120);
/// The timeout of each poll. It is short because a node that dies is noticed only between calls.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// A killed node's port can stay bound for a moment after its lock is gone.
const PORT_TIMEOUT: Duration = Duration::from_secs(2);

/// A node that is being waited for.
struct StartingNode {
    node: NodeSpec,
    process: NodeProcess,
    /// `None` unless this command started the node.
    launch: Option<Launch>,
}

/// A node process that this command started.
struct Launch {
    child: Child,
    at: Instant,
    /// The length of the node's log before this start, so that an error quotes only new lines.
    log_offset: u64,
}

/// Starts those of `nodes` that are down, and waits for all of them to join the cluster. On
/// failure, kills the nodes that it started and leaves the others as they were.
pub(super) async fn bring_up(
    config: Config,
    nodes: Vec<(NodeProcess, NodeSpec)>,
    lifetime: Lifetime,
) -> Result<ClusterReport> {
    let admin = Admin::new(config.clone().with_timeout(CALL_TIMEOUT))?;
    let to_starting = |(process, node)| StartingNode { process, node, launch: None };
    let mut nodes: Vec<_> = nodes.into_iter().map(to_starting).collect();
    let outcome = wait(&admin, &mut nodes, lifetime).await;
    if outcome.is_err() {
        for mut launch in nodes.into_iter().filter_map(|starting| starting.launch) {
            // Ignore errors in cleaning up, since the failure to start is the one to report.
            let _ = launch.child.kill().and_then(|()| launch.child.wait());
        }
    }
    finalize_upgrade(config, outcome?).await
}

/// Finalizes a pending upgrade. All nodes of a local cluster run one executable, so no operator
/// needs to decide. If a node from an earlier start still runs the old release, the upgrade is left
/// for the next start.
async fn finalize_upgrade(config: Config, report: ClusterReport) -> Result<ClusterReport> {
    if report.upgrade.is_finalized() || !report.upgrade.obstacles.is_empty() {
        return Ok(report);
    }
    let admin = Admin::new(config)?;
    admin.finalize_upgrade().await.context("finalize the upgrade")?;
    Ok(admin.report().await?)
}

async fn wait(
    admin: &Admin,
    nodes: &mut [StartingNode],
    lifetime: Lifetime,
) -> Result<ClusterReport> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        for starting in nodes.iter_mut() {
            starting.keep_running(lifetime).await?;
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
async fn probe(admin: &Admin, nodes: &[StartingNode]) -> Result<Result<ClusterReport, String>> {
    let asked = Instant::now();
    let report = match admin.report().await {
        Ok(report) => report,
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            let log = nodes[0].process.log_file();
            return Ok(Err(format!("{error}; see {}", log.display())));
        }
        Err(error) => return Err(error).context("ask the cluster whether it is ready"),
    };
    for starting in nodes {
        let answers = match starting.node.role {
            Role::NameNode => report.namenodes.iter().any(|member| {
                member.id == starting.node.number && member.state == MemberState::Voting
            }),
            Role::DataNode => starting.is_live(&report, asked),
        };
        if !answers || starting.process.pid()?.is_none_or(is_being_killed) {
            let (name, log) = (&starting.node.name, starting.process.log_file());
            return Ok(Err(format!("{name} has not joined; see {}", log.display())));
        }
    }
    Ok(Ok(report))
}

impl StartingNode {
    /// Starts the node if it is down. Fails if this command started the node and it has exited.
    async fn keep_running(&mut self, lifetime: Lifetime) -> Result<()> {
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

    /// Fails if another program has the node's port. The node would notice that too, but by then
    /// this command would have sent the administrator's token to the other program.
    async fn wait_for_port(&self) -> Result<()> {
        let NodeSpec { name, address, .. } = &self.node;
        let deadline = Instant::now() + PORT_TIMEOUT;
        while let Err(error) = TcpListener::bind(address) {
            if Instant::now() > deadline {
                bail!("{name} cannot have its address, {address}: {error}");
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Whether `report`, requested at `asked`, shows this DataNode as live. A node that was just
    /// killed is still listed as live, so a node that this command started must also have sent a
    /// heartbeat since its launch.
    fn is_live(&self, report: &ClusterReport, asked: Instant) -> bool {
        let age = self.launch.as_ref().map_or(Duration::MAX, |launch| asked - launch.at);
        report.datanodes.iter().any(|listed| {
            listed.node.name == self.node.name
                && listed.state == NodeState::Live
                && listed.silent_for < age
        })
    }
}
