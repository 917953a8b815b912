//! What `keelfs admin report` prints.

use keelfs_client::{ClusterReport, DataNodeReport, MemberState, NameNodeReport, NodeState};
use serde_json::{Value, json};

use crate::output::{count, size, table};

pub(super) fn text(report: &ClusterReport) -> String {
    let namenodes = report
        .namenodes
        .iter()
        .map(|member| [member.id.to_string(), member.address.clone(), role(member).into()]);
    let datanodes = report.datanodes.iter().map(|listed| {
        [
            listed.node.name.clone(),
            listed.node.address.clone(),
            listed.node.location.clone(),
            condition(listed),
            listed.replicas.to_string(),
            size(listed.space.used),
            size(listed.space.available),
            listed.io_engine.clone(),
        ]
    });
    let header = ["DATANODE", "ADDRESS", "RACK", "STATE", "REPLICAS", "USED", "AVAILABLE", "I/O"];
    let live = report.datanodes.iter().filter(|listed| listed.state == NodeState::Live).count();
    let obstacle = report.write_obstacle.iter().map(|error| format!("\nWrites fail: {error}"));
    format!(
        "{}\n\n{}\n\n{live} of {} live; {} and {}; {} used and {} available, of {}{}",
        table(["NAMENODE", "ADDRESS", "ROLE"], namenodes),
        table(header, datanodes),
        count(report.datanodes.len() as u64, "DataNode"),
        count(report.inodes, "inode"),
        count(report.blocks, "block"),
        size(report.space.used),
        size(report.space.available),
        size(report.space.capacity),
        obstacle.collect::<String>(),
    )
}

pub(super) fn json(report: &ClusterReport) -> Value {
    let namenode = |member: &NameNodeReport| {
        json!({
            "id": member.id,
            "address": member.address,
            "leader": member.leader,
            "state": role(member),
        })
    };
    let datanode = |listed: &DataNodeReport| {
        json!({
            "name": listed.node.name,
            "address": listed.node.address,
            "host": listed.node.host,
            "rack": listed.node.location,
            "state": state(listed),
            "silent_ms": listed.silent_for.as_millis() as u64,
            "replicas": listed.replicas,
            "capacity": listed.space.capacity,
            "used": listed.space.used,
            "available": listed.space.available,
            "io_engine": listed.io_engine,
            "failed_volumes": listed.failed_volumes,
        })
    };
    json!({
        "namenodes": report.namenodes.iter().map(namenode).collect::<Value>(),
        "datanodes": report.datanodes.iter().map(datanode).collect::<Value>(),
        "capacity": report.space.capacity,
        "used": report.space.used,
        "available": report.space.available,
        "inodes": report.inodes,
        "blocks": report.blocks,
        "write_obstacle": report.write_obstacle.as_ref().map(ToString::to_string),
    })
}

fn role(member: &NameNodeReport) -> &'static str {
    match member.state {
        _ if member.leader => "leader",
        MemberState::Voting => "follower",
        MemberState::Joining => "joining",
        _ => "unreachable",
    }
}

fn state(listed: &DataNodeReport) -> &'static str {
    match listed.state {
        NodeState::Live => "live",
        NodeState::Stale => "stale",
        NodeState::Dead => "dead",
        _ => "unknown",
    }
}

/// The state, and what else an operator should know at a glance.
fn condition(listed: &DataNodeReport) -> String {
    let mut text = state(listed).to_owned();
    if listed.state != NodeState::Live {
        text += &format!(", silent {:#}", indicatif::HumanDuration(listed.silent_for));
    }
    if listed.failed_volumes > 0 {
        text += &format!(", {}", count(listed.failed_volumes.into(), "failed volume"));
    }
    text
}
