//! Removing, with and without the trash: `rm` and `expunge`.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use keelfs_client::{Client, ErrorKind};
use serde_json::json;

use super::names::require_name;
use crate::fs::expand::ONLY_TRASH;
use crate::fs::failure::{At, Failure, IS_DIRECTORY, NOT_DIRECTORY, Result};
use crate::fs::pathname::Entry;
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, JSON, MANY, ParsedArgs};

pub(super) const RM: Command = Command {
    name: "rm",
    about: "Move files and trees to the trash",
    flags: &[
        ("-f", "Say nothing of paths that do not exist"),
        ("-r", "Remove directories with all that is in them"),
        ("-R", "The same as -r"),
        ("-skipTrash", "Delete at once, and for good"),
        JSON,
    ],
    operands: ("PATH...", 1..=MANY),
    run: |shell, args| Box::pin(rm(shell, args)),
};

async fn rm(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let (client, trash) = (&shell.client, shell.client.trash_dir());
    let (is_recursive, has_trash) =
        (args.has("-r") || args.has("-R"), client.trash_lifetime().is_some());
    let action = async |Entry { pathname, status }| {
        require_name(&pathname)?;
        let advise_on_link = |failure: Failure| match pathname.is_followed_link() {
            true => failure.with_advice("drop the slash to remove the link"),
            false => failure,
        };
        if status.is_dir() && !is_recursive {
            let advice = "add -r to remove it with all that is in it";
            return Err(advise_on_link(Failure::at(&pathname, IS_DIRECTORY).with_advice(advice)));
        }
        let is_kept = has_trash
            && !args.has("-skipTrash")
            && !is_inside(client, &pathname.path, &trash).await;
        let removed = match (is_kept, is_recursive) {
            (true, _) => client.move_to_trash(&pathname.path).await.map(Some),
            (false, true) => client.remove_all(&pathname.path).await.map(|()| None),
            (false, false) => client.remove_file(&pathname.path).await.map(|()| None),
        };
        Ok(Some(match removed {
            Err(error) if args.has("-f") && error.kind() == ErrorKind::NotFound => return Ok(None),
            removed => {
                match removed.at(&pathname).map_err(advise_on_link)?.map(|to| shell.pathname(to)) {
                    None => {
                        shell.printer.row(&pathname, [&"Deleted ", &pathname, &"\n"], || json!({}))
                    }
                    Some(to) => shell.printer.row(
                        &pathname,
                        [&"Moved: '", &pathname, &"' to trash at: ", &to, &"\n"],
                        || json!({ "trash": to.path.to_string_lossy() }),
                    ),
                }
            }
        }))
    };
    for argument in &args.operands {
        let entries = match args.has("-f") {
            true => entries_if_any(shell, argument).await?,
            false => shell.entries_sparing_trash(argument).await?,
        };
        shell.apply(entries, &action).await?;
    }
    Ok(())
}

/// What `rm -f` removes for an argument. An argument that names nothing is not a failure.
async fn entries_if_any(shell: &Shell, argument: &OsStr) -> Result<Vec<Entry>> {
    match shell.expand_sparing_trash(argument).await {
        Err(failure) if failure.is(NOT_DIRECTORY) => Ok(Vec::new()),
        Err(failure) if failure.is(ONLY_TRASH) => {
            shell.reporter.warn(failure);
            Ok(Vec::new())
        }
        entries => Ok(shell.check(entries)?.unwrap_or_default()),
    }
}

/// Whether `path` is in the trash already, so that `rm` deletes it for good. A path through a link
/// in the trash does not count, since the link may lead to live data.
async fn is_inside(client: &Client, path: &Path, trash: &Path) -> bool {
    for above in path.ancestors().skip(1).take_while(|above| above.starts_with(trash)) {
        if !client.symlink_stat(above).await.is_ok_and(|status| status.is_dir()) {
            return false;
        }
    }
    path.starts_with(trash) && !path.iter().any(|name| name == "..")
}

pub(super) const EXPUNGE: Command = Command {
    name: "expunge",
    about: "Delete what has expired in your trash, and start the time for the rest",
    flags: &[("-immediate", "Delete all that is in it")],
    operands: ("", 0..=0),
    run: |shell, args| Box::pin(expunge(shell, args)),
};

async fn expunge(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let (client, trash) = (&shell.client, shell.pathname(shell.client.trash_dir()));
    match client.trash_lifetime().filter(|_| !args.has("-immediate")) {
        Some(lifetime) => {
            client.expire_trash(&trash.path, Duration::ZERO, lifetime).await.map(drop)
        }
        None => client.remove_all(&trash.path).await.or_else(|error| match error.kind() {
            ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        }),
    }
    .at(&trash)
}
