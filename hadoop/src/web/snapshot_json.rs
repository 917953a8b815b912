//! The JSON of WebHDFS's responses about snapshots. A diff may have millions of entries, so it is
//! written as text, an entry at a time.

use bytes::Bytes;
use serde_json::{Value, json};

use super::json::file;
use crate::fs::snapshot_path;
use crate::schema::{
    DiffListing, DiffListingEntry, DiffReport, DiffReportEntry, SnapshotStatus, SnapshottableStatus,
};

pub(super) fn snapshot(snapshot: &SnapshotStatus) -> Value {
    json!({
        "dirStatus": file(&snapshot.status),
        "snapshotID": snapshot.id,
        "deletionStatus": "ACTIVE",
        "fullPath": snapshot_path(&text(&snapshot.root), &text(&snapshot.status.name)),
    })
}

pub(super) fn snapshottable(directory: &SnapshottableStatus) -> Value {
    json!({
        "dirStatus": file(&directory.status),
        "parentFullPath": text(&directory.parent),
        "snapshotNumber": directory.count,
        "snapshotQuota": directory.count_max,
    })
}

pub(super) fn diff_report(DiffReport { root, from, to, entries }: DiffReport) -> String {
    let entries = list(entries, |DiffReportEntry { path, label, target }| {
        let kind = match &label[..] {
            "+" => "CREATE",
            "-" => "DELETE",
            "R" => "RENAME",
            _ => "MODIFY",
        };
        with_target(json!({ "type": kind, "sourcePath": text(&path) }), target)
    });
    let [root, from, to] = [root, from, to].map(Value::from);
    let head = format!(r#""snapshotRoot":{root},"fromSnapshot":{from},"toSnapshot":{to}"#);
    format!(r#"{{"SnapshotDiffReport":{{{head},"diffList":{entries}}}}}"#)
}

pub(super) fn diff_listing(listing: DiffListing) -> String {
    let DiffListing { modified, created, deleted, is_forward, cursor } = listing;
    let entry = |DiffListingEntry { path, directory, is_reference, target, file }| {
        let entry = json!({
            "sourcePath": text(&path),
            "dirId": directory,
            "fileId": file,
            "isReference": is_reference,
        });
        with_target(entry, target)
    };
    let [modified, created, deleted] = [modified, created, deleted].map(|all| list(all, entry));
    let (path, index) = (Value::from(text(&cursor.path)), cursor.index);
    let head = format!(r#""isFromEarlier":{is_forward},"lastPath":{path},"lastIndex":{index}"#);
    let lists = format!(r#""modifyList":{modified},"createList":{created},"deleteList":{deleted}"#);
    format!(r#"{{"SnapshotDiffReportListing":{{{head},{lists}}}}}"#)
}

fn list<T>(items: Vec<T>, to_json: impl Fn(T) -> Value) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| to_json(item).to_string()));
    format!("[{}]", items.join(","))
}

fn with_target(mut entry: Value, target: Option<Bytes>) -> Value {
    if let Some(target) = target {
        entry["targetPath"] = text(&target).into();
    }
    entry
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
