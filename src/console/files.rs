//! One page of a directory's entries, or of a file's extents with their replicas.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use keelfs_client::{Bytes, Client, ErrorKind, Result};
use keelfs_client_core::{
    FileKind, Headroom, InodeStatus, LocatedExtent, NodeId, Target, TreeSize, UsageEntry,
    UsageOrder,
};
use keelfs_namenode::{BlockCondition, BlockHealth, NameNodeHandle};
use serde_json::{Value, json};

use super::params::{Params, escaped};
use super::snapshots::{self, Place};

const ENTRIES_MAX: u32 = 200;
const EXTENTS_MAX: usize = 100;

pub(super) async fn show(
    node: &NameNodeHandle,
    client: Client,
    params: Params<'_>,
) -> Result<Value> {
    let path = &params.path()?;
    let stat = client.core().namenode().stat(target(path)).await;
    let status = stat.map_err(|error| error.context(format_args!("stat {path:?}")))?;
    let place = snapshots::place_of(&client, path, &status).await?;
    let mut shown = json!({ "status": attributes(&status), "place": place.to_json() });
    if let Place::Listing(root) = &place {
        // An ordinary listing would walk the tree of every snapshot to add up its size.
        let from = params.number("from")?.try_into().unwrap_or(usize::MAX);
        shown["snapshots"] = snapshots::list(&client, root, from, snapshots::PAGE_MAX).await?;
    } else if status.kind == FileKind::Directory {
        let listed = listing(&client, path, params).await;
        shown["listing"] = listed.map_err(|error| error.context(format_args!("list {path:?}")))?;
        shown["listing"]["total"] = status.entries.into();
        if status.is_snapshot_root {
            shown["snapshots"] = snapshots::list(&client, path, 0, snapshots::NEWEST_MAX).await?;
        }
    } else if status.kind == FileKind::File {
        match layout(node, client, path, params.number("from")?).await {
            Ok(layout) => shown["layout"] = layout,
            // A user who may not read a file may still see its attributes.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                shown["refusal"] = error.to_string().into();
            }
            Err(error) => return Err(error),
        }
    }
    Ok(shown)
}

async fn listing(client: &Client, path: &Path, params: Params<'_>) -> Result<Value> {
    let skip = params.number("from")?.try_into().unwrap_or(u32::MAX);
    let order = match params.text("sort") == "size" {
        true => UsageOrder::BySize(skip),
        false => UsageOrder::ByName(params.bytes("start").into_vec().into()),
    };
    let page = client.core().namenode().list_usage(target(path), order, ENTRIES_MAX).await?;
    let entry = |entry: UsageEntry| {
        let status = attributes(&entry.status);
        json!({ "name": escaped_bytes(&entry.name), "status": status, "size": totals(entry.size) })
    };
    // Amounts are sent as strings, since JavaScript would round large numbers.
    let headroom = |room: &Headroom| {
        json!({
            "path": escaped_bytes(&room.path),
            "of_names": room.of_names,
            "left": room.left.to_string(),
            "limit": room.limit.map(|limit| limit.to_string()),
        })
    };
    Ok(json!({
        "entries": page.entries.into_iter().map(entry).collect::<Value>(),
        "next": page.next.map(|name| escaped_bytes(&name)),
        "size": totals(page.size),
        "sorted_by_space": page.sorted_by_space,
        "headroom": page.headroom.iter().map(headroom).collect::<Value>(),
    }))
}

fn totals(TreeSize { length, names, space, denied }: TreeSize) -> Value {
    json!({ "length": length, "names": names, "space": space, "denied": denied })
}

fn target(path: &Path) -> Target {
    let path = Bytes::copy_from_slice(path.as_os_str().as_bytes());
    Target { path, follow: true, ..Target::default() }
}

fn escaped_bytes(name: &[u8]) -> String {
    escaped(OsStr::from_bytes(name))
}

/// One page of a file's extents, from `offset`. This calls the NameNode directly, because
/// `Client::block_locations` would fetch every extent and leave out the doubtful replicas.
async fn layout(node: &NameNodeHandle, client: Client, path: &Path, offset: u64) -> Result<Value> {
    let layout = client.core().namenode().locate(target(path), offset, None).await?;

    let nodes: HashMap<_, _> = layout.nodes.iter().map(|node| (node.id, node)).collect();
    let replicas = |ids: &[NodeId]| {
        let known = ids.iter().filter_map(|id| nodes.get(id));
        Value::from_iter(known.map(|node| json!({ "node": node.name, "rack": node.location })))
    };
    let replication = layout.status.replication;
    // Ids and offsets are sent as strings, since JavaScript would round large numbers.
    let extent = |located: &LocatedExtent| {
        let extent = located.extent;
        json!({
            "offset": extent.offset.to_string(),
            "length": extent.length,
            "block": extent.block.to_string(),
            "replication": located.replication.max(replication),
            "condition": node.block_condition(extent.block.0, replication).map(condition),
            "good": replicas(&located.nodes),
            "doubtful": replicas(&located.fallback_nodes),
        })
    };
    let length = layout.status.length;
    let next = match layout.extents.get(EXTENTS_MAX) {
        Some(located) => Some(located.extent.offset),
        None => Some(layout.end).filter(|end| *end < length),
    };
    let tail = layout.tail.iter().filter(|_| next.is_none());
    let extents = layout.extents.iter().take(EXTENTS_MAX).chain(tail);
    Ok(json!({
        "extents": extents.map(extent).collect::<Value>(),
        "next": next.map(|offset| offset.to_string()),
    }))
}

fn condition(BlockCondition { health, good, .. }: BlockCondition) -> Value {
    let health = match health {
        BlockHealth::Missing => "missing",
        BlockHealth::UnderReplicated => "under_replicated",
        BlockHealth::Misplaced => "misplaced",
        BlockHealth::Healthy => "healthy",
    };
    json!({ "health": health, "live_replicas": good })
}

fn attributes(status: &InodeStatus) -> Value {
    json!({
        "kind": match status.kind {
            FileKind::File => "file",
            FileKind::Directory => "directory",
            FileKind::Symlink => "symlink",
            _ => "special",
        },
        "length": status.length,
        "mode": status.mode,
        "acl": status.whole_acl().map(|acl| acl.to_string()),
        "owner": status.owner,
        "group": status.group,
        "modified_ms": status.modified.0 / 1_000_000,
        "replication": status.replication,
        "block_size": status.block_size,
        "symlink": (status.kind == FileKind::Symlink).then(|| escaped_bytes(&status.symlink)),
        "being_written": status.is_leased(),
    })
}
