//! The WebHDFS operations that a NameNode answers.
//!
//! A security test reads the operations' names from the match arms of this file, and checks that
//! each refuses a user without rights.

use std::io;

use axum::body::Body;
use axum::http::Method;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::stream;
use keelfs_proto::acl::{AclEdit, AclEntry};
use keelfs_proto::paths::{HOMES, TRASH_DIR};
use serde_json::{Value, json};

use super::json::{self, Encoding};
use super::request::{WebRequest, list_contains};
use super::response::{json_body, reply};
use super::{snapshot_json, transfer};
use crate::exception::{Class, Exception, Result, sanitize, throw};
use crate::fs::{DiffOf, FileSystem, storage_policy};
use crate::schema::{DiffCursor, DirectoryListing, LocatedBlocks, Xattr};

const DIRECTORY_MODE: u32 = 0o755;

pub(super) async fn answer(fs: FileSystem, request: WebRequest) -> Result<Response> {
    let outcome = match (&request.method, &request.op[..]) {
        (&Method::GET, "OPEN" | "GETFILECHECKSUM")
        | (&Method::PUT, "CREATE")
        | (&Method::POST, "APPEND") => {
            return transfer::redirect(&fs, &request).await;
        }
        (&Method::GET, "LISTSTATUS") => return list(fs, request.path).await,
        (&Method::GET, "GETSNAPSHOTDIFF") => {
            let report = fs.diff_report(&diff_of(&request)).await?;
            return Ok(json_body(snapshot_json::diff_report(report)));
        }
        (&Method::GET, "GETSNAPSHOTDIFFLISTING") => {
            let listing = fs.diff_listing(&diff_of(&request), diff_cursor(&request)?).await?;
            return Ok(json_body(snapshot_json::diff_listing(listing)));
        }
        (&Method::GET, _) => query(&fs, &request).await?,
        _ => change(&fs, &request).await?,
    };
    Ok(if outcome.is_null() { ().into_response() } else { reply(outcome) })
}

/// The operations that change nothing. Returns the response's JSON, or null for an empty body.
async fn query(fs: &FileSystem, request: &WebRequest) -> Result<Value> {
    let (path, home) = (&request.path, format!("{HOMES}/{}", fs.user.user));
    Ok(match &request.op[..] {
        "GETFILESTATUS" => {
            json!({ "FileStatus": json::file(&fs.file_status(path).await.map_err(as_missing)?) })
        }
        "GETFILELINKSTATUS" => {
            json!({ "FileStatus": json::file(&fs.link_status(path).await.map_err(as_missing)?) })
        }
        "LISTSTATUS_BATCH" => {
            let after = request.text("startafter").unwrap_or_default().to_owned();
            let DirectoryListing { files, more } =
                fs.list(path, after.into(), false).await.map_err(as_missing)?;
            let files = json!({ "FileStatuses": { "FileStatus": Vec::from_iter(files.iter().map(json::file)) } });
            json!({ "DirectoryListing": { "partialListing": files, "remainingEntries": more } })
        }
        "GETCONTENTSUMMARY" => {
            json!({ "ContentSummary": json::content_summary(fs.content_summary(path).await?) })
        }
        "GETQUOTAUSAGE" => json!({ "QuotaUsage": json::quota_usage(fs.quota_usage(path).await?) }),
        "GETACLSTATUS" => json!({ "AclStatus": json::acl_status(fs.acl_status(path).await?)? }),
        "GETFILEBLOCKLOCATIONS" => {
            let blocks = Vec::from_iter(locate(fs, request).await?.blocks.iter().map(json::block));
            json!({ "BlockLocations": { "BlockLocation": blocks } })
        }
        "GET_BLOCK_LOCATIONS" => {
            json!({ "LocatedBlocks": json::located_blocks(&locate(fs, request).await?) })
        }
        "GETSTORAGEPOLICY" => {
            json!({ "BlockStoragePolicy": json::policy(fs.storage_policy(path).await?) })
        }
        "GETALLSTORAGEPOLICY" => {
            json!({ "BlockStoragePolicies": { "BlockStoragePolicy": [json::policy(storage_policy())] } })
        }
        "GETSNAPSHOTTABLEDIRECTORYLIST" => {
            let all = fs.snapshottable_directories().await?;
            let all = Vec::from_iter(all.iter().map(snapshot_json::snapshottable));
            json!({ "SnapshottableDirectoryList": all })
        }
        "GETSNAPSHOTLIST" => {
            let all = fs.snapshots(path).await?;
            json!({ "SnapshotList": Vec::from_iter(all.iter().map(snapshot_json::snapshot)) })
        }
        "CHECKACCESS" => {
            let bits = |text: &str| {
                let actions = ["---", "--x", "-w-", "-wx", "r--", "r-x", "rw-", "rwx"];
                actions.iter().position(|action| *action == text)
            };
            let wanted = request.read("fsaction", "three characters such as r-x", bits)?;
            let Some(wanted) = wanted else {
                throw!(IllegalArgument, "the parameter fsaction is missing")
            };
            fs.access(path, wanted as u32).await?.into()
        }
        "GETXATTRS" => {
            let encoding = request
                .read("encoding", "text, hex or base64", Encoding::named)?
                .unwrap_or(Encoding::Base64);
            let wanted = request.all("xattr.name").map(Xattr::named).collect::<Result<_>>()?;
            let found = fs.xattrs(path, wanted).await?;
            json!({ "XAttrs": found.iter().map(|attribute| encoding.attribute(attribute)).collect::<Result<Vec<_>>>()? })
        }
        "LISTXATTRS" => {
            let names = fs
                .list_xattrs(path)
                .await?
                .iter()
                .map(Xattr::full_name)
                .collect::<Result<Vec<_>>>()?;
            json!({ "XAttrNames": json!(names).to_string() })
        }
        "GETSERVERDEFAULTS" => json!({ "FsServerDefaults": json::defaults(fs.defaults().await?) }),
        "GETSTATUS" => {
            let totals = fs.fs_stats().await?;
            json!({ "FsStatus": { "capacity": totals.capacity, "used": totals.used, "remaining": totals.available } })
        }
        "GETHOMEDIRECTORY" => json!({ "Path": home }),
        "GETTRASHROOT" => json!({ "Path": format!("{home}/{TRASH_DIR}") }),
        "GETDELEGATIONTOKEN" => json!({ "Token": null }),
        _ => return Err(request.unknown_op()),
    })
}

async fn locate(fs: &FileSystem, request: &WebRequest) -> Result<LocatedBlocks> {
    let (offset, length) = (request.number("offset")?, request.number("length")?);
    fs.block_locations(&request.path, offset.unwrap_or(0), length.unwrap_or(u64::MAX)).await
}

fn diff_of(request: &WebRequest) -> DiffOf<'_> {
    let [from, to] =
        ["oldsnapshotname", "snapshotname"].map(|name| request.text(name).unwrap_or_default());
    DiffOf { root: &request.path, from, to }
}

fn diff_cursor(request: &WebRequest) -> Result<DiffCursor> {
    let Some(path) = request.text("snapshotdiffstartpath") else { return Ok(DiffCursor::none()) };
    let index = request.number("snapshotdiffindex")?.unwrap_or_default();
    Ok(DiffCursor { path: path.to_owned().into(), index })
}

/// The operations that change something. Returns the response's JSON, or null for an empty body.
async fn change(fs: &FileSystem, request: &WebRequest) -> Result<Value> {
    let path = &request.path;
    let flag = |value: bool| json!({ "boolean": value });
    let attribute = || Xattr::named(request.required("xattr.name")?);
    Ok(match (&request.method, &request.op[..]) {
        (&Method::PUT, "MKDIRS") => {
            fs.make_directory(path, request.new_mode(0o777)?, true).await.map(|()| flag(true))?
        }
        (&Method::PUT, "RENAME") => {
            let to = request.required("destination")?;
            match request.text("renameoptions") {
                None => flag(fs.rename_into(path, to).await?),
                Some(options) => fs
                    .rename(
                        path,
                        to,
                        list_contains(options, "OVERWRITE"),
                        list_contains(options, "TO_TRASH"),
                    )
                    .await?
                    .into(),
            }
        }
        (&Method::DELETE, "DELETE") => flag(fs.delete(path, request.flag("recursive")?).await?),
        (&Method::POST, "TRUNCATE") => {
            let Some(length) = request.number("newlength")? else {
                throw!(IllegalArgument, "the parameter newlength is missing")
            };
            fs.truncate(path, length).await.map(|()| flag(true))?
        }
        (&Method::POST, "CONCAT") => fs
            .concat(
                path,
                &Vec::from_iter(request.required("sources")?.split(',').map(String::from)),
            )
            .await?
            .into(),
        (&Method::PUT, "SETREPLICATION") => {
            let default = fs.defaults().await?.replication;
            flag(fs.set_replication(path, request.number("replication")?.unwrap_or(default)).await?)
        }
        (&Method::PUT, "SETQUOTA") => {
            let (names, space) =
                (request.number("namespacequota")?, request.number("storagespacequota")?);
            fs.set_quota(path, names.unwrap_or(i64::MAX), space.unwrap_or(i64::MAX)).await?.into()
        }
        (&Method::PUT, "SETPERMISSION") => {
            fs.set_mode(path, request.mode()?.unwrap_or(DIRECTORY_MODE)).await?.into()
        }
        (&Method::PUT, "SETOWNER") => {
            match ["owner", "group"].map(|name| request.text(name).unwrap_or_default()) {
                ["", ""] => {
                    throw!(IllegalArgument, "the parameters owner and group are both missing")
                }
                [owner, group] => fs.set_owner(path, owner, group).await?.into(),
            }
        }
        (&Method::PUT, "SETTIMES") => {
            let (modified, accessed) =
                (request.number("modificationtime")?, request.number("accesstime")?);
            fs.set_times(path, modified.unwrap_or(-1), accessed.unwrap_or(-1)).await?.into()
        }
        (&Method::PUT, "SETXATTR") => {
            let value = request.read(
                "xattr.value",
                "text, or 0x and hex, or 0s and base64",
                Encoding::decode,
            )?;
            let flags = request.required("flag")?;
            let has = |flag| u32::from(list_contains(flags, flag));
            let flags = has("CREATE") | has("REPLACE") << 1;
            fs.set_xattr(path, Xattr { value: value.map(Bytes::from), ..attribute()? }, flags)
                .await?
                .into()
        }
        (&Method::PUT, "REMOVEXATTR") => fs.remove_xattr(path, attribute()?).await?.into(),
        (&Method::PUT, "SETSTORAGEPOLICY") => {
            fs.set_policies(path, request.required("storagepolicy")?, "").await?.into()
        }
        (&Method::POST, "UNSETSTORAGEPOLICY") => fs.set_policies(path, "", "").await?.into(),
        (&Method::PUT, "ALLOWSNAPSHOT") => fs.allow_snapshots(path, true).await?.into(),
        (&Method::PUT, "DISALLOWSNAPSHOT") => fs.allow_snapshots(path, false).await?.into(),
        (&Method::PUT, "CREATESNAPSHOT") => {
            let name = request.text("snapshotname").unwrap_or_default();
            json!({ "Path": fs.create_snapshot(path, name).await? })
        }
        (&Method::PUT, "RENAMESNAPSHOT") => {
            let from = request.required("oldsnapshotname")?;
            fs.rename_snapshot(path, from, request.required("snapshotname")?).await?.into()
        }
        (&Method::DELETE, "DELETESNAPSHOT") => {
            fs.delete_snapshot(path, request.required("snapshotname")?).await?.into()
        }
        (&Method::PUT, _) => fs.edit_acl(path, acl_edit(request)?).await?.into(),
        _ => return Err(request.unknown_op()),
    })
}

fn acl_edit(request: &WebRequest) -> Result<AclEdit> {
    let entries = |parse: fn(&str) -> keelfs_proto::Result<Vec<AclEntry>>| {
        parse(request.required("aclspec")?)
            .map_err(|error| Class::IllegalArgument.with_message(sanitize(&error.to_string())))
    };
    Ok(match &request.op[..] {
        "SETACL" => AclEdit::Set(entries(AclEntry::parse_list)?),
        "MODIFYACLENTRIES" => AclEdit::Modify(entries(AclEntry::parse_list)?),
        "REMOVEACLENTRIES" => AclEdit::Remove(entries(AclEntry::parse_list_without_rights)?),
        "REMOVEDEFAULTACL" => AclEdit::RemoveDefault,
        "REMOVEACL" => AclEdit::RemoveAll,
        _ => return Err(request.unknown_op()),
    })
}

/// `LISTSTATUS`, streamed a page at a time so that a directory may have any size. If a later page
/// fails, the status has already been sent, and the response is broken off.
async fn list(fs: FileSystem, path: String) -> Result<Response> {
    let first = fs.list(&path, Bytes::new(), false).await.map_err(as_missing)?;
    let start = (Some(first), r#"{"FileStatuses":{"FileStatus":["#, fs, path);
    let pages = stream::try_unfold(start, async |(page, lead, fs, path)| {
        let Some(DirectoryListing { files, more }) = page else { return Ok::<_, io::Error>(None) };
        let mut text =
            Vec::from_iter(files.iter().map(|file| json::file(file).to_string())).join(",");
        text.insert_str(0, if files.is_empty() && lead == "," { "" } else { lead });
        let next = match files.last().filter(|_| more > 0) {
            Some(last) => Some(
                fs.list(&path, last.name.clone(), false)
                    .await
                    .map_err(|error| io::Error::other(error.message))?,
            ),
            None => None,
        };
        text += if next.is_none() { "]}}" } else { "" };
        Ok(Some((text, (next, ",", fs, path))))
    });
    Ok(json_body(Body::from_stream(pages)))
}

/// Makes a path beneath a file a `FileNotFoundException`, as HDFS's WebHDFS does wherever its IPC
/// would answer with no status.
fn as_missing(error: Exception) -> Exception {
    match error.is_absence() && error.class != Class::FileNotFound {
        true => Class::FileNotFound.with_message(format!("File does not exist: {}", error.message)),
        false => error,
    }
}
