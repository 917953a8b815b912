//! One page of a directory's entries, or of a file's extents with their replicas.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use keelfs_client::internal::Raw;
use keelfs_client::{Bytes, Client, ErrorKind, Result};
use keelfs_namenode::{BlockHealth, Condition, NameNodeHandle};
use keelfs_proto::acl::Acl;
use keelfs_proto::fail;
use keelfs_proto::wire::{
    Headroom, Kind, Layout, ListUsage, Locate, Located, Status, Target, TreeSize, UsageEntry,
    UsageListing, query,
};
use serde_json::{Value, json};

use super::params::{Params, escaped};

const ENTRIES_MAX: u32 = 200;
const EXTENTS_MAX: usize = 100;

pub(super) async fn show(
    node: &NameNodeHandle,
    client: Client,
    params: Params<'_>,
) -> Result<Value> {
    let path = params.bytes("path");
    let path = Path::new(&path);
    if !path.is_absolute() {
        fail!(InvalidInput, "the path {path:?} must start with a slash");
    }
    let stat = Raw(client.clone()).query(query::Body::Stat(target(path))).await;
    let status: Status = stat.map_err(|error| error.context(format_args!("stat {path:?}")))?;
    let mut shown = json!({ "status": attributes(&status) });
    if status.kind() == Kind::Directory {
        let listed = listing(client, path, params).await;
        shown["listing"] = listed.map_err(|error| error.context(format_args!("list {path:?}")))?;
        shown["listing"]["total"] = status.entries.into();
    } else if status.kind() == Kind::File {
        match layout(node, client, path, params.number("from")?).await {
            Ok(layout) => shown["layout"] = layout,
            // Whoever may not read a file may still see its attributes.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                shown["refusal"] = error.to_string().into();
            }
            Err(error) => return Err(error),
        }
    }
    Ok(shown)
}

async fn listing(client: Client, path: &Path, params: Params<'_>) -> Result<Value> {
    let query = query::Body::ListUsage(ListUsage {
        target: Some(target(path)),
        start: params.bytes("start").into_vec().into(),
        by_size: params.text("sort") == "size",
        skip: params.number("from")?.try_into().unwrap_or(u32::MAX),
        limit: ENTRIES_MAX,
    });
    let page: UsageListing = Raw(client).walk(query).await?;
    let entry = |entry: UsageEntry| {
        let status = attributes(&entry.status.unwrap_or_default());
        json!({ "name": escaped_bytes(&entry.name), "status": status, "size": totals(entry.size) })
    };
    // Amounts are text where JavaScript's numbers must not round them.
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
        "next": (!page.next.is_empty()).then(|| escaped_bytes(&page.next)),
        "size": totals(page.size),
        "sorted_by_space": page.sorted_by_space,
        "headroom": page.headroom.iter().map(headroom).collect::<Value>(),
    }))
}

fn totals(size: Option<TreeSize>) -> Value {
    let TreeSize { length, names, space, denied } = size.unwrap_or_default();
    json!({ "length": length, "names": names, "space": space, "denied": denied })
}

fn target(path: &Path) -> Target {
    let path = Bytes::copy_from_slice(path.as_os_str().as_bytes());
    Target { path, follow: true, ..Target::default() }
}

fn escaped_bytes(name: &[u8]) -> String {
    escaped(OsStr::from_bytes(name))
}

/// The library's own call would fetch every extent, and leave out the replicas that are in doubt.
async fn layout(node: &NameNodeHandle, client: Client, path: &Path, offset: u64) -> Result<Value> {
    let locate = query::Body::Locate(Locate { target: Some(target(path)), offset, until: 0 });
    let layout: Layout = Raw(client).query(locate).await?;

    let nodes: HashMap<_, _> = layout.nodes.iter().map(|node| (node.id, node)).collect();
    let replicas = |ids: &[u32]| {
        let known = ids.iter().filter_map(|id| nodes.get(id));
        Value::from_iter(known.map(|node| json!({ "node": node.name, "rack": node.location })))
    };
    let replication = layout.status.as_ref().map_or(0, |status| status.replication);
    // Ids and offsets are text where JavaScript's numbers must not round them.
    let extent = |located: &Located| {
        let extent = located.extent.unwrap_or_default();
        json!({
            "offset": extent.offset.to_string(),
            "length": extent.length,
            "block": extent.block.to_string(),
            "replication": located.replication.max(replication),
            "condition": node.block_condition(extent.block, replication).map(condition),
            "good": replicas(&located.nodes),
            "doubtful": replicas(&located.doubtful),
        })
    };
    let length = layout.status.as_ref().map_or(0, |status| status.length);
    let next = match layout.extents.get(EXTENTS_MAX) {
        Some(located) => located.extent.map(|extent| extent.offset),
        None => Some(layout.end).filter(|end| *end < length),
    };
    let tail = layout.tail.iter().filter(|_| next.is_none());
    let extents = layout.extents.iter().take(EXTENTS_MAX).chain(tail);
    Ok(json!({
        "extents": extents.map(extent).collect::<Value>(),
        "next": next.map(|offset| offset.to_string()),
    }))
}

fn condition(Condition { health, good, .. }: Condition) -> Value {
    let health = match health {
        BlockHealth::Missing => "missing",
        BlockHealth::UnderReplicated => "under_replicated",
        BlockHealth::Misplaced => "misplaced",
        BlockHealth::Healthy => "healthy",
    };
    json!({ "health": health, "live_replicas": good })
}

fn attributes(status: &Status) -> Value {
    let acl = status.acl.as_ref().map(|stored| Acl::from_stored(status.mode, Some(stored)));
    json!({
        "kind": match status.kind() {
            Kind::File => "file",
            Kind::Directory => "directory",
            Kind::Symlink => "symlink",
            _ => "special",
        },
        "length": status.length,
        "mode": status.mode,
        "acl": acl.map(|acl| acl.to_string()),
        "owner": status.owner,
        "group": status.group,
        "modified_ms": status.modified / 1_000_000,
        "replication": status.replication,
        "block_size": status.block_size,
        "symlink": (status.kind() == Kind::Symlink).then(|| escaped_bytes(&status.symlink)),
        "being_written": status.leased,
    })
}
