//! The operations that move a file's bytes: a NameNode's redirect, and a DataNode's answer.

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
use keelfs_client_core::{CreationMode, DataNodeInfo, FileKind as Kind};
use keelfs_proto::limits::REPLICATION_MAX;
use keelfs_proto::wire::Claims;
use keelfs_proto::{Error, ErrorKind};
use prost::Message;
use serde_json::json;
use tokio::io::AsyncSeekExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::reply;
use super::request::{Request, lists};
use crate::Shared;
use crate::exception::{Class, Exception, Result, shown, throw};
use crate::fs::{Fs, UNMASKED_PARENT_MODE, WRITE, new_name, optional, parent_mode, whole_chunks};
use crate::room::SILENCE_MAX;
use crate::schema::{WebFile, ticket};

const ROOM_TIMEOUT: Duration = Duration::from_secs(30);
/// A body up to this size is read whole, so that it can share a block with other small files.
const SMALL_BYTES_MAX: usize = 1 << 20;

/// Refuses here what can be foreseen, since clients make less of a DataNode's refusal.
pub(super) async fn redirect(fs: &Fs, request: &Request) -> Result<Response> {
    let path = &request.path;
    // Java's client names the nodes that have failed it, by host or by address.
    let excluded = request.text("excludedatanodes").unwrap_or_default();
    let is_allowed =
        |node: &DataNodeInfo| !lists(excluded, &node.address) && !lists(excluded, &node.host);
    let mut node = match &request.op[..] {
        "CREATE" | "APPEND" => {
            foresee_write(fs, request).await?;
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
    let Some(DataNodeInfo { address, .. }) = node else { throw!(Retry, "no DataNode is live") };
    let file = WebFile { claims: fs.user.encode_to_vec().into(), path_digest: digest(path) };
    let ticket = fs.shared.signer.sign(&fs.user, ticket::Body::Web(file));
    // Some clients make the URL for appending by replacing letters in that for creating.
    let url = request.url_at(&address, &hex::encode(ticket));
    Ok(match request.flag("noredirect")? {
        true => reply(json!({ "Location": url })),
        false => (StatusCode::TEMPORARY_REDIRECT, [(LOCATION, url)]).into_response(),
    })
}

/// An HTTP client cannot hedge: sent to a frozen DataNode, it would wait for as long as that is frozen.
/// So the NameNode calls the holders first, and redirects to one that answers.
async fn choose_holder(
    fs: &Fs,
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

async fn foresee_write(fs: &Fs, request: &Request) -> Result<()> {
    let (path, is_new) = (&request.path, request.op == "CREATE");
    let found = match is_new {
        true => new_name(path).and(options(request)).and(optional(fs.stat(path).await))?,
        false => Some(fs.stat(path).await?),
    };
    match found {
        None => Ok(()),
        Some(status) if status.kind == Kind::Directory => {
            throw!(Exists, "{} already exists as a directory", shown(path))
        }
        Some(_) if is_new && !overwrites(request)? => {
            let taken = Error::new(ErrorKind::AlreadyExists, "File exists");
            Err(fs.explain_creation(path, taken.into()).await)
        }
        Some(_) => fs.check_access(path, WRITE).await,
    }
}

/// The user in whose name a DataNode is asked.
pub(super) fn bearer(shared: &Shared, request: &Request) -> Result<Claims> {
    let Some(signed) = request.text("ticket").and_then(|ticket| hex::decode(ticket).ok()) else {
        throw!(Login, "a DataNode answers only the URLs that a NameNode redirects to")
    };
    match shared.signer.verify(&signed)? {
        ticket::Body::Web(file) if file.path_digest == digest(&request.path) => {
            Ok(Claims::decode(file.claims)?)
        }
        _ => throw!(Login, "the ticket is not for this path"),
    }
}

pub(super) async fn answer(
    shared: Arc<Shared>,
    user: Claims,
    request: Request,
    body: Body,
) -> Result<Response> {
    let Ok(Ok(room)) = timeout(ROOM_TIMEOUT, shared.room.transfers.clone().acquire_owned()).await
    else {
        throw!(Retry, "this DataNode has as many transfers as it takes");
    };
    let fs = Fs::remote(shared, user).await?;
    let (client, path) = (fs.client().await?, &request.path);
    match (&request.method, &request.op[..]) {
        (&Method::GET, "OPEN") => {
            open(client, &request, room).await.map_err(|error| error.at(path))
        }
        (&Method::GET, "GETFILECHECKSUM") => {
            let sum =
                client.checksum(path).await.map_err(|error| Exception::from(error).at(path))?;
            let sum = json!({ "algorithm": sum.algorithm, "length": sum.bytes.len(), "bytes": hex::encode(sum.bytes) });
            Ok(reply(json!({ "FileChecksum": sum })))
        }
        (&Method::PUT, "CREATE") => match create(&client, &request, body).await {
            Ok(()) => Ok(StatusCode::CREATED.into_response()),
            Err(error) => Err(fs.explain_creation(path, error).await),
        },
        (&Method::POST, "APPEND") => {
            match async { pour(client.append(path).await?, &mut Upload::new(body)).await }.await {
                Ok(()) => Ok(().into_response()),
                Err(error) => Err(fs
                    .explain_lease(path, error.recast(ErrorKind::IsADirectory, Class::Exists))
                    .await),
            }
        }
        _ => Err(request.unknown_op()),
    }
}

async fn open(client: Client, request: &Request, room: OwnedSemaphorePermit) -> Result<Response> {
    let mut reader = client.open(&request.path).await?;
    let offset = request.number("offset")?.unwrap_or(0);
    let Some(rest) = reader.length().checked_sub(offset) else {
        throw!(Io, "the offset {offset} is past the file's end, which is at {}", reader.length());
    };
    let length = request.number("length")?.unwrap_or(rest).min(rest);
    reader.limit_read_ahead(offset + length);
    reader.seek(SeekFrom::Start(offset)).await.map_err(Error::from)?;
    // While the first bytes can fail, the reply can still say why.
    let first = if length == 0 { None } else { reader.next_bytes().await? };
    let parts = stream::try_unfold(
        (reader, first, length, room),
        async |(mut reader, first, left, room)| {
            let part = match first {
                None if left > 0 => reader.next_bytes().await?,
                first => first,
            };
            Ok::<_, io::Error>(part.map(|mut part| {
                part.truncate(left.try_into().unwrap_or(usize::MAX));
                let left = left - part.len() as u64;
                (part, (reader, None, left, room))
            }))
        },
    );
    let headers =
        [(CONTENT_TYPE, "application/octet-stream".into()), (CONTENT_LENGTH, length.to_string())];
    Ok((headers, Body::from_stream(parts)).into_response())
}

/// The file gets its name only when it is whole, so an upload that breaks off replaces nothing.
async fn create(client: &Client, request: &Request, body: Body) -> Result<()> {
    let (options, mut upload, mut start) = (options(request)?, Upload::new(body), Vec::new());
    while start.len() <= SMALL_BYTES_MAX {
        match upload.next().await? {
            Some(part) => start.extend_from_slice(&part),
            None => return Ok(client.write(&request.path, start, &options).await?),
        }
    }
    let mut writer = client.create(&request.path, &options.atomic(true)).await?;
    writer.write_bytes(start.into()).await?;
    pour(writer, &mut upload).await
}

fn options(request: &Request) -> Result<CreateOptions> {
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
        options = options.block_size(whole_chunks(size));
    }
    Ok(options)
}

fn overwrites(request: &Request) -> Result<bool> {
    Ok(request.flag("overwrite")?
        || lists(request.text("createflag").unwrap_or_default(), "OVERWRITE"))
}

async fn pour(mut writer: FileWriter, upload: &mut Upload) -> Result<()> {
    while let Some(part) = upload.next().await? {
        writer.write_bytes(part).await?;
    }
    Ok(writer.close().await?)
}

struct Upload(axum::body::BodyDataStream);

impl Upload {
    fn new(body: Body) -> Upload {
        Upload(body.into_data_stream())
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        match timeout(SILENCE_MAX, self.0.next()).await {
            Ok(part) => part
                .transpose()
                .map_err(|error| Class::Io.says(format!("the upload broke off: {error}"))),
            Err(_) => throw!(Io, "the upload was silent for {SILENCE_MAX:?}"),
        }
    }
}

fn digest(path: &str) -> Bytes {
    Bytes::copy_from_slice(&blake3::hash(path.as_bytes()).as_bytes()[..16])
}
