//! What `keelfs admin report` prints, as text and as JSON. Other commands and the console reuse its
//! parts, and scripts depend on the JSON fields.

use keelfs_client::{
    Backlog, ClusterReport, DataNodeReport, Duty, MemberState, NameNodeReport, NodeState,
    TroubledVolume, Verdict, VolumeTrouble,
};
use serde_json::{Value, json};

use super::verdict;
use crate::output::{count, printable, size, table};

pub(super) fn text(report: &ClusterReport) -> String {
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
    let repairs = &report.repairs;
    let has_repairs = repairs.blocks > 0 || !repairs.obstacles.is_empty();
    let mut notes = Vec::from_iter((report.snapshots > 0).then(|| {
        let (snapshots, held) = (report.snapshots, size(report.snapshot_space));
        format!("Snapshots: {snapshots}, and {held} that only they hold, with replicas")
    }));
    notes.extend(has_repairs.then(|| format!("Repairs: {}", progress(repairs))));
    notes.extend(
        report.datanodes.iter().filter(|listed| listed.drain.is_some()).map(admin_state_line),
    );
    notes.extend(report.datanodes.iter().filter_map(slowness));
    notes.extend(report.datanodes.iter().flat_map(volume_notes));
    // The notes already describe every drain in more detail, so leave drains out of the findings.
    let mut health = Verdict::of(report);
    health.findings.retain(|finding| finding.kind != "drain");
    format!(
        "{}\n\n{}\n\n{live} of {} live; {} and {}; {} used and {} available, of {}{}\n\n{}",
        namenodes(&report.namenodes),
        table(header, datanodes),
        count(report.datanodes.len() as u64, "DataNode"),
        count(report.inodes, "inode"),
        count(report.blocks, "block"),
        size(report.space.used),
        size(report.space.available),
        size(report.space.capacity),
        notes.iter().map(|note| format!("\n{note}")).collect::<String>(),
        verdict::text(&health),
    )
}

pub(crate) fn json(report: &ClusterReport) -> Value {
    json!({
        "namenodes": report.namenodes.iter().map(namenode).collect::<Value>(),
        "datanodes": report.datanodes.iter().map(datanode).collect::<Value>(),
        "capacity": report.space.capacity,
        "used": report.space.used,
        "available": report.space.available,
        "inodes": report.inodes,
        "blocks": report.blocks,
        "missing_blocks": report.missing_blocks,
        "under_replicated_blocks": report.under_replicated_blocks,
        "misplaced_blocks": report.misplaced_blocks,
        "corrupt_blocks": report.corrupt_blocks,
        "snapshots": report.snapshots,
        "snapshot_space": report.snapshot_space,
        "failing_schedules": report.failing_schedules,
        "write_obstacle": report.write_obstacle.as_ref().map(ToString::to_string),
        "read_only": report.read_only,
        "repairs": backlog(&report.repairs),
        "health": verdict::json(&Verdict::of(report)),
    })
}

pub(super) fn namenodes(members: &[NameNodeReport]) -> String {
    let row = |member: &NameNodeReport| {
        [member.id.to_string(), member.address.clone(), role(member).into()]
    };
    table(["NAMENODE", "ADDRESS", "ROLE"], members.iter().map(row))
}

/// One line with a DataNode's admin state and, during a drain, what keeps it from being stopped.
pub(super) fn admin_state_line(listed: &DataNodeReport) -> String {
    let until = maintenance_ends(listed).map_or(String::new(), |end| format!(" until {end}"));
    let drain = match &listed.drain {
        _ if listed.is_safe_to_stop() => "; safe to stop".into(),
        Some(drain) => format!("; NOT safe to stop: {}", progress(drain)),
        None => String::new(),
    };
    format!(
        "{}: {}{until}{drain}",
        printable(&listed.node.name),
        admin_state(listed).replace('_', " ")
    )
}

fn slowness(listed: &DataNodeReport) -> Option<String> {
    let (name, cause) = (printable(&listed.node.name), printable(listed.slow.as_ref()?));
    Some(format!("{name} is slow, and writers avoid it: {cause}"))
}

/// Describes the blocks that a repair or a drain has yet to copy, and what holds them up.
pub(super) fn progress(backlog: &Backlog) -> String {
    if backlog.incomplete && backlog.blocks == 0 {
        let cause = backlog.obstacles.first().map(|obstacle| printable(&obstacle.cause));
        return cause
            .map_or("the blocks are still being checked".into(), |cause| cause.to_string());
    }
    let least = if backlog.incomplete { "at least " } else { "" };
    let mut text = format!(
        "{least}{} to go, {} being copied",
        count(backlog.blocks, "block"),
        backlog.copying
    );
    for obstacle in &backlog.obstacles {
        text += &format!(
            "\n  {} held up: {}",
            count(obstacle.blocks, "block"),
            printable(&obstacle.cause)
        );
    }
    text
}

pub(super) fn namenode(member: &NameNodeReport) -> Value {
    json!({
        "id": member.id,
        "address": member.address,
        "leader": member.leader,
        "state": role(member),
        "log_available": member.log_available,
    })
}

pub(super) fn datanode(listed: &DataNodeReport) -> Value {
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
        "problems": listed.problems(),
        "slow": listed.slow,
        "troubled_volumes": listed.troubled_volumes.iter().map(volume).collect::<Value>(),
        "duty": admin_state(listed),
        "maintenance_ends": maintenance_ends(listed),
        "safe_to_stop": listed.is_safe_to_stop(),
        "drain": listed.drain.as_ref().map(backlog),
    })
}

fn volume(volume: &TroubledVolume) -> Value {
    json!({ "path": volume.path, "state": volume_state(volume) })
}

fn volume_notes(listed: &DataNodeReport) -> impl Iterator<Item = String> {
    listed.troubled_volumes.iter().map(|volume| {
        let (node, path) = (printable(&listed.node.name), printable(&volume.path));
        format!("{node}: {} volume {path}", volume_state(volume))
    })
}

fn volume_state(volume: &TroubledVolume) -> &'static str {
    match volume.trouble {
        VolumeTrouble::Slow => "slow",
        VolumeTrouble::Hung => "hung",
        VolumeTrouble::Missing => "missing",
        _ => "failed",
    }
}

fn backlog(backlog: &Backlog) -> Value {
    let obstacles =
        backlog.obstacles.iter().map(|one| json!({ "cause": one.cause, "blocks": one.blocks }));
    json!({
        "blocks": backlog.blocks,
        "copying": backlog.copying,
        "incomplete": backlog.incomplete,
        "obstacles": obstacles.collect::<Value>(),
    })
}

fn admin_state(listed: &DataNodeReport) -> &'static str {
    match listed.duty {
        Duty::InService => "in_service",
        Duty::Decommission if listed.is_safe_to_stop() => "decommissioned",
        Duty::Decommission => "decommissioning",
        Duty::Maintenance(_) => "in_maintenance",
        _ => "unknown",
    }
}

fn maintenance_ends(listed: &DataNodeReport) -> Option<String> {
    match listed.duty {
        Duty::Maintenance(end) => Some(humantime::format_rfc3339_seconds(end).to_string()),
        _ => None,
    }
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

/// The STATE column: the node's liveness, then anything else that an operator should see at a
/// glance.
fn condition(listed: &DataNodeReport) -> String {
    let mut text = state(listed).to_owned();
    if listed.state != NodeState::Live {
        text += &format!(", silent {:#}", indicatif::HumanDuration(listed.silent_for));
    }
    if listed.slow.is_some() {
        text += ", slow";
    }
    if listed.duty != Duty::InService {
        text += &format!(", {}", admin_state(listed).replace('_', " "));
    }
    if listed.failed_volumes > 0 {
        text += &format!(", {}", count(listed.failed_volumes.into(), "failed volume"));
    }
    text
}
