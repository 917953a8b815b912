//! The one rule for whether a cluster is well.
//!
//! `keelfs admin report`, fsck, the metrics and the web console all print a [`Verdict`], and none
//! of them has a threshold or a condition of its own. A new kind of finding is added here alone.

use std::fmt::Display;

use bytesize::ByteSize;
use keelfs_proto::ErrorKind;

use super::{Backlog, ClusterReport, DataNodeReport, Duty, MemberState, NodeState, VolumeTrouble};
use crate::types::Space;

/// Disks are nearly full when less than one part in this many is available.
const NEARLY_FULL_PARTS: u64 = 10;
/// The size of a file of the edit log. A NameNode with less free space cannot start the next such
/// file, and then accepts no new files.
const LOG_BYTES_MIN: u64 = 4 << 20;
/// With less than this, the next checkpoint or a busy hour may fill the disk.
const LOG_BYTES_LOW: u64 = 256 << 20;
/// How many nodes one finding names.
const NAMES_MAX: usize = 5;

/// Whether a cluster is well, and if not, why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// What an operator should know, with the most severe first.
    pub findings: Vec<Finding>,
    /// Whether a new file with the default replication can be written.
    pub writable: bool,
}

/// One thing that an operator should know.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// A name for scripts and alerts, such as `missing_blocks`. `docs/reference/metrics.md` lists
    /// them.
    pub kind: &'static str,
    /// How much the finding matters.
    pub severity: Severity,
    /// A sentence for people. It can hold the names of nodes, which may have control characters.
    pub text: String,
}

/// How much a finding matters. The variants are ordered from least to most severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing is wrong. For example, a node is being decommissioned.
    Info,
    /// Reads and writes work, but the cluster would survive fewer failures than it should.
    Warning,
    /// Some data cannot be read, or writes fail.
    Critical,
}

impl Verdict {
    /// Judges a cluster by its leader's report.
    pub fn of(report: &ClusterReport) -> Verdict {
        let mut verdict = Verdict { findings: Vec::new(), writable: true };
        verdict.judge_writes(report);
        verdict.judge_blocks(report);
        verdict.judge_namenodes(report);
        verdict.judge_datanodes(report);
        verdict.judge_space(report);
        verdict.judge_schedules(report);
        verdict.judge_upgrade(report);
        verdict.describe_drains(report);
        verdict.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        verdict
    }

    /// The verdict on a cluster that gives no report, because no NameNode leads.
    pub fn without_leader(cause: impl Display) -> Verdict {
        let mut verdict = Verdict { findings: Vec::new(), writable: false };
        verdict.add(Severity::Critical, "no_leader", format!("Reads and writes fail: {cause}."));
        verdict
    }

    /// The severity of the worst finding. A healthy cluster has [`Severity::Info`].
    pub fn severity(&self) -> Severity {
        self.findings.iter().map(|finding| finding.severity).max().unwrap_or(Severity::Info)
    }

    /// Keeps only what an ordinary user would run into: missing data, failing writes and full
    /// disks.
    #[must_use]
    pub fn for_users(mut self) -> Verdict {
        let kinds = ["no_leader", "read_only", "writes_fail", "missing_blocks", "nearly_full"];
        self.findings.retain(|finding| kinds.contains(&finding.kind));
        self
    }

    fn judge_writes(&mut self, report: &ClusterReport) {
        let read_only = report.write_obstacle.as_ref().filter(|e| e.kind() == ErrorKind::ReadOnly);
        let read_only = report.read_only.clone().or(read_only.map(ToString::to_string));
        let (kind, text) = match (read_only, &report.write_obstacle) {
            (Some(why), _) => {
                ("read_only", format!("Writes fail, and files are read-only: {why}."))
            }
            (None, Some(error)) => ("writes_fail", format!("Writes fail: {error}.")),
            (None, None) => return,
        };
        self.writable = false;
        self.add(Severity::Critical, kind, text);
    }

    fn judge_blocks(&mut self, report: &ClusterReport) {
        use Severity::{Critical, Info, Warning};
        for (severity, kind, blocks, condition) in [
            (
                Critical,
                "missing_blocks",
                report.missing_blocks,
                "missing: no live DataNode has a good replica",
            ),
            (
                Warning,
                "under_replicated_blocks",
                report.under_replicated_blocks,
                "under-replicated",
            ),
            (
                Warning,
                "misplaced_blocks",
                report.misplaced_blocks,
                "in too few racks or data centres",
            ),
        ] {
            if blocks > 0 {
                self.add(severity, kind, format!("{} {condition}.", are(blocks, "block")));
            }
        }
        if let blocks @ 1.. = report.corrupt_blocks {
            let verb = if blocks == 1 { "has" } else { "have" };
            let text = format!("{} {verb} a corrupt replica.", count(blocks, "block"));
            self.add(Warning, "corrupt_replicas", text);
        }
        if report.raising_replication {
            let text = "Some files wait for the copies that `setrep` asked for; fsck names them.";
            self.add(Warning, "raising_replication", text.into());
        }
        if !report.blocks_counted {
            let text = "The blocks are still being checked, so their counts may change.";
            self.add(Info, "checking_blocks", text.into());
        }
    }

    fn judge_namenodes(&mut self, report: &ClusterReport) {
        for (kind, state, condition) in [
            ("namenode_unreachable", MemberState::Unreachable, "unreachable"),
            ("namenode_joining", MemberState::Joining, "catching up, and cannot vote yet"),
        ] {
            let members = report.namenodes.iter().filter(|member| member.state == state);
            let addresses = members.map(|member| member.address.clone());
            self.name_nodes(kind, "NameNode", condition, addresses);
        }
        let low = report.namenodes.iter().filter_map(|member| {
            let available = member.log_available.filter(|bytes| *bytes < LOG_BYTES_LOW)?;
            Some(format!("{} ({} left)", member.address, size(available)))
        });
        self.name_nodes("log_space_low", "NameNode", "short of space for the edit log", low);

        let voting = report.namenodes.iter().filter(|member| member.state == MemberState::Voting);
        let (full, roomy): (Vec<_>, Vec<_>) = voting
            .partition(|member| member.log_available.is_some_and(|bytes| bytes < LOG_BYTES_MIN));
        if !full.is_empty() && roomy.len() <= report.namenodes.len() / 2 {
            self.writable = false;
            let text = "Writes fail as soon as the edit log needs a new file: too few NameNodes have \
                        room for one.";
            self.add(Severity::Critical, "writes_fail", text.into());
        }
    }

    fn judge_datanodes(&mut self, report: &ClusterReport) {
        for check in DATANODE_CHECKS {
            // If the whole cluster is nearly full, that finding makes a list of its full nodes
            // redundant.
            if check.kind == "datanode_nearly_full" && is_nearly_full(&report.space) {
                continue;
            }
            let nodes = report.datanodes.iter().filter(|node| check.finds(node));
            let names = nodes.map(|listed| listed.node.name.clone());
            self.name_nodes(check.kind, "DataNode", check.condition, names);
        }
    }

    fn judge_space(&mut self, ClusterReport { space, snapshot_space, .. }: &ClusterReport) {
        if is_nearly_full(space) {
            let (available, capacity) = (size(space.available), size(space.capacity));
            let mut text = format!("The disks are nearly full: {available} of {capacity} is left.");
            if *snapshot_space > 0 {
                let held = size(*snapshot_space);
                text += &format!(" Snapshots hold {held}; `keelfs snapshot list` shows which.");
            }
            self.add(Severity::Warning, "nearly_full", text);
        }
    }

    fn judge_schedules(&mut self, report: &ClusterReport) {
        if report.failing_schedules > 0 {
            let schedules = are(report.failing_schedules, "schedule");
            let text = format!("{schedules} taking no snapshots; `keelfs snapshot list` says why.");
            self.add(Severity::Warning, "snapshots_failing", text);
        }
    }

    fn judge_upgrade(&mut self, ClusterReport { upgrade, .. }: &ClusterReport) {
        if upgrade.is_finalized() {
            return;
        }
        let next_step = match &upgrade.obstacles[..] {
            [] => "run `keelfs admin upgrade finalize`".into(),
            obstacles => abridge(obstacles),
        };
        let (level, level_max) = (upgrade.level, upgrade.level_max);
        let text = format!(
            "The upgrade is unfinished, at feature level {level} of {level_max}: {next_step}."
        );
        self.add(Severity::Warning, "upgrade_unfinished", text);
    }

    fn describe_drains(&mut self, report: &ClusterReport) {
        let mut leaving: Vec<_> =
            report.datanodes.iter().filter(|listed| listed.drain.is_some()).collect();
        leaving.sort_by_key(|listed| listed.is_safe_to_stop());
        for listed in leaving.iter().take(NAMES_MAX) {
            let admin_state = match listed.duty {
                Duty::Maintenance(_) => "in maintenance",
                _ if listed.is_safe_to_stop() => "decommissioned",
                _ => "being decommissioned",
            };
            let progress = match listed.drain.as_ref().filter(|_| !listed.is_safe_to_stop()) {
                Some(drain) => format!("NOT safe to stop: {}", progress(drain)),
                None => "safe to stop".into(),
            };
            let text = format!("DataNode {} is {admin_state}, and {progress}.", listed.node.name);
            self.add(Severity::Info, "drain", text);
        }
        if let Some(rest @ [_, ..]) = leaving.get(NAMES_MAX..) {
            let safe = rest.iter().filter(|listed| listed.is_safe_to_stop()).count();
            let more = are(rest.len() as u64, "more DataNode");
            self.add(
                Severity::Info,
                "drain",
                format!("{more} out of service, {safe} safe to stop."),
            );
        }
    }

    /// Adds a warning such as "2 DataNodes are dead: a, b.", unless there are no such nodes.
    fn name_nodes(
        &mut self,
        kind: &'static str,
        role: &str,
        condition: &str,
        names: impl Iterator<Item = String>,
    ) {
        let names = Vec::from_iter(names);
        if !names.is_empty() {
            let text =
                format!("{} {condition}: {}.", are(names.len() as u64, role), abridge(&names));
            self.add(Severity::Warning, kind, text);
        }
    }

    fn add(&mut self, severity: Severity, kind: &'static str, text: String) {
        self.findings.push(Finding { kind, severity, text });
    }
}

/// One thing that can be wrong with a DataNode.
struct DataNodeCheck {
    kind: &'static str,
    /// Completes "2 DataNodes are ...".
    condition: &'static str,
    applies: fn(&DataNodeReport) -> bool,
}

const DATANODE_CHECKS: &[DataNodeCheck] = &[
    DataNodeCheck {
        kind: "datanode_dead",
        condition: "dead",
        applies: |node| node.state == NodeState::Dead,
    },
    DataNodeCheck {
        kind: "datanode_stale",
        condition: "stale, with heartbeats overdue",
        applies: |node| node.state == NodeState::Stale,
    },
    DataNodeCheck {
        kind: "datanode_slow",
        condition: "slow, and avoided",
        applies: |node| node.slow.is_some(),
    },
    DataNodeCheck {
        kind: "volume_failed",
        condition: "running with a failed volume",
        applies: |node| node.failed_volumes > 0,
    },
    DataNodeCheck {
        kind: "volume_slow",
        condition: "running with a slow volume",
        applies: |node| node.troubled_volumes.iter().any(|one| one.trouble == VolumeTrouble::Slow),
    },
    DataNodeCheck {
        kind: "datanode_nearly_full",
        condition: "nearly full",
        applies: |node| node.state == NodeState::Live && is_nearly_full(&node.space),
    },
];

impl DataNodeCheck {
    /// Whether `node` has this problem. A node that is in maintenance or safe to stop is excused,
    /// since it is expected to be down or worked on.
    fn finds(&self, node: &DataNodeReport) -> bool {
        let is_excused = node.is_safe_to_stop() || matches!(node.duty, Duty::Maintenance(_));
        !is_excused && (self.applies)(node)
    }
}

impl DataNodeReport {
    /// The [kind](Finding::kind) of each thing that is wrong with this node. A node that is in
    /// maintenance or safe to stop has none.
    pub fn problems(&self) -> Vec<&'static str> {
        DATANODE_CHECKS.iter().filter(|check| check.finds(self)).map(|check| check.kind).collect()
    }
}

fn is_nearly_full(space: &Space) -> bool {
    space.available < space.capacity / NEARLY_FULL_PARTS
}

fn progress(drain: &Backlog) -> String {
    if drain.incomplete && drain.blocks == 0 && drain.obstacles.is_empty() {
        return "its blocks are still being checked".into();
    }
    let least = if drain.incomplete { "at least " } else { "" };
    let mut text =
        format!("{least}{} to go, {} being copied", count(drain.blocks, "block"), drain.copying);
    for obstacle in &drain.obstacles {
        text += &format!("; {} held up ({})", obstacle.blocks, obstacle.cause);
    }
    text
}

/// The first few items, and how many more there are.
fn abridge(items: &[String]) -> String {
    match items.split_at_checked(NAMES_MAX) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

/// Such as "1 block is" or "2 blocks are".
fn are(number: u64, noun: &str) -> String {
    format!("{} {}", count(number, noun), if number == 1 { "is" } else { "are" })
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}
