//! The WebHDFS operations that move a file's bytes: the NameNode's redirect, and the DataNode's
//! answer to it.

use std::io::{self, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use keelfs_client::{Client, CreateOptions, FileWriter};
use keelfs_client_core::{CreationMode, DataNodeInfo, FileKind};
use keelfs_proto::limits::REPLICATION_MAX;
use keelfs_proto::wire::Claims;
use keelfs_proto::{Error, ErrorKind};
use prost::Message;
use serde_json::json;
use tokio::io::AsyncSeekExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::request::{TOKEN_PARAMETER, WebRequest, list_contains};
use super::response::reply;
use crate::block_token::Access;
use crate::context::NodeContext;
use crate::exception::{Class, Exception, Result, absent_as_none, sanitize, throw};
use crate::fs::{FileSystem, UNMASKED_PARENT_MODE, WRITE, parent_mode, round_block_size};
use crate::limits::SILENCE_MAX;
use crate::schema::WebAccess;

/// How long a request waits for its turn when the DataNode is at its limit of transfers.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(30);
/// A body up to this size is read whole, so that it can share a block with other small files.
const SMALL_BYTES_MAX: usize = 1 << 20;

/// Sends the client to a DataNode: for a read, to one that has the first byte. Failures that can be
/// foreseen are thrown here, since clients report a DataNode's refusal less clearly.
pub(super) async fn redirect(fs: &FileSystem, request: &WebRequest) -> Result<Response> {
    let path = &request.path;
    // Java's client names the nodes that have failed it, by host or by address.
    let excluded = request.text("excludedatanodes").unwrap_or_default();
    let is_allowed = |node: &DataNodeInfo| {
        !list_contains(excluded, &node.address) && !list_contains(excluded, &node.host)
    };
    let mut node = match &request.op[..] {
        "CREATE" | "APPEND" => {
            precheck_write(fs, request).await?;
            None
        }
        _ => {
            request.number::<u64>("length")?;
            let (mut holders, grant) =
                fs.holders(path, request.number("offset")?.unwrap_or(0)).await?;
            holders.retain(is_allowed);
            choose_holder(fs, holders, grant).await?
        }
    };
    if node.is_none() {
        node = fs
            .suggest(REPLICATION_MAX, Vec::new(), false)
            .await?
            .into_iter()
            .min_by_key(|node| !is_allowed(node));
    }
    let Some(DataNodeInfo { address, .. }) = node else { throw!(Retriable, "no DataNode is live") };
    let file = WebAccess { claims: fs.user.encode_to_vec().into(), path_digest: digest(path) };
    let token = fs.context.signer.sign(&fs.user, Access::Web(file));
    // The token is in hex, because some clients make the URL for appending by replacing `CREATE` in
    // the URL for creating, and that word could occur in Base64.
    let url = request.url_at(&address, &hex::encode(token));
    Ok(match request.flag("noredirect")? {
        true => reply(json!({ "Location": url })),
        false => (StatusCode::TEMPORARY_REDIRECT, [(LOCATION, url)]).into_response(),
    })
}

/// The first of the `holders` that answers. An HTTP client cannot hedge its read, so if it were
/// sent to a frozen DataNode it would wait until that node thawed.
async fn choose_holder(
    fs: &FileSystem,
    holders: Vec<DataNodeInfo>,
    grant: Bytes,
) -> Result<Option<DataNodeInfo>> {
    let nearest = holders.first().cloned();
    if holders.len() < 2 {
        return Ok(nearest);
    }
    let client = fs.client().await?;
    Ok(client.core().responsive_holder(holders, grant).await.or(nearest))
}

/// Throws what `CREATE` or `APPEND` would throw at the DataNode, as far as the path's status shows.
async fn precheck_write(fs: &FileSystem, request: &WebRequest) -> Result<()> {
    let (path, is_new) = (&request.path, request.op == "CREATE");
    let found = match is_new {
        true => {
            fs.new_target(path).await.and(options(request))?;
            absent_as_none(fs.stat(path).await)?
        }
        false => {
            fs.require_outside_snapshots(path).await?;
            Some(fs.stat(path).await?)
        }
    };
    match found {
        None => Ok(()),
        Some(status) if status.kind == FileKind::Directory => {
            throw!(FileAlreadyExists, "{} already exists as a directory", sanitize(path))
        }
        Some(_) if is_new && !overwrites(request)? => {
            let taken = Error::new(ErrorKind::AlreadyExists, "File exists");
            Err(fs.explain_creation(path, taken.into()).await)
        }
        Some(_) => fs.check_access(path, WRITE).await,
    }
}

/// The user whom the token in a redirect URL names. Fails unless the token is for the request's
/// path.
pub(super) fn bearer(context: &NodeContext, request: &WebRequest) -> Result<Claims> {
    let Some(signed) = request.text(TOKEN_PARAMETER).and_then(|token| hex::decode(token).ok())
    else {
        throw!(Security, "a DataNode answers only the URLs that a NameNode redirects to")
    };
    match context.signer.verify(&signed)? {
        Access::Web(file) if file.path_digest == digest(&request.path) => {
            Ok(Claims::decode(file.claims)?)
        }
        _ => throw!(Security, "the redirect URL is not for this path"),
    }
}

/// Serves a redirected request on a DataNode.
pub(super) async fn answer(
    context: Arc<NodeContext>,
    user: Claims,
    request: WebRequest,
    body: Body,
) -> Result<Response> {
    let Ok(Ok(permit)) =
        timeout(PERMIT_TIMEOUT, context.limits.transfers.clone().acquire_owned()).await
    else {
        throw!(Retriable, "this DataNode has as many transfers as it takes");
    };
    let fs = FileSystem::remote(context, user).await?;
    let (client, path) = (fs.client().await?, &request.path);
    match (&request.method, &request.op[..]) {
        (&Method::GET, "OPEN") => {
            open(client, &request, permit).await.map_err(|error| error.with_path(path))
        }
        (&Method::GET, "GETFILECHECKSUM") => {
            let sum = client
                .checksum(path)
                .await
                .map_err(|error| Exception::from(error).with_path(path))?;
            let sum = json!({ "algorithm": sum.algorithm, "length": sum.bytes.len(), "bytes": hex::encode(sum.bytes) });
            Ok(reply(json!({ "FileChecksum": sum })))
        }
        (&Method::PUT, "CREATE") => match create(&client, &request, body).await {
            Ok(()) => Ok(StatusCode::CREATED.into_response()),
            Err(error) => Err(fs.explain_creation(path, error).await),
        },
        (&Method::POST, "APPEND") => {
            match async { copy_and_close(client.append(path).await?, &mut Upload::new(body)).await }
                .await
            {
                Ok(()) => Ok(().into_response()),
                Err(error) => Err(fs
                    .explain_lease(
                        path,
                        error.reclassify(ErrorKind::IsADirectory, Class::FileAlreadyExists),
                    )
                    .await),
            }
        }
        _ => Err(request.unknown_op()),
    }
}

/// Streams the file. The response's body holds `permit` until it is sent or dropped.
async fn open(
    client: Client,
    request: &WebRequest,
    permit: OwnedSemaphorePermit,
) -> Result<Response> {
    let mut reader = client.open(&request.path).await?;
    let offset = request.number("offset")?.unwrap_or(0);
    let Some(rest) = reader.length().checked_sub(offset) else {
        throw!(Io, "the offset {offset} is past the file's end, which is at {}", reader.length());
    };
    let length = request.number("length")?.unwrap_or(rest).min(rest);
    reader.limit_read_ahead(offset + length);
    reader.seek(SeekFrom::Start(offset)).await.map_err(Error::from)?;
    // The first bytes are read before the response starts, so that a failure there can still be
    // reported as an exception.
    let first = if length == 0 { None } else { reader.next_bytes().await? };
    let parts = stream::try_unfold(
        (reader, first, length, permit),
        async |(mut reader, first, left, permit)| {
            let part = match first {
                None if left > 0 => reader.next_bytes().await?,
                first => first,
            };
            Ok::<_, io::Error>(part.map(|mut part| {
                part.truncate(left.try_into().unwrap_or(usize::MAX));
                let left = left - part.len() as u64;
                (part, (reader, None, left, permit))
            }))
        },
    );
    let headers =
        [(CONTENT_TYPE, "application/octet-stream".into()), (CONTENT_LENGTH, length.to_string())];
    Ok((headers, Body::from_stream(parts)).into_response())
}

/// Stores the body as a file. The file gets its name only once it is complete, so an upload that
/// breaks off replaces nothing.
async fn create(client: &Client, request: &WebRequest, body: Body) -> Result<()> {
    let (options, mut upload, mut start) = (options(request)?, Upload::new(body), Vec::new());
    while start.len() <= SMALL_BYTES_MAX {
        match upload.next().await? {
            Some(part) => start.extend_from_slice(&part),
            None => return Ok(client.write(&request.path, start, &options).await?),
        }
    }
    let mut writer = client.create(&request.path, &options.atomic(true)).await?;
    writer.write_bytes(start.into()).await?;
    copy_and_close(writer, &mut upload).await
}

fn options(request: &WebRequest) -> Result<CreateOptions> {
    let CreationMode { masked, unmasked } = request.new_mode(0o666)?;
    let mut options = CreateOptions::new()
        .overwrite(overwrites(request)?)
        .parents(request.text("createparent").is_none() || request.flag("createparent")?)
        .parent_mode(parent_mode(masked))
        .requested_parent_mode(UNMASKED_PARENT_MODE)
        .mode(masked)
        .requested_mode(unmasked.unwrap_or(masked));
    if let Some(replication) = request.number("replication")? {
        options = options.replication(replication);
    }
    if let Some(size) = request.number("blocksize")? {
        options = options.block_size(round_block_size(size));
    }
    Ok(options)
}

fn overwrites(request: &WebRequest) -> Result<bool> {
    Ok(request.flag("overwrite")?
        || list_contains(request.text("createflag").unwrap_or_default(), "OVERWRITE"))
}

async fn copy_and_close(mut writer: FileWriter, upload: &mut Upload) -> Result<()> {
    while let Some(part) = upload.next().await? {
        writer.write_bytes(part).await?;
    }
    Ok(writer.close().await?)
}

/// A request's body, which fails if the client falls silent.
struct Upload(axum::body::BodyDataStream);

impl Upload {
    fn new(body: Body) -> Upload {
        Upload(body.into_data_stream())
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        match timeout(SILENCE_MAX, self.0.next()).await {
            Ok(part) => part
                .transpose()
                .map_err(|error| Class::Io.with_message(format!("the upload broke off: {error}"))),
            Err(_) => throw!(Io, "the upload was silent for {SILENCE_MAX:?}"),
        }
    }
}

fn digest(path: &str) -> Bytes {
    Bytes::copy_from_slice(&blake3::hash(path.as_bytes()).as_bytes()[..16])
}
