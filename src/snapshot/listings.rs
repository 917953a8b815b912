//! Snapshots, schedules and diffs, as text and as JSON.

use std::path::{Path, PathBuf};

use humantime::format_rfc3339_seconds;
use keelfs_client::{ChangeKind, Snapshot, SnapshotChange, SnapshotList, SnapshotSchedule};
use keelfs_proto::paths::snapshot_path;
use serde_json::{Value, json};

use crate::output::{duration, printable, size, table};

pub(super) fn snapshots(lists: &[(PathBuf, SnapshotList)]) -> (String, Value) {
    let all =
        || lists.iter().flat_map(|(dir, list)| list.snapshots.iter().map(move |one| (dir, one)));
    let row = |(dir, snapshot): (&PathBuf, &Snapshot)| {
        let [bytes, space] =
            [snapshot.own_bytes, snapshot.own_space].map(|n| n.map_or("-".into(), size));
        let created = format_rfc3339_seconds(snapshot.created).to_string();
        [printable(dir), snapshot.name.clone(), created, snapshot.origin.to_string(), bytes, space]
    };
    let header = ["DIRECTORY", "NAME", "CREATED", "BY", "HOLDS ALONE", "WITH REPLICAS"];
    let mut lines =
        vec![all().next().map_or("No snapshots.".into(), |_| table(header, all().map(row)))];
    let mut schedules = Vec::new();
    for (dir, SnapshotList { root, .. }) in
        lists.iter().filter(|(_, list)| list.root.schedule.is_some())
    {
        lines.push(schedule_line(dir, root.schedule));
        lines.extend(
            root.schedule_failure
                .iter()
                .map(|why| format!("  It took none last time: {}", printable(why))),
        );
        schedules.push(schedule_json(dir, root.schedule, root.schedule_failure.as_deref()));
    }
    let snapshots = Value::from_iter(all().map(|(dir, snapshot)| snapshot_json(dir, snapshot)));
    (lines.join("\n"), json!({ "snapshots": snapshots, "schedules": schedules }))
}

pub(super) fn snapshot_json(dir: &Path, snapshot: &Snapshot) -> Value {
    json!({
        "directory": dir.to_string_lossy(),
        "name": snapshot.name,
        "path": snapshot_path(dir, &snapshot.name).to_string_lossy(),
        "created": humantime::format_rfc3339_millis(snapshot.created).to_string(),
        "by": snapshot.origin.to_string(),
        "own_bytes": snapshot.own_bytes,
        "own_space": snapshot.own_space,
    })
}

pub(super) fn schedule_line(dir: &Path, schedule: Option<SnapshotSchedule>) -> String {
    match schedule {
        Some(SnapshotSchedule { every, keep }) => {
            format!(
                "{} gets a snapshot every {}, and keeps the last {keep}.",
                printable(dir),
                duration(every)
            )
        }
        None => format!("{} has no schedule.", printable(dir)),
    }
}

pub(super) fn schedule_json(
    dir: &Path,
    schedule: Option<SnapshotSchedule>,
    failure: Option<&str>,
) -> Value {
    let (every, keep) =
        schedule.map(|schedule| (schedule.every.as_secs_f64(), schedule.keep)).unzip();
    json!({ "directory": dir.to_string_lossy(), "every_seconds": every, "keep": keep, "failure": failure })
}

/// A line as `hdfs snapshotDiff` writes it.
pub(super) fn change_line(change: &SnapshotChange) -> String {
    let shown = |path: &Path| match path.file_name() {
        Some(_) => format!("./{}", printable(path)),
        None => ".".into(),
    };
    match change.kind {
        ChangeKind::Created => format!("+\t{}", shown(&change.path)),
        ChangeKind::Deleted => format!("-\t{}", shown(&change.path)),
        ChangeKind::Modified(_) => format!("M\t{}", shown(&change.path)),
        ChangeKind::Renamed => format!("R\t{} -> {}", shown(&change.path), shown(&change.to)),
    }
}

pub(super) fn change_json(change: &SnapshotChange) -> Value {
    let shown =
        |path: &Path| path.file_name().map_or(".".into(), |_| path.to_string_lossy().into_owned());
    let (word, to) = match change.kind {
        ChangeKind::Created => ("created", None),
        ChangeKind::Deleted => ("deleted", None),
        ChangeKind::Modified(_) => ("modified", None),
        ChangeKind::Renamed => ("renamed", Some(shown(&change.to))),
    };
    json!({ "change": word, "path": shown(&change.path), "to": to })
}
