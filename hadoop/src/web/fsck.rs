//! The page that `hdfs fsck` fetches and prints.
//!
//! The command takes its exit status from how the last line ends, and shows nothing of a response
//! whose status is not 200. So a refusal is an ordinary page too, whose last line says that the
//! check failed.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::stream;
use keelfs_client_core::{Health, Trouble};
use keelfs_net::audit;
use keelfs_net::transport::Peer;
use keelfs_proto::text::printable;
use tokio::sync::mpsc;

use super::request::{ANONYMOUS_USER, WebRequest};
use crate::config::Logins;
use crate::context::NodeContext;
use crate::exception::{Class, Result, missing_as_none, sanitize, throw};
use crate::fs::FileSystem;
use crate::schema::{FileType, HdfsDatanodeInfo, HdfsFileStatus};

/// Options that would change files, or that name HDFS's own blocks.
const UNSUPPORTED: [&str; 4] = ["move", "delete", "replicate", "blockid"];
/// `hdfs fsck -list-corruptfileblocks` repeats its request until a line ends with these words.
const END_OF_LIST: &str = "has no more CORRUPT files";

/// Sends the page's text as fast as the client reads it.
struct PageWriter(mpsc::Sender<String>);

/// Streams the page from a task of its own, which ends if the client hangs up.
pub(super) fn answer(context: Arc<NodeContext>, request: WebRequest, peer: Peer) -> Response {
    let (sender, parts) = mpsc::channel(1);
    tokio::spawn(async move {
        let (page, path) = (PageWriter(sender), request.text("path").unwrap_or("/"));
        let outcome = tokio::select! {
            () = page.0.closed() => return,
            outcome = check(context, &request, path, peer, &page) => outcome,
        };
        let mut last = outcome.unwrap_or_else(|failure| {
            format!("{}.\n\nFsck on path '{}' FAILED\n", failure.message, sanitize(path))
        });
        if request.text("listcorruptfileblocks").is_some() {
            last += &format!("\nThe filesystem under path '{}' {END_OF_LIST}\n", sanitize(path));
        }
        // The client may have gone.
        drop(page.print(last).await);
    });
    let parts = stream::unfold(parts, async |mut parts| {
        Some((Ok::<_, Infallible>(parts.recv().await?), parts))
    });
    ([(CONTENT_TYPE, "text/plain; charset=utf-8")], Body::from_stream(parts)).into_response()
}

/// Logs the user in and checks the tree. Prints the list of files if `-files` asks for it, and
/// returns the rest of the page.
async fn check(
    context: Arc<NodeContext>,
    request: &WebRequest,
    path: &str,
    peer: Peer,
    page: &PageWriter,
) -> Result<String> {
    let user = match request.text("delegation") {
        Some(token) => context.log_in_by_delegation(token, peer.address),
        None if context.logins != Logins::Simple => Err(Class::Security.with_message(
            "`hdfs fsck` sends no token, and this KeelFS node takes only tokens; run `keelfs admin fsck`",
        )),
        None => context.log_in_by_name(request.text("ugi").unwrap_or(ANONYMOUS_USER).into(), peer).await,
    };
    let user = user.inspect_err(|refusal| {
        audit::refuse_unauthenticated(peer.address, "fsck", &refusal.message)
    })?;
    if let Some(option) = UNSUPPORTED.iter().find(|option| request.text(option).is_some()) {
        throw!(UnsupportedOperation, "KeelFS does not support fsck -{option}");
    }
    let fs = FileSystem::remote(context, user).await?;
    let (health, top) = (fs.health(path).await?, path.trim_end_matches('/'));
    if request.text("listcorruptfileblocks").is_some() {
        return Ok(lost_files(top, &health));
    }
    if request.text("files").is_some() {
        print_tree(&fs, request, path, page).await?;
    }
    Ok(summary(path, &health))
}

/// Prints each directory, then its files, and then the trees beneath it.
async fn print_tree(
    fs: &FileSystem,
    request: &WebRequest,
    top: &str,
    page: &PageWriter,
) -> Result<()> {
    let with_blocks = request.text("blocks").is_some();
    let first =
        if with_blocks { fs.located_status(top).await? } else { fs.file_status(top).await? };
    if first.kind() != FileType::Directory {
        return page.print(describe(top, &first, request)).await;
    }
    let mut directories = vec![top.to_owned()];
    while let Some(directory) = directories.pop() {
        page.print(format!("{} <dir>\n", printable(&directory))).await?;
        let (mut after, known) = (Some(Bytes::new()), directories.len());
        while let Some(name) = after {
            let listing = fs.list_with_links(&directory, name, with_blocks).await;
            // The directory may have been deleted since its parent was listed.
            let listing = missing_as_none(listing)?.unwrap_or_default();
            let mut text = String::new();
            for file in &listing.files {
                let name = String::from_utf8_lossy(&file.name);
                let path = format!("{}/{name}", directory.trim_end_matches('/'));
                match file.kind() {
                    FileType::Directory => directories.push(path),
                    _ => text += &describe(&path, file, request),
                }
            }
            page.print(text).await?;
            after = listing.files.last().filter(|_| listing.more > 0).map(|last| last.name.clone());
        }
        directories[known..].reverse();
    }
    Ok(())
}

fn describe(path: &str, file: &HdfsFileStatus, request: &WebRequest) -> String {
    let path = printable(path);
    if file.kind() == FileType::Symlink {
        return format!("{path} <symlink>\n");
    }
    let mut text =
        format!("{path} {} bytes, replicated: replication={}", file.length, file.replication);
    let Some(map) = &file.blocks else { return text + "\n" };
    let open = if map.under_construction { ", OPENFORWRITE" } else { "" };
    writeln!(text, ", {} block(s){open}:", map.blocks.len()).expect("a string grows as needed");
    let with_racks = request.text("racks").is_some();
    let location = |node: &HdfsDatanodeInfo| {
        let rack = if with_racks { format!("{}/", node.rack()) } else { String::new() };
        format!("{rack}{}:{}", node.name.address, node.name.data_port)
    };
    for (index, located) in map.blocks.iter().enumerate() {
        let (block, live) = (&located.block, located.nodes.len());
        text += &format!("{index}. {}:blk_{}_{} ", block.pool_id, block.id, block.generation_stamp);
        text += &format!("len={} Live_repl={live}", block.length);
        if with_racks || request.text("locations").is_some() {
            text +=
                &format!(" [{}]", Vec::from_iter(located.nodes.iter().map(location)).join(", "));
        }
        text.push('\n');
    }
    text + "\n"
}

fn path_of(top: &str, trouble: &Trouble) -> String {
    printable(format!("{top}{}", trouble.path.to_string_lossy()))
}

/// A line for each file that has lost blocks. Each line ends with a count, so that no file's name
/// can pass for [`END_OF_LIST`].
fn lost_files(top: &str, health: &Health) -> String {
    let lost = health.troubles.iter().filter(|trouble| trouble.missing_blocks > 0);
    lost.map(|file| format!("{}\tMISSING {} blocks\n", path_of(top, file), file.missing_blocks))
        .collect()
}

/// The troubled files, the totals and the verdict, under the labels that scripts for HDFS search
/// for.
fn summary(path: &str, health: &Health) -> String {
    let mut lines = Vec::new();
    for trouble in &health.troubles {
        let file = path_of(path.trim_end_matches('/'), trouble);
        lines.push(match trouble.missing_blocks {
            0 => format!("{file}:  Under replicated {} blocks", trouble.under_replicated_blocks),
            missing => format!("{file}: MISSING {missing} blocks"),
        });
    }
    if let unlisted @ 1.. = health.troubled_files - health.troubles.len() as u64 {
        lines.push(format!("... and {unlisted} more files"));
    }
    lines.extend(health.broken_invariants.iter().cloned());
    lines.push(health.unknown_blocks.clone().unwrap_or_default());
    let is_sound = health.missing_blocks == 0 && health.broken_invariants.is_empty();
    let verdict = if is_sound { "HEALTHY" } else { "CORRUPT" };
    lines.push(format!("Status: {verdict}"));
    lines.push(format!(" Total size:\t{} B", health.bytes));
    let figures = [
        ("Total dirs", health.directories),
        ("Total files", health.files),
        ("Files currently being written", health.open_files),
        ("Total blocks (validated)", health.blocks),
        ("Under-replicated blocks", health.under_replicated_blocks),
        ("Mis-replicated blocks", health.misplaced_blocks),
        ("Missing blocks", health.missing_blocks),
        ("Corrupt replicas", health.corrupt_replicas),
    ];
    lines.extend(figures.map(|(name, figure)| format!(" {name}:\t{figure}")));
    lines.push(format!("\nThe filesystem under path '{}' is {verdict}\n", sanitize(path)));
    lines.join("\n")
}

impl PageWriter {
    async fn print(&self, text: String) -> Result<()> {
        self.0.send(text).await.map_err(|_| Class::Io.with_message("the client has gone"))
    }
}
