//! The page that `hdfs fsck` fetches and prints.
//!
//! The command takes its exit status from how the last line ends, and shows nothing of a reply whose
//! status is not 200. So a refusal is an ordinary page too, whose last line says that the check failed.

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

use super::NOBODY;
use super::request::Request;
use crate::Shared;
use crate::exception::{Class, Result, shown, throw};
use crate::fs::{Fs, missing_as_none};
use crate::login::Logins;
use crate::schema::{FileFacts, FileKind, NodeFacts};

/// Options that would change files, or that name HDFS's own blocks.
const UNSUPPORTED: [&str; 4] = ["move", "delete", "replicate", "blockid"];
/// `-list-corruptfileblocks` asks again and again until a line ends like this.
const END_OF_LIST: &str = "has no more CORRUPT files";

/// Sends the page's text as fast as the client reads it.
struct Page(mpsc::Sender<String>);

pub(super) fn answer(shared: Arc<Shared>, request: Request, peer: Peer) -> Response {
    let (sender, parts) = mpsc::channel(1);
    tokio::spawn(async move {
        let (page, path) = (Page(sender), request.text("path").unwrap_or("/"));
        let outcome = tokio::select! {
            () = page.0.closed() => return,
            outcome = check(shared, &request, path, peer, &page) => outcome,
        };
        let mut last = outcome.unwrap_or_else(|failure| {
            format!("{}.\n\nFsck on path '{}' FAILED\n", failure.message, shown(path))
        });
        if request.text("listcorruptfileblocks").is_some() {
            last += &format!("\nThe filesystem under path '{}' {END_OF_LIST}\n", shown(path));
        }
        // The client may have gone.
        drop(page.print(last).await);
    });
    let parts = stream::unfold(parts, async |mut parts| {
        Some((Ok::<_, Infallible>(parts.recv().await?), parts))
    });
    ([(CONTENT_TYPE, "text/plain; charset=utf-8")], Body::from_stream(parts)).into_response()
}

/// Prints the files if they are asked for, and returns the rest of the page.
async fn check(
    shared: Arc<Shared>,
    request: &Request,
    path: &str,
    peer: Peer,
    page: &Page,
) -> Result<String> {
    let user = match request.text("delegation") {
        Some(token) => shared.log_in_by_delegation(token, peer.address),
        None if shared.logins != Logins::Simple => Err(Class::Login.says(
            "`hdfs fsck` sends no token, and this KeelFS node takes only tokens; run `keelfs admin fsck`",
        )),
        None => shared.log_in_by_name(request.text("ugi").unwrap_or(NOBODY).into(), peer).await,
    };
    let user = user.inspect_err(|refusal| {
        audit::refuse_unauthenticated(peer.address, "fsck", &refusal.message)
    })?;
    if let Some(option) = UNSUPPORTED.iter().find(|option| request.text(option).is_some()) {
        throw!(Unsupported, "KeelFS does not support fsck -{option}");
    }
    let fs = Fs::remote(shared, user).await?;
    let (health, top) = (fs.health(path).await?, path.trim_end_matches('/'));
    if request.text("listcorruptfileblocks").is_some() {
        return Ok(lost_files(top, &health));
    }
    if request.text("files").is_some() {
        print_tree(&fs, request, path, page).await?;
    }
    Ok(summary(path, &health))
}

/// Each directory, then its files, and then the trees beneath it.
async fn print_tree(fs: &Fs, request: &Request, top: &str, page: &Page) -> Result<()> {
    let with_blocks = request.text("blocks").is_some();
    let first = if with_blocks { fs.located_facts(top).await? } else { fs.facts(top).await? };
    if first.kind() != FileKind::Directory {
        return page.print(describe(top, &first, request)).await;
    }
    let mut directories = vec![top.to_owned()];
    while let Some(directory) = directories.pop() {
        page.print(format!("{} <dir>\n", printable(&directory))).await?;
        let (mut after, known) = (Some(Bytes::new()), directories.len());
        while let Some(name) = after {
            let listing = fs.list_with_links(&directory, name, with_blocks).await;
            // It may have been deleted meanwhile.
            let listing = missing_as_none(listing)?.unwrap_or_default();
            let mut text = String::new();
            for file in &listing.files {
                let name = String::from_utf8_lossy(&file.name);
                let path = format!("{}/{name}", directory.trim_end_matches('/'));
                match file.kind() {
                    FileKind::Directory => directories.push(path),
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

fn describe(path: &str, file: &FileFacts, request: &Request) -> String {
    let path = printable(path);
    if file.kind() == FileKind::Symlink {
        return format!("{path} <symlink>\n");
    }
    let mut text =
        format!("{path} {} bytes, replicated: replication={}", file.length, file.replication);
    let Some(map) = &file.blocks else { return text + "\n" };
    let open = if map.being_written { ", OPENFORWRITE" } else { "" };
    writeln!(text, ", {} block(s){open}:", map.blocks.len()).expect("a string grows as needed");
    let with_racks = request.text("racks").is_some();
    let place = |node: &NodeFacts| {
        let rack = if with_racks { format!("{}/", node.rack()) } else { String::new() };
        format!("{rack}{}:{}", node.name.address, node.name.data_port)
    };
    for (index, placed) in map.blocks.iter().enumerate() {
        let (block, live) = (&placed.block, placed.nodes.len());
        text += &format!("{index}. {}:blk_{}_{} ", block.pool, block.id, block.stamp);
        text += &format!("len={} Live_repl={live}", block.length);
        if with_racks || request.text("locations").is_some() {
            text += &format!(" [{}]", Vec::from_iter(placed.nodes.iter().map(place)).join(", "));
        }
        text.push('\n');
    }
    text + "\n"
}

fn path_of(top: &str, trouble: &Trouble) -> String {
    printable(format!("{top}{}", trouble.path.to_string_lossy()))
}

/// A line for each file that has lost blocks. It ends with a count, so no name can pass for the end.
fn lost_files(top: &str, health: &Health) -> String {
    let lost = health.troubles.iter().filter(|trouble| trouble.missing_blocks > 0);
    lost.map(|file| format!("{}\tMISSING {} blocks\n", path_of(top, file), file.missing_blocks))
        .collect()
}

/// The figures go by the names that scripts for HDFS look for.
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
    lines.push(format!("\nThe filesystem under path '{}' is {verdict}\n", shown(path)));
    lines.join("\n")
}

impl Page {
    async fn print(&self, text: String) -> Result<()> {
        self.0.send(text).await.map_err(|_| Class::Io.says("the client has gone"))
    }
}
