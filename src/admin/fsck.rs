//! What `keelfs admin fsck` prints.

use keelfs_client::{Health, Severity, Trouble, Verdict};
use serde_json::{Value, json};

use super::verdict;
use crate::output::{count, printable, size};

const IF_MISSING: &str = "\
MISSING blocks cannot be read: no live DataNode has a good replica. If `keelfs admin report` shows
nodes that are down or have a failed volume, bring them back with their disks. If those are lost for
good, put the files again from their source, or remove them.";

const IF_CORRUPT: &str = "\
CORRUPT blocks have only damaged replicas on the live DataNodes. Those that are damaged in different
places, or lie on a failed volume that can still be read, are pieced together unaided. If a file stays
listed, and no node that is down has a good replica, put it again from its source, or remove it.";

const IF_UNDER_REPLICATED: &str = "\
UNDER-REPLICATED blocks can be read, but have too few replicas. They are repaired unaided, once
any DataNode that is down has been so for dead_after; `keelfs admin report` says what holds that up.";

const IF_INCONSISTENT: &str = "\
INCONSISTENT: the NameNode's counts do not match its rows, which is a fault of KeelFS. A wrong count
could free a block that is in use. Enter safe mode, take a backup, and report the lines above.";

pub(super) fn text(health: &Health, cluster: &Verdict) -> String {
    let mut lines: Vec<String> = health.troubles.iter().map(trouble).collect();
    let unlisted = health.troubled_files.saturating_sub(lines.len() as u64);
    if unlisted > 0 {
        lines
            .push(format!("... and {}; check a subtree to see them", count(unlisted, "more file")));
    }
    if !lines.is_empty() {
        lines.push(String::new());
    }
    for (label, value) in [
        ("Size", size(health.bytes)),
        ("Files", health.files.to_string()),
        ("Files being written", health.open_files.to_string()),
        ("Directories", health.directories.to_string()),
        ("Blocks", health.blocks.to_string()),
        ("Missing blocks", health.missing_blocks.to_string()),
        ("Under-replicated blocks", health.under_replicated_blocks.to_string()),
        ("Misplaced blocks", health.misplaced_blocks.to_string()),
        ("Corrupt replicas", health.corrupt_replicas.to_string()),
    ] {
        lines.push(format!("{label:25}{value}"));
    }
    lines.extend(advice(health).map(|advice| format!("\n{advice}")));
    lines.push(if health.is_healthy() {
        "\nHEALTHY: every block is whole and fully replicated.".into()
    } else if !health.broken_invariants.is_empty() {
        format!("\n{}\n\n{IF_INCONSISTENT}", health.broken_invariants.join("\n"))
    } else if let Some(why) = &health.unknown_blocks {
        format!("\nREAD-ONLY: {}", printable(why))
    } else {
        let unreadable =
            if health.missing_blocks > 0 { " Missing blocks cannot be read." } else { "" };
        format!("\nDEGRADED: {} in trouble.{unreadable}", count(health.troubled_files, "file"))
    });
    if cluster.severity() > Severity::Info {
        lines.push(format!("\n{}", verdict::text(cluster)));
    }
    lines.join("\n")
}

pub(super) fn json(health: &Health, cluster: &Verdict) -> Value {
    let trouble = |trouble: &Trouble| {
        json!({
            "path": trouble.path.to_string_lossy(),
            "missing_blocks": trouble.missing_blocks,
            "under_replicated_blocks": trouble.under_replicated_blocks,
            "corrupt_blocks": trouble.corrupt_blocks,
            "awaited_datanodes": trouble.awaited_nodes,
        })
    };
    json!({
        "healthy": health.is_healthy(),
        "files": health.files,
        "directories": health.directories,
        "bytes": health.bytes,
        "blocks": health.blocks,
        "missing_blocks": health.missing_blocks,
        "under_replicated_blocks": health.under_replicated_blocks,
        "corrupt_replicas": health.corrupt_replicas,
        "misplaced_blocks": health.misplaced_blocks,
        "unknown_blocks": health.unknown_blocks,
        "broken_invariants": health.broken_invariants,
        "open_files": health.open_files,
        "troubled_files": health.troubled_files,
        "troubles": health.troubles.iter().map(trouble).collect::<Value>(),
        "cluster_health": verdict::json(cluster),
    })
}

fn trouble(trouble: &Trouble) -> String {
    let counts = [
        (trouble.missing_blocks - trouble.corrupt_blocks, "MISSING block"),
        (trouble.corrupt_blocks, "CORRUPT block"),
        (trouble.under_replicated_blocks, "UNDER-REPLICATED block"),
    ];
    let counts = counts.into_iter().filter(|(blocks, _)| *blocks > 0);
    let counts: Vec<_> = counts.map(|(blocks, noun)| count(blocks, noun)).collect();
    let remedy = match &trouble.awaited_nodes[..] {
        [] => String::new(),
        nodes => format!("; bring back {}", printable(nodes.join(", "))),
    };
    format!("{}: {}{remedy}", printable(&trouble.path), counts.join(", "))
}

/// The paragraphs that say what to do, one for each kind of damage that was found.
fn advice(health: &Health) -> impl Iterator<Item = &'static str> {
    let sum = |blocks: fn(&Trouble) -> u64| health.troubles.iter().map(blocks).sum::<u64>();
    let corrupt = sum(|trouble| trouble.corrupt_blocks);
    [
        (sum(|trouble| trouble.missing_blocks) - corrupt, IF_MISSING),
        (corrupt, IF_CORRUPT),
        (health.under_replicated_blocks, IF_UNDER_REPLICATED),
    ]
    .into_iter()
    .filter_map(|(blocks, advice)| (blocks > 0).then_some(advice))
}
