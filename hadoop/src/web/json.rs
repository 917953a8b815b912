//! The JSON of WebHDFS's responses, made from the same messages that IPC sends.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde_json::{Value, json};

use crate::exception::Result;
use crate::schema::{
    AclStatus, BlockStoragePolicy, ContentSummary, FileType, FsServerDefaults, HdfsDatanodeInfo,
    HdfsFileStatus, LocatedBlock, LocatedBlocks, QuotaUsage, Xattr,
};

/// A token whose four fields are all empty, in Base64.
const EMPTY_TOKEN: &str = "AAAAAA";

pub(super) fn file(file: &HdfsFileStatus) -> Value {
    let kind = match file.kind() {
        FileType::Directory => "DIRECTORY",
        FileType::File => "FILE",
        FileType::Symlink => "SYMLINK",
    };
    let mut value = json!({
        "pathSuffix": String::from_utf8_lossy(&file.name),
        "type": kind,
        "length": file.length,
        "owner": file.owner,
        "group": file.group,
        "permission": format!("{:o}", file.permission()),
        "accessTime": file.accessed_ms,
        "modificationTime": file.modified_ms,
        "blockSize": file.block_size,
        "replication": file.replication,
        "fileId": file.inode,
        "childrenNum": file.entries,
        "storagePolicy": 0,
    });
    if file.has_acl() {
        value["aclBit"] = true.into();
    }
    if file.is_snapshottable() {
        value["snapshotEnabled"] = true.into();
    }
    if let Some(symlink) = &file.symlink {
        value["symlink"] = String::from_utf8_lossy(symlink).into();
    }
    value
}

pub(super) fn content_summary(totals: ContentSummary) -> Value {
    json!({
        "length": totals.length,
        "fileCount": totals.files,
        "directoryCount": totals.directories,
        "quota": totals.name_quota,
        "spaceConsumed": totals.space,
        "spaceQuota": totals.space_quota,
        "snapshotSpaceConsumed": totals.snapshot_space,
    })
}

pub(super) fn quota_usage(usage: QuotaUsage) -> Value {
    json!({
        "fileAndDirectoryCount": usage.names,
        "quota": usage.name_quota,
        "spaceConsumed": usage.space,
        "spaceQuota": usage.space_quota,
    })
}

pub(super) fn acl_status(
    AclStatus { owner, group, sticky, entries, mode }: AclStatus,
) -> Result<Value> {
    let entries = entries.iter().map(|item| Ok(item.to_entry()?.to_string()));
    Ok(json!({
        "owner": owner,
        "group": group,
        "stickyBit": sticky,
        "permission": format!("{:o}", mode.bits),
        "entries": entries.collect::<Result<Vec<_>>>()?,
    }))
}

pub(super) fn defaults(defaults: FsServerDefaults) -> Value {
    json!({
        "blockSize": defaults.block_size,
        "bytesPerChecksum": defaults.chunk_bytes,
        "writePacketSize": defaults.packet_bytes,
        "replication": defaults.replication,
        "fileBufferSize": defaults.buffer_bytes,
        "checksumType": defaults.crc,
        "encryptDataTransfer": false,
        "trashInterval": defaults.trash_minutes,
        "keyProviderUri": "",
        "defaultStoragePolicyId": crate::fs::storage_policy().id,
    })
}

pub(super) fn block(located: &LocatedBlock) -> Value {
    let (mut hosts, mut names, mut paths) = (Vec::new(), Vec::new(), Vec::new());
    for node in &located.nodes {
        let address = format!("{}:{}", node.name.address, node.name.data_port);
        hosts.push(&node.name.host);
        paths.push(format!("{}/{address}", node.rack()));
        names.push(address);
    }
    json!({
        "offset": located.offset,
        "length": located.block.length,
        "corrupt": located.corrupt,
        "storageTypes": vec!["DISK"; hosts.len()],
        "cachedHosts": [],
        "hosts": hosts,
        "names": names,
        "topologyPaths": paths,
    })
}

/// The older form of block locations, which Java's client asks for before Hadoop 3.4. The block
/// tokens are empty, since these clients read through WebHDFS.
pub(super) fn located_blocks(map: &LocatedBlocks) -> Value {
    let located_json = |located: &LocatedBlock| {
        json!({
            "block": {
                "blockPoolId": located.block.pool_id,
                "blockId": located.block.id as i64,
                "numBytes": located.block.length,
                "generationStamp": located.block.generation_stamp as i64,
            },
            "blockToken": { "urlString": EMPTY_TOKEN },
            "startOffset": located.offset,
            "isCorrupt": located.corrupt,
            "storageTypes": vec!["DISK"; located.nodes.len()],
            "locations": Vec::from_iter(located.nodes.iter().map(node)),
            "cachedLocations": [],
        })
    };
    json!({
        "fileLength": map.length,
        "isUnderConstruction": map.under_construction,
        "locatedBlocks": Vec::from_iter(map.blocks.iter().map(located_json)),
        "lastLocatedBlock": map.last.as_ref().map(located_json),
        "isLastBlockComplete": map.is_last_block_complete,
    })
}

fn node(node: &HdfsDatanodeInfo) -> Value {
    let name = &node.name;
    json!({
        "ipAddr": name.address,
        "hostName": name.host,
        "name": format!("{}:{}", name.address, name.data_port),
        "storageID": name.uuid,
        "xferPort": name.data_port,
        "infoPort": name.http_port,
        "ipcPort": name.ipc_port,
        "networkLocation": node.rack(),
    })
}

pub(super) fn policy(policy: BlockStoragePolicy) -> Value {
    json!({
        "id": policy.id,
        "name": policy.name,
        "storageTypes": ["DISK"],
        "creationFallbacks": [],
        "replicationFallbacks": [],
        "copyOnCreateFile": false,
    })
}

/// How the value of an extended attribute is written.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Text,
    Hex,
    Base64,
}

impl Encoding {
    pub(super) fn named(name: &str) -> Option<Encoding> {
        let known =
            [("text", Encoding::Text), ("hex", Encoding::Hex), ("base64", Encoding::Base64)];
        known
            .into_iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, encoding)| encoding)
    }

    pub(super) fn attribute(self, attribute: &Xattr) -> Result<Value> {
        let value = match (self, attribute.value()) {
            (Encoding::Text, bytes) => format!("\"{}\"", String::from_utf8_lossy(bytes)),
            (Encoding::Hex, bytes) => format!("0x{}", hex::encode(bytes)),
            (Encoding::Base64, bytes) => format!("0s{}", BASE64.encode(bytes)),
        };
        Ok(json!({ "name": attribute.full_name()?, "value": value }))
    }

    /// Decodes a value by its prefix: `0x` for hex, `0s` for Base64, and otherwise text, which may
    /// be quoted.
    pub(super) fn decode(value: &str) -> Option<Vec<u8>> {
        match value.split_at_checked(2) {
            Some(("0x" | "0X", digits)) => hex::decode(digits).ok(),
            Some(("0s" | "0S", digits)) => BASE64.decode(digits).ok(),
            _ => Some(
                value
                    .strip_prefix('"')
                    .and_then(|rest| rest.strip_suffix('"'))
                    .unwrap_or(value)
                    .into(),
            ),
        }
    }
}
