//! `ClientProtocol`: decoding each method's request and encoding its response. What the methods do
//! is in [`crate::fs`].
//!
//! A security test reads the methods' names from the match arms of this file, and checks that each
//! refuses a user without rights.

use bytes::Bytes;
use keelfs_proto::acl::AclEdit;
use prost::Message;

use super::service::unknown_method;
use crate::exception::{Result, absent_as_none, missing_as_none, throw};
use crate::fs::{
    DiffOf, FileSystem, LeasedFile, NodeFilter, SafeModeAction, creation_mode, storage_policy,
};
use crate::schema::{
    AbandonBlockRequest, AppendRequest, AppendResponse, BlockAndClientName, BlockStats,
    BoolResponse, CompleteRequest, DiffCursor, EmptyListing, FsyncRequest,
    GetBlockLocationsRequest, GetListingRequest, HdfsAclEntry, ListResponse, NumberMessage,
    PathAndAcl, PathAndMode, PathAndNumber, PathAndTexts, PathAndXattrs, RenameRequest,
    ReportBadBlocksRequest, SetOwnerRequest, SetQuotaRequest, SetTimesRequest, SnapshotRequest,
    TextMessage, UpdatePipelineRequest,
};

/// Runs the method, and returns its encoded response. Each of the four groups below returns `None`
/// for a method that is not its own.
pub(super) async fn call(fs: &FileSystem, method: &str, request: Bytes) -> Result<Vec<u8>> {
    if let Some(reply) = query(fs, method, request.clone()).await? {
        return Ok(reply);
    } else if let Some(reply) = change(fs, method, request.clone()).await? {
        return Ok(reply);
    } else if let Some(reply) = snapshot(fs, method, request.clone()).await? {
        return Ok(reply);
    }
    write(fs, method, request).await?.ok_or_else(|| unknown_method(method))
}

/// The methods that change nothing.
async fn query(fs: &FileSystem, method: &str, request: Bytes) -> Result<Option<Vec<u8>>> {
    let path = || TextMessage::decode(request.clone()).map(|op| op.text);
    Ok(Some(match method {
        "getFileInfo" => items(absent_as_none(fs.file_status(&path()?).await)?),
        "getFileLinkInfo" => items(absent_as_none(fs.link_status(&path()?).await)?),
        "getLocatedFileInfo" => items(absent_as_none(fs.located_status(&path()?).await)?),
        "getListing" => {
            let GetListingRequest { path, after, with_blocks } = Message::decode(request)?;
            items(missing_as_none(fs.list(&path, after, with_blocks).await)?)
        }
        "getBlockLocations" => {
            let GetBlockLocationsRequest { path, offset, length } = Message::decode(request)?;
            items([fs.block_locations(&path, offset, length).await?])
        }
        "getContentSummary" => items([fs.content_summary(&path()?).await?]),
        "getQuotaUsage" => items([fs.quota_usage(&path()?).await?]),
        "getAclStatus" => items([fs.acl_status(&path()?).await?]),
        "getPreferredBlockSize" => {
            NumberMessage { value: fs.file_status(&path()?).await?.block_size }.encode_to_vec()
        }
        "isFileClosed" => flag(fs.is_closed(&path()?).await?),
        "checkAccess" => {
            let PathAndNumber { path, number } = Message::decode(request)?;
            empty_response(fs.access(&path, number as u32).await)?
        }
        "listXAttrs" => items(fs.list_xattrs(&path()?).await?),
        "getXAttrs" => {
            let PathAndXattrs { path, attributes, .. } = Message::decode(request)?;
            items(fs.xattrs(&path, attributes).await?)
        }
        "getServerDefaults" => items([fs.defaults().await?]),
        "getFsStats" => fs.fs_stats().await?.encode_to_vec(),
        "getDatanodeReport" => items(
            fs.datanode_report(NodeFilter::ReportType(NumberMessage::decode(request)?.value))
                .await?,
        ),
        "getSlowDatanodeReport" => items(fs.datanode_report(NodeFilter::Slow).await?),
        "getFsReplicatedBlockStats" => fs.block_stats().await?.encode_to_vec(),
        "listOpenFiles" => fs.open_files(Message::decode(request)?).await?.encode_to_vec(),
        // `msync` waits for an observer NameNode to catch up. Only the leader answers here, so any
        // query will do.
        "msync" => empty_response(fs.defaults().await)?,
        // Clients make these calls in the course of ordinary work, so they must not fail. KeelFS
        // has one storage policy, and no encryption zones, erasure coding or cache pools. It
        // issues no delegation tokens on request: an administrator does that.
        "getStoragePolicies" => items([storage_policy()]),
        "getStoragePolicy" => items([fs.storage_policy(&path()?).await?]),
        "getErasureCodingPolicy" => empty_response(fs.stat(&path()?).await)?,
        "getEZForPath" | "getDelegationToken" => Vec::new(),
        "getErasureCodingPolicies" | "getErasureCodingCodecs" => Vec::new(),
        "getFsECBlockGroupStats" => BlockStats::default().encode_to_vec(),
        "listEncryptionZones" | "listCachePools" | "listCacheDirectives" => {
            EmptyListing { more: false }.encode_to_vec()
        }
        "getEnclosingRoot" => TextMessage { text: "/".into() }.encode_to_vec(),
        _ => return Ok(None),
    }))
}

/// The methods that change names and attributes.
async fn change(fs: &FileSystem, method: &str, request: Bytes) -> Result<Option<Vec<u8>>> {
    Ok(Some(match method {
        "mkdirs" => {
            let PathAndMode { path, mode, parents, unmasked } = Message::decode(request)?;
            fs.make_directory(&path, creation_mode(mode, unmasked), parents)
                .await
                .map(|()| flag(true))?
        }
        "rename" => {
            let RenameRequest { from, to, .. } = Message::decode(request)?;
            flag(fs.rename_into(&from, &to).await?)
        }
        "rename2" => {
            let RenameRequest { from, to, overwrite, to_trash } = Message::decode(request)?;
            empty_response(fs.rename(&from, &to, overwrite, to_trash).await)?
        }
        "setQuota" => match Message::decode(request)? {
            SetQuotaRequest { storage_type: Some(_), .. } => {
                throw!(UnsupportedOperation, "KeelFS has one kind of storage")
            }
            SetQuotaRequest { path, names, space, .. } => {
                empty_response(fs.set_quota(&path, names, space).await)?
            }
        },
        "delete" => {
            let PathAndNumber { path, number: recursive } = Message::decode(request)?;
            flag(fs.delete(&path, recursive != 0).await?)
        }
        "truncate" => {
            let PathAndNumber { path, number } = Message::decode(request)?;
            fs.truncate(&path, number).await.map(|()| flag(true))?
        }
        "concat" => {
            let PathAndTexts { path, texts } = Message::decode(request)?;
            empty_response(fs.concat(&path, &texts).await)?
        }
        "setReplication" => {
            let PathAndNumber { path, number } = Message::decode(request)?;
            flag(fs.set_replication(&path, number as u32).await?)
        }
        "setPermission" => {
            let PathAndMode { path, mode, .. } = Message::decode(request)?;
            empty_response(fs.set_mode(&path, mode.unwrap_or_default().bits).await)?
        }
        "setOwner" => {
            let SetOwnerRequest { path, owner, group } = Message::decode(request)?;
            empty_response(fs.set_owner(&path, &owner, &group).await)?
        }
        "setTimes" => {
            let SetTimesRequest { path, modified_ms, accessed_ms } = Message::decode(request)?;
            empty_response(fs.set_times(&path, modified_ms, accessed_ms).await)?
        }
        "setAcl" | "modifyAclEntries" | "removeAclEntries" | "removeDefaultAcl" | "removeAcl" => {
            let PathAndAcl { path, entries } = Message::decode(request)?;
            let entries = entries.iter().map(HdfsAclEntry::to_entry).collect::<Result<_>>()?;
            let edit = match method {
                "setAcl" => AclEdit::Set(entries),
                "modifyAclEntries" => AclEdit::Modify(entries),
                "removeAclEntries" => AclEdit::Remove(entries),
                "removeDefaultAcl" => AclEdit::RemoveDefault,
                _ => AclEdit::RemoveAll,
            };
            empty_response(fs.edit_acl(&path, edit).await)?
        }
        "setXAttr" => {
            let PathAndXattrs { path, mut attributes, flags } = Message::decode(request)?;
            empty_response(fs.set_xattr(&path, attributes.pop().unwrap_or_default(), flags).await)?
        }
        "removeXAttr" => {
            let PathAndXattrs { path, mut attributes, .. } = Message::decode(request)?;
            empty_response(fs.remove_xattr(&path, attributes.pop().unwrap_or_default()).await)?
        }
        "setStoragePolicy" | "unsetStoragePolicy" => {
            let PathAndTexts { path, texts } = Message::decode(request)?;
            empty_response(fs.set_policies(&path, &texts.concat(), "").await)?
        }
        // MapReduce asks for plain replication in the directory of each job.
        "setErasureCodingPolicy" => match Message::decode(request)? {
            PathAndTexts { texts, .. } if texts.concat().is_empty() => {
                throw!(
                    HadoopIllegalArgument,
                    "KeelFS has no erasure coding, and so no default policy"
                )
            }
            PathAndTexts { path, texts } => {
                empty_response(fs.set_policies(&path, "", &texts.concat()).await)?
            }
        },
        "setSafeMode" => {
            let action = match NumberMessage::decode(request)?.value {
                // 1 is "leave" and 4 is "force exit". Unlike in HDFS, forcing never discards
                // blocks. That takes `keelfs admin`, and the NameNode's refusal says so.
                1 | 4 => SafeModeAction::Leave,
                2 => SafeModeAction::Enter,
                3 => SafeModeAction::Get,
                other => {
                    throw!(UnsupportedOperation, "KeelFS does not know action {other} of safe mode")
                }
            };
            flag(fs.safe_mode(action).await?)
        }
        _ => return Ok(None),
    }))
}

/// The methods of snapshots.
async fn snapshot(fs: &FileSystem, method: &str, request: Bytes) -> Result<Option<Vec<u8>>> {
    let decode = || SnapshotRequest::decode(request.clone());
    Ok(Some(match method {
        "allowSnapshot" => empty_response(fs.allow_snapshots(&decode()?.root, true).await)?,
        "disallowSnapshot" => empty_response(fs.allow_snapshots(&decode()?.root, false).await)?,
        "createSnapshot" => {
            let SnapshotRequest { root, name, .. } = decode()?;
            TextMessage { text: fs.create_snapshot(&root, &name).await? }.encode_to_vec()
        }
        "renameSnapshot" => {
            let SnapshotRequest { root, name, second_name, .. } = decode()?;
            empty_response(fs.rename_snapshot(&root, &name, &second_name).await)?
        }
        "deleteSnapshot" => {
            let SnapshotRequest { root, name, .. } = decode()?;
            empty_response(fs.delete_snapshot(&root, &name).await)?
        }
        "getSnapshotListing" => items([list(fs.snapshots(&decode()?.root).await?)]),
        "getSnapshottableDirListing" => {
            let directories = fs.snapshottable_directories().await?;
            items((!directories.is_empty()).then(|| list(directories)))
        }
        "getSnapshotDiffReport" => {
            let SnapshotRequest { root, name: from, second_name: to, .. } = &decode()?;
            items([fs.diff_report(&DiffOf { root, from, to }).await?])
        }
        "getSnapshotDiffReportListing" => {
            let SnapshotRequest { root, name, second_name, cursor } = decode()?;
            let of = DiffOf { root: &root, from: &name, to: &second_name };
            items([fs.diff_listing(&of, cursor.unwrap_or_else(DiffCursor::none)).await?])
        }
        _ => return Ok(None),
    }))
}

/// The methods of leases, blocks and pipelines.
async fn write(fs: &FileSystem, method: &str, request: Bytes) -> Result<Option<Vec<u8>>> {
    Ok(Some(match method {
        "create" => items([fs.create(Message::decode(request)?).await?]),
        "append" => {
            let AppendRequest { path, client_name } = Message::decode(request)?;
            AppendResponse { file: fs.append(&path, &client_name).await? }.encode_to_vec()
        }
        "addBlock" => items([fs.add_block(Message::decode(request)?).await?]),
        "abandonBlock" => {
            let AbandonBlockRequest { block, path, client_name, inode } = Message::decode(request)?;
            empty_response(
                fs.abandon_block(
                    LeasedFile::new(&client_name, &path, inode),
                    &block.unwrap_or_default(),
                )
                .await,
            )?
        }
        "complete" => {
            let CompleteRequest { path, client_name, last, inode } = &Message::decode(request)?;
            fs.complete(LeasedFile::new(client_name, path, *inode), last.as_ref())
                .await
                .map(|()| flag(true))?
        }
        "fsync" => {
            let FsyncRequest { path, client_name, length, inode } = &Message::decode(request)?;
            empty_response(fs.fsync(LeasedFile::new(client_name, path, *inode), *length).await)?
        }
        "getAdditionalDatanode" => {
            items([fs.additional_datanodes(Message::decode(request)?).await?])
        }
        "updateBlockForPipeline" => {
            let BlockAndClientName { block, client_name } = Message::decode(request)?;
            items([fs.update_block_for_pipeline(&client_name, block.unwrap_or_default()).await?])
        }
        "updatePipeline" => {
            let UpdatePipelineRequest { client_name, block, nodes } = Message::decode(request)?;
            empty_response(
                fs.update_pipeline(&client_name, &block.unwrap_or_default(), &nodes).await,
            )?
        }
        "renewLease" => empty_response(fs.renew_lease(&TextMessage::decode(request)?.text).await)?,
        "recoverLease" => flag(fs.recover_lease(&TextMessage::decode(request)?.text).await?),
        "reportBadBlocks" => empty_response(
            fs.report_bad_blocks(&ReportBadBlocksRequest::decode(request)?.blocks).await,
        )?,
        _ => return Ok(None),
    }))
}

/// A response whose field 1 has these messages, whether Hadoop declares it repeated or optional.
fn items(messages: impl IntoIterator<Item = impl Message>) -> Vec<u8> {
    list(messages).encode_to_vec()
}

fn list(messages: impl IntoIterator<Item = impl Message>) -> ListResponse {
    ListResponse {
        items: messages.into_iter().map(|message| message.encode_to_vec().into()).collect(),
    }
}

fn flag(value: bool) -> Vec<u8> {
    BoolResponse { value }.encode_to_vec()
}

/// The response without fields, if the method succeeded.
fn empty_response<T>(outcome: Result<T>) -> Result<Vec<u8>> {
    outcome.map(|_| Vec::new())
}
