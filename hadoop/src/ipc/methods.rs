//! ClientProtocol: each method's request and reply.

use bytes::Bytes;
use keelfs_proto::acl::AclEdit;
use prost::Message;

use super::unknown_method;
use crate::exception::{Result, throw};
use crate::fs::{
    Fs, SafeMode, Selection, Writing, creation_mode, media_policy, missing_as_none, optional,
};
use crate::schema::{
    AclItem, Appended, AskBlocks, AskPage, BadBlocks, BlockAndWriter, BlockTotals, CloseFile,
    DropBlock, EmptyPage, Flag, Items, Move, NewPipeline, NewQuota, NoteLength, Number, Own,
    PathAndAcl, PathAndAttributes, PathAndMode, PathAndNumber, PathAndTexts, PathAndWriter, Text,
    Touch,
};

pub(super) async fn call(fs: &Fs, method: &str, request: Bytes) -> Result<Vec<u8>> {
    if let Some(reply) = ask(fs, method, request.clone()).await? {
        return Ok(reply);
    } else if let Some(reply) = change(fs, method, request.clone()).await? {
        return Ok(reply);
    }
    write(fs, method, request).await?.ok_or_else(|| unknown_method(method))
}

/// The methods that change nothing.
async fn ask(fs: &Fs, method: &str, request: Bytes) -> Result<Option<Vec<u8>>> {
    let path = || Text::decode(request.clone()).map(|op| op.text);
    Ok(Some(match method {
        "getFileInfo" => items(optional(fs.facts(&path()?).await)?),
        "getFileLinkInfo" => items(optional(fs.link_facts(&path()?).await)?),
        "getLocatedFileInfo" => items(optional(fs.located_facts(&path()?).await)?),
        "getListing" => {
            let AskPage { path, after, with_blocks } = Message::decode(request)?;
            items(missing_as_none(fs.list(&path, after, with_blocks).await)?)
        }
        "getBlockLocations" => {
            let AskBlocks { path, offset, length } = Message::decode(request)?;
            items([fs.blocks(&path, offset, length).await?])
        }
        "getContentSummary" => items([fs.totals(&path()?).await?]),
        "getQuotaUsage" => items([fs.usage(&path()?).await?]),
        "getAclStatus" => items([fs.rights(&path()?).await?]),
        "getPreferredBlockSize" => {
            Number { value: fs.facts(&path()?).await?.block_size }.encode_to_vec()
        }
        "isFileClosed" => flag(fs.is_closed(&path()?).await?),
        "checkAccess" => {
            let PathAndNumber { path, number } = Message::decode(request)?;
            done(fs.check_access(&path, number as u32).await)?
        }
        "listXAttrs" => items(fs.list_attributes(&path()?).await?),
        "getXAttrs" => {
            let PathAndAttributes { path, attributes, .. } = Message::decode(request)?;
            items(fs.attributes(&path, attributes).await?)
        }
        "getServerDefaults" => items([fs.defaults().await?]),
        "getFsStats" => fs.cluster_totals().await?.encode_to_vec(),
        "getDatanodeReport" => {
            items(fs.nodes(Selection::Numbered(Number::decode(request)?.value)).await?)
        }
        "getSlowDatanodeReport" => items(fs.nodes(Selection::Slow).await?),
        "getFsReplicatedBlockStats" => fs.block_totals().await?.encode_to_vec(),
        "listOpenFiles" => fs.open_files(Message::decode(request)?).await?.encode_to_vec(),
        // Only the leader answers, so there is nothing to catch up with.
        "msync" => done(fs.defaults().await)?,
        // Clients ask these unbidden. There is one kind of storage, and no zone, code, cache or
        // snapshot. Only an administrator issues tokens.
        "getStoragePolicies" => items([media_policy()]),
        "getStoragePolicy" => items([fs.media_policy(&path()?).await?]),
        "getErasureCodingPolicy" => done(fs.stat(&path()?).await)?,
        "getEZForPath" | "getSnapshottableDirListing" | "getDelegationToken" => Vec::new(),
        "getErasureCodingPolicies" | "getErasureCodingCodecs" => Vec::new(),
        "getFsECBlockGroupStats" => BlockTotals::default().encode_to_vec(),
        "listEncryptionZones" | "listCachePools" | "listCacheDirectives" => {
            EmptyPage { more: false }.encode_to_vec()
        }
        "getEnclosingRoot" => Text { text: "/".into() }.encode_to_vec(),
        _ => return Ok(None),
    }))
}

/// The methods that change names and attributes.
async fn change(fs: &Fs, method: &str, request: Bytes) -> Result<Option<Vec<u8>>> {
    Ok(Some(match method {
        "mkdirs" => {
            let PathAndMode { path, mode, parents, unmasked } = Message::decode(request)?;
            fs.make_directory(&path, creation_mode(mode, unmasked), parents)
                .await
                .map(|()| flag(true))?
        }
        "rename" => {
            let Move { from, to, .. } = Message::decode(request)?;
            flag(fs.rename_into(&from, &to).await?)
        }
        "rename2" => {
            let Move { from, to, overwrite, to_trash } = Message::decode(request)?;
            done(fs.rename(&from, &to, overwrite, to_trash).await)?
        }
        "setQuota" => match Message::decode(request)? {
            NewQuota { medium: Some(_), .. } => {
                throw!(Unsupported, "KeelFS has one kind of storage")
            }
            NewQuota { path, names, space, .. } => done(fs.set_quota(&path, names, space).await)?,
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
            done(fs.concat(&path, &texts).await)?
        }
        "setReplication" => {
            let PathAndNumber { path, number } = Message::decode(request)?;
            flag(fs.set_replication(&path, number as u32).await?)
        }
        "setPermission" => {
            let PathAndMode { path, mode, .. } = Message::decode(request)?;
            done(fs.set_mode(&path, mode.unwrap_or_default().bits).await)?
        }
        "setOwner" => {
            let Own { path, owner, group } = Message::decode(request)?;
            done(fs.set_owner(&path, &owner, &group).await)?
        }
        "setTimes" => {
            let Touch { path, modified_ms, accessed_ms } = Message::decode(request)?;
            done(fs.set_times(&path, modified_ms, accessed_ms).await)?
        }
        "setAcl" | "modifyAclEntries" | "removeAclEntries" | "removeDefaultAcl" | "removeAcl" => {
            let PathAndAcl { path, entries } = Message::decode(request)?;
            let entries = entries.iter().map(AclItem::to_entry).collect::<Result<_>>()?;
            let edit = match method {
                "setAcl" => AclEdit::Set(entries),
                "modifyAclEntries" => AclEdit::Modify(entries),
                "removeAclEntries" => AclEdit::Remove(entries),
                "removeDefaultAcl" => AclEdit::RemoveDefault,
                _ => AclEdit::RemoveAll,
            };
            done(fs.edit_acl(&path, edit).await)?
        }
        "setXAttr" => {
            let PathAndAttributes { path, mut attributes, flags } = Message::decode(request)?;
            done(fs.set_attribute(&path, attributes.pop().unwrap_or_default(), flags).await)?
        }
        "removeXAttr" => {
            let PathAndAttributes { path, mut attributes, .. } = Message::decode(request)?;
            done(fs.remove_attribute(&path, attributes.pop().unwrap_or_default()).await)?
        }
        "setStoragePolicy" | "unsetStoragePolicy" => {
            let PathAndTexts { path, texts } = Message::decode(request)?;
            done(fs.set_policies(&path, &texts.concat(), "").await)?
        }
        // MapReduce asks for plain replication in the directory of each job.
        "setErasureCodingPolicy" => match Message::decode(request)? {
            PathAndTexts { texts, .. } if texts.concat().is_empty() => {
                throw!(BadArgument, "KeelFS has no erasure coding, and so no default policy")
            }
            PathAndTexts { path, texts } => {
                done(fs.set_policies(&path, "", &texts.concat()).await)?
            }
        },
        "setSafeMode" => {
            let order = match Number::decode(request)?.value {
                // Forcing it never discards blocks: that takes `keelfs admin`, as a refusal says.
                1 | 4 => SafeMode::Leave,
                2 => SafeMode::Enter,
                3 => SafeMode::Get,
                other => throw!(Unsupported, "KeelFS does not know action {other} of safe mode"),
            };
            flag(fs.safe_mode(order).await?)
        }
        _ => return Ok(None),
    }))
}

/// The methods of leases, blocks and pipelines.
async fn write(fs: &Fs, method: &str, request: Bytes) -> Result<Option<Vec<u8>>> {
    Ok(Some(match method {
        "create" => items([fs.create(Message::decode(request)?).await?]),
        "append" => {
            let PathAndWriter { path, writer } = Message::decode(request)?;
            Appended { file: fs.append(&path, &writer).await? }.encode_to_vec()
        }
        "addBlock" => items([fs.next_block(Message::decode(request)?).await?]),
        "abandonBlock" => {
            let DropBlock { block, path, writer, inode } = Message::decode(request)?;
            done(
                fs.drop_block(
                    Writing { writer: &writer, path: &path, inode },
                    &block.unwrap_or_default(),
                )
                .await,
            )?
        }
        "complete" => {
            let CloseFile { path, writer, last, inode } = &Message::decode(request)?;
            fs.close(Writing { writer, path, inode: *inode }, last.as_ref())
                .await
                .map(|()| flag(true))?
        }
        "fsync" => {
            let NoteLength { path, writer, length, inode } = &Message::decode(request)?;
            done(fs.note_length(Writing { writer, path, inode: *inode }, *length).await)?
        }
        "getAdditionalDatanode" => items([fs.more_nodes(Message::decode(request)?).await?]),
        "updateBlockForPipeline" => {
            let BlockAndWriter { block, writer } = Message::decode(request)?;
            items([fs.restamp(&writer, block.unwrap_or_default()).await?])
        }
        "updatePipeline" => {
            let NewPipeline { writer, block, nodes } = Message::decode(request)?;
            done(fs.reroute(&writer, &block.unwrap_or_default(), &nodes).await)?
        }
        "renewLease" => done(fs.renew(&Text::decode(request)?.text).await)?,
        "recoverLease" => flag(fs.recover(&Text::decode(request)?.text).await?),
        "reportBadBlocks" => done(fs.check_replicas(&BadBlocks::decode(request)?.blocks).await)?,
        _ => return Ok(None),
    }))
}

fn items(messages: impl IntoIterator<Item = impl Message>) -> Vec<u8> {
    Items { items: messages.into_iter().map(|message| message.encode_to_vec().into()).collect() }
        .encode_to_vec()
}

fn flag(value: bool) -> Vec<u8> {
    Flag { value }.encode_to_vec()
}

/// The reply without fields.
fn done<T>(outcome: Result<T>) -> Result<Vec<u8>> {
    outcome.map(|_| Vec::new())
}
