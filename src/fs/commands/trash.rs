//! Removing, with and without the trash: `rm` and `expunge`.

use std::path::Path;
use std::time::Duration;

use keelfs_client::{Client, ErrorKind};
use serde_json::json;

use super::names::require_name;
use crate::fs::expand::expand;
use crate::fs::failure::{At, Failure, IS_DIRECTORY, Result};
use crate::fs::place::Entry;
use crate::fs::shell::Shell;
use crate::fs::syntax::{Call, Command, JSON, MANY};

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
    run: |shell, call| Box::pin(rm(shell, call)),
};

async fn rm(shell: &Shell, call: &Call) -> Result<()> {
    let (client, trash) = (&shell.client, shell.client.trash_dir());
    let (is_recursive, has_trash) =
        (call.has("-r") || call.has("-R"), client.trash_lifetime().is_some());
    let work = async |Entry { place, status }| {
        require_name(&place)?;
        let is_kept =
            has_trash && !call.has("-skipTrash") && !is_inside(client, &place.path, &trash).await;
        let removed = match (is_kept, is_recursive) {
            (true, false) if status.is_dir() => return Err(Failure::at(&place, IS_DIRECTORY)),
            (true, _) => client.move_to_trash(&place.path).await.map(Some),
            (false, true) => client.remove_all(&place.path).await.map(|()| None),
            (false, false) => client.remove_file(&place.path).await.map(|()| None),
        };
        Ok(Some(match removed {
            Err(error) if call.has("-f") && error.kind() == ErrorKind::NotFound => return Ok(None),
            removed => match removed.at(&place)?.map(|path| shell.place(path)) {
                None => shell.printer.row(&place, [&"Deleted ", &place, &"\n"], || json!({})),
                Some(to) => shell.printer.row(
                    &place,
                    [&"Moved: '", &place, &"' to trash at: ", &to, &"\n"],
                    || json!({ "trash": to.path.to_string_lossy() }),
                ),
            },
        }))
    };
    if !call.has("-f") {
        return shell.for_each(&call.operands, work).await;
    }
    for argument in &call.operands {
        shell.apply(shell.check(expand(shell, argument).await)?.unwrap_or_default(), &work).await?;
    }
    Ok(())
}

/// A link that was put into the trash still leads out of it.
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
    run: |shell, call| Box::pin(expunge(shell, call)),
};

async fn expunge(shell: &Shell, call: &Call) -> Result<()> {
    let (client, trash) = (&shell.client, shell.place(shell.client.trash_dir()));
    match client.trash_lifetime().filter(|_| !call.has("-immediate")) {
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
