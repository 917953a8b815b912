//! What `keelfs admin fsck` prints.

use keelfs_client::{Health, Trouble};
use serde_json::{Value, json};

use crate::output::{count, printable, size};

const IF_MISSING: &str = "\
MISSING blocks cannot be read: no live DataNode has a good replica. If `keelfs admin report` shows
nodes that are down or have a failed volume, bring them back with their disks. If those are lost for
good, or every replica is corrupt, put the files again from their source, or remove them.";

const IF_UNDER_REPLICATED: &str = "\
UNDER-REPLICATED blocks can be read, but have too few replicas. Start the DataNodes that
`keelfs admin report` does not show as live. If a file asks for more replicas than there are
DataNodes with room, add nodes or lower it with `keelfs fs setrep`.";

pub(super) fn text(health: &Health) -> String {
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
        ("Corrupt replicas", health.corrupt_replicas.to_string()),
    ] {
        lines.push(format!("{label:25}{value}"));
    }
    lines.extend(advice(health).map(|advice| format!("\n{advice}")));
    lines.push(if health.is_healthy() {
        "\nHEALTHY: every block is whole and fully replicated.".into()
    } else {
        format!("\nDEGRADED: {} in trouble.", count(health.troubled_files, "file"))
    });
    lines.join("\n")
}

pub(super) fn json(health: &Health) -> Value {
    let trouble = |trouble: &Trouble| {
        json!({
            "path": trouble.path.to_string_lossy(),
            "missing_blocks": trouble.missing_blocks,
            "under_replicated_blocks": trouble.under_replicated_blocks,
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
        "open_files": health.open_files,
        "troubled_files": health.troubled_files,
        "troubles": health.troubles.iter().map(trouble).collect::<Value>(),
    })
}

fn trouble(trouble: &Trouble) -> String {
    let counts = [
        (trouble.missing_blocks, "MISSING block"),
        (trouble.under_replicated_blocks, "UNDER-REPLICATED block"),
    ];
    let counts = counts.into_iter().filter(|(blocks, _)| *blocks > 0);
    let counts: Vec<_> = counts.map(|(blocks, noun)| count(blocks, noun)).collect();
    format!("{}: {}", printable(&trouble.path), counts.join(", "))
}

fn advice(health: &Health) -> impl Iterator<Item = &'static str> {
    [(health.missing_blocks, IF_MISSING), (health.under_replicated_blocks, IF_UNDER_REPLICATED)]
        .into_iter()
        .filter_map(|(blocks, advice)| (blocks > 0).then_some(advice))
}
