//! What `keelfs local status` prints. Scripts depend on the JSON fields.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use keelfs_client::{Admin, ClusterReport};
use keelfs_client_core::config::with_namenodes;
use keelfs_client_core::{LeaderProbe, probe_namenodes};
use serde::Serialize;

use super::cluster::LocalCluster;
use super::plan::Role;
use super::process::is_being_killed;
use crate::output::table;

/// Long enough for an election. A cluster that has no leader by then is shown without one.
const LEADER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Serialize)]
pub(super) struct Status {
    nodes: Vec<NodeStatus>,
    hdfs_uri: Option<String>,
    webhdfs_url: Option<String>,
    console_url: Option<String>,
}

impl Status {
    pub(super) fn is_stopped(&self) -> bool {
        self.nodes.iter().all(|node| node.pid.is_none())
    }
}

#[derive(Serialize)]
struct NodeStatus {
    name: String,
    role: Role,
    pid: Option<i32>,
    rack: Option<String>,
    dir: String,
    leader: bool,
    address: String,
}

/// Looks at the processes, and asks the NameNodes if enough of them run to have a leader.
pub(super) async fn of(cluster: &LocalCluster) -> Result<Status> {
    let status = from_report(cluster, None)?;
    let namenodes = || status.nodes.iter().filter(|node| node.role == Role::NameNode);
    if 2 * namenodes().filter(|node| node.pid.is_some()).count() <= namenodes().count() {
        return Ok(status);
    }
    let mut config = cluster.client_config()?.with_timeout(LEADER_TIMEOUT);
    // A frozen follower that was asked before the leader would use up the whole timeout.
    if let Ok(LeaderProbe::Leader(leader)) = probe_namenodes(&config, LEADER_TIMEOUT).await {
        config = with_namenodes(config, vec![leader]);
    }
    let admin = Admin::new(config)?;
    from_report(cluster, admin.report().await.ok().as_ref())
}

pub(super) fn from_report(
    cluster: &LocalCluster,
    report: Option<&ClusterReport>,
) -> Result<Status> {
    let members = report.map_or(&[][..], |report| &report.namenodes);
    let datanodes = report.map_or(&[][..], |report| &report.datanodes);
    let leader = members.iter().find(|member| member.leader).map(|member| member.id);
    let mut nodes = Vec::new();
    for node in cluster.plan.nodes() {
        let process = cluster.process(&node);
        let pid = process.pid()?.filter(|pid| !is_being_killed(*pid));
        let listed = datanodes.iter().find(|listed| listed.node.name == node.name);
        nodes.push(NodeStatus {
            role: node.role,
            pid: pid.map(|pid| pid.as_raw_pid()),
            rack: listed.map(|listed| listed.node.location.clone()).or(node.rack),
            dir: process.dir.to_string_lossy().into_owned(),
            leader: pid.is_some() && node.role == Role::NameNode && leader == Some(node.number),
            address: node.address.to_string(),
            name: node.name,
        });
    }
    // A URI names one NameNode, and only the leader answers Hadoop's calls.
    let namenodes = nodes.iter().filter(|node| node.role == Role::NameNode);
    let best = namenodes.min_by_key(|node| (!node.leader, node.pid.is_none()));
    let web = if cluster.plan.tls { "https" } else { "http" };
    let console_url = best.map(|node| format!("{web}://{}/", node.address));
    let best = best.filter(|_| cluster.plan.settings.on_loopback().accepts_hadoop_logins());
    let [hdfs_uri, webhdfs_url] =
        ["hdfs", web].map(|scheme| best.map(|node| format!("{scheme}://{}", node.address)));
    Ok(Status { nodes, hdfs_uri, webhdfs_url, console_url })
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.nodes.iter().map(|node| {
            [
                node.name.clone(),
                format!("{}{}", node.role.command(), if node.leader { " (leader)" } else { "" }),
                node.pid.map_or("down".into(), |pid| pid.to_string()),
                node.address.clone(),
                node.rack.clone().unwrap_or("-".into()),
                node.dir.clone(),
            ]
        });
        f.write_str(&table(["NODE", "ROLE", "PID", "ADDRESS", "RACK", "FOLDER"], rows))?;
        if let Some(url) = &self.console_url {
            write!(f, "\nConsole: {url} (`keelfs admin console` prints a link that logs you in)")?;
        }
        match (&self.hdfs_uri, &self.webhdfs_url) {
            (Some(uri), Some(url)) => write!(f, "\nHadoop clients: {uri}, and WebHDFS at {url}"),
            _ => Ok(()),
        }
    }
}
