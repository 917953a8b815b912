//! Files to one stream: `cat`, `text` and `getmerge`.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use keelfs_client::Bytes;
use keelfs_distcp::{CopyProgress, Draft, Endpoint, Kind, Rights, no_more_open};
use keelfs_text::render_text;

use crate::fs::failure::{At, Failure, IS_DIRECTORY, Result};
use crate::fs::pathname::{Entry, Pathname};
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, Flag, MANY, ParsedArgs};
use crate::fs::transfer::{Destination, Input, Output, Progress, resolve_local};

/// How many files are opened ahead, so that small files are read while those before them are
/// written.
const OPENED_AHEAD: usize = 16;

pub(super) const IGNORE_CRC: Flag = ("-ignoreCrc", "Changes nothing, since every read is checked");

pub(super) const CAT: Command = Command {
    name: "cat",
    about: "Write files to standard output",
    flags: &[IGNORE_CRC],
    operands: ("FILE...", 1..=MANY),
    run: |shell, args| Box::pin(cat(shell, args)),
};

async fn cat(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    write_files(shell, shell.all_entries(&args.operands).await?, &Output::stdout()?).await
}

pub(super) async fn write_files(shell: &Shell, files: Vec<Entry>, output: &Output) -> Result<()> {
    let mut inputs = open_in_order(shell, files.into_iter().map(|file| file.pathname).collect());
    while let Some(input) = inputs.next().await {
        shell.check(async { output.write_all(input?).await }.await)?;
    }
    Ok(())
}

pub(super) const TEXT: Command = Command {
    name: "text",
    about: "Write files to standard output, decompressed, and SequenceFiles and Avro as lines",
    flags: &[IGNORE_CRC],
    operands: ("FILE...", 1..=MANY),
    run: |shell, args| Box::pin(text(shell, args)),
};

async fn text(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let (files, output) = (shell.all_entries(&args.operands).await?, Output::stdout()?);
    let mut inputs = open_in_order(shell, files.into_iter().map(|file| file.pathname).collect());
    while let Some(input) = inputs.next().await {
        let Some(input) = shell.check(input)? else { continue };
        let name = input.pathname().path.clone();
        let written = output.write_through(input, move |input, out| render_text(&name, input, out));
        shell.check(written.await)?;
    }
    Ok(())
}

fn open_in_order(shell: &Shell, files: Vec<Pathname>) -> impl Stream<Item = Result<Input>> + Unpin {
    let open = async |file| Input::cluster(&shell.client, &file).await;
    stream::iter(files).map(open).buffered(OPENED_AHEAD)
}

pub(super) const GETMERGE: Command = Command {
    name: "getmerge",
    about: "Join files, or those in a directory, into one local file, or standard output for -",
    flags: &[
        ("-nl", "Add a newline after each file"),
        ("-skip-empty-file", "Add none after an empty file"),
    ],
    operands: ("SOURCE... LOCAL", 2..=MANY),
    run: |shell, args| Box::pin(getmerge(shell, args)),
};

/// A merge that lacks a part would pass for whole, so here any failure ends the command.
async fn getmerge(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let (arguments, destination) = args.sources_and_destination();
    let (parts, length, mode) = parts(shell, shell.all_entries(arguments).await?).await?;
    if shell.reporter.has_failed() {
        return Ok(());
    }
    let merge = async |output: Output, progress: Arc<Progress>| {
        progress.expect(length);
        let mut inputs = open_in_order(shell, parts);
        while let Some(input) = inputs.next().await.transpose()? {
            let newline = args.has("-nl") && !(input.is_empty() && args.has("-skip-empty-file"));
            output.write_all(input.counted(&progress)).await?;
            output.write(if newline { "\n".into() } else { Bytes::new() }).await?;
            progress.file_done();
        }
        Ok(())
    };
    if destination == "-" {
        return merge(Output::stdout()?, Progress::hidden()).await;
    }
    let local = Endpoint::local(shell.client.umask());
    let destination = Destination::find(&local, Pathname::local(destination), 1).await?;
    destination.require_fit_for_file()?;
    if destination.found == Some(Kind::Special) {
        return merge(Output::special(&destination.pathname).await?, Progress::hidden()).await;
    }
    let pathname = resolve_local(destination.pathname.clone()).await;
    let draft = Draft::replacing(&pathname.path, mode, shell.client.umask()).await.at(&pathname);
    let draft = draft.map_err(|failure| destination.advise(failure))?;
    merge(Output::new(&pathname, draft.file()), Progress::new()).await?;
    draft.publish().await.at(&pathname)?;
    local.sync_dir(&pathname.parent().path).await.at(&pathname)
}

/// The files among `sources` and directly in them, their length together, and a mode that is no
/// more open than any of theirs.
async fn parts(shell: &Shell, sources: Vec<Entry>) -> Result<(Vec<Pathname>, u64, u32)> {
    let (mut parts, mut length, mut mode) = (Vec::new(), 0u64, 0o666);
    let mut add = |Entry { pathname, status }| match status.is_dir() {
        true => shell
            .reporter
            .warn(Failure::at(&pathname, format_args!("{IS_DIRECTORY}, and was left out"))),
        false => {
            length = length.saturating_add(status.length);
            mode = no_more_open(mode, Rights::of(&status).narrowed());
            parts.push(pathname);
        }
    };
    for source in sources {
        let source = shell.follow(source).await?;
        if !source.status.is_dir() {
            add(source);
            continue;
        }
        let mut walk = shell.walk(source.pathname);
        while let Some(entries) = walk.next().await? {
            for entry in entries {
                add(shell.follow(entry).await?);
            }
        }
    }
    Ok((parts, length, mode))
}
