//! Making, moving and removing names: `mkdir`, `mv` and `rmdir`.

use keelfs_client::{CreateOptions, ErrorKind};
use keelfs_distcp::Endpoint;
use keelfs_proto::Operand;

use super::copy::ADD_FORCE;
use crate::fs::failure::{At, EXISTS, Failure, NOT_EMPTY, NOT_FOUND, Result, optional};
use crate::fs::pathname::{Entry, Pathname};
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, MANY, ParsedArgs};
use crate::fs::transfer::Destination;
use crate::output::printable;

const SAME_FILE: &str = "Are the same file";

pub(super) const MKDIR: Command = Command {
    name: "mkdir",
    about: "Make directories",
    flags: &[("-p", "Make missing parents too, and accept a directory that exists")],
    operands: ("PATH...", 1..=MANY),
    run: |shell, args| Box::pin(mkdir(shell, args)),
};

async fn mkdir(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    for pathname in args.operands.iter().map(|argument| shell.pathname(argument)) {
        let made =
            match args.has("-p") {
                true => make_with_parents(shell, &pathname).await,
                false => shell.client.mkdir(&pathname.path, 0o777).await.at(&pathname).map_err(
                    |failure| failure.advise(NOT_FOUND, "add -p to make the missing parents too"),
                ),
            };
        shell.check(made)?;
    }
    Ok(())
}

/// In `new/../b`, the NameNode can resolve `..` only once `new` exists, so `new` is made first.
async fn make_with_parents(shell: &Shell, pathname: &Pathname) -> Result<()> {
    let ends_in_dots = pathname.path.ancestors().filter(|start| start.ends_with(".."));
    let before_dots: Vec<_> = ends_in_dots.filter_map(|start| start.parent()).collect();
    for directory in before_dots.into_iter().rev().chain([pathname.path.as_path()]) {
        shell.client.mkdir_all(directory, 0o777).await.at(pathname)?;
    }
    Ok(())
}

pub(super) const MV: Command = Command {
    name: "mv",
    about: "Rename, or move into a directory",
    flags: &[
        ("-f", "Replace a file or an empty directory that exists, in one step and for good"),
        ("-n", "Skip a source whose new name exists, and say nothing"),
    ],
    operands: ("SOURCE... DESTINATION", 2..=MANY),
    run: |shell, args| Box::pin(mv(shell, args)),
};

async fn mv(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    use ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotFound};
    let (arguments, destination) = args.sources_and_destination();
    let mut sources = Vec::new();
    for argument in arguments {
        sources.extend(shell.entries_sparing_trash(argument).await?);
    }
    let cluster = Endpoint::cluster(&shell.client, CreateOptions::new());
    let count = sources.len().max(arguments.len());
    let mut destination = Destination::find(&cluster, shell.pathname(destination), count).await?;
    let if_exists = args.last_of(&["-f", "-n"]).map(|(flag, _)| flag);
    for Entry { pathname: from, status } in sources {
        let moved = async {
            require_name(&from)?;
            let to = destination.pathname_for(&from, status.is_dir())?;
            let renamed = if if_exists == Some("-f") {
                require_different_files(shell, &from, &to).await?;
                shell.client.rename(&from.path, &to.path).await
            } else {
                shell.client.rename_no_replace(&from.path, &to.path).await
            };
            let Err(error) = &renamed else { return Ok(()) };
            // If both paths are one file, `-f` would be refused too, so the error must not advise
            // it.
            let is_same_file = error.kind() == AlreadyExists
                && if_exists.is_none()
                && require_different_files(shell, &from, &to).await.is_err_and(|f| f.is(SAME_FILE));
            match (error.kind(), error.operand()) {
                (AlreadyExists, _) if if_exists == Some("-n") => Ok(()),
                _ if is_same_file => Err(Failure::at(&to, EXISTS)
                    .with_advice("the source and the destination are the same file")),
                // Report a fault of the source here. A failure that is returned gets the advice
                // below, which is about the destination.
                (_, Some(Operand::Source(_))) => shell.check(renamed.at(&from)).map(drop),
                (_, Some(Operand::Destination))
                | (AlreadyExists | NotFound | DirectoryNotEmpty, None) => renamed.at(&to),
                (_, None) => renamed.at(&both(&from, &to)),
            }
        };
        let moved = moved.await;
        shell.check(
            moved.map_err(|failure| destination.advise(failure).advise(EXISTS, ADD_FORCE)),
        )?;
    }
    Ok(())
}

/// If `link` points to `file`, then `mv -f link file` would replace the data with a link to itself.
async fn require_different_files(shell: &Shell, from: &Pathname, to: &Pathname) -> Result<()> {
    let Some(replaced) = optional(shell.client.symlink_stat(&to.path).await).at(to)? else {
        return Ok(());
    };
    match shell.client.stat(&from.path).await {
        Ok(source) if source.inode == replaced.inode => {
            Err(Failure::at(&both(from, to), SAME_FILE))
        }
        // The cluster did not answer, so the source may still be a link to the destination.
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error).at(from),
        // A link that cannot be followed does not lead to the file that is replaced.
        _ => Ok(()),
    }
}

/// The two ends of a rename, for an error line that names both.
fn both(from: &Pathname, to: &Pathname) -> Pathname {
    Pathname::local(format!("{}' to `{}", printable(&from.shown), printable(&to.shown)))
}

pub(super) const RMDIR: Command = Command {
    name: "rmdir",
    about: "Remove empty directories",
    flags: &[("--ignore-fail-on-non-empty", "Say nothing of directories that are not empty")],
    operands: ("PATH...", 1..=MANY),
    run: |shell, args| Box::pin(rmdir(shell, args)),
};

async fn rmdir(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let lenient = args.has("--ignore-fail-on-non-empty");
    let action = async |Entry { pathname, .. }| {
        require_name(&pathname)?;
        match shell.client.remove_dir(&pathname.path).await {
            Err(error) if lenient && error.kind() == ErrorKind::DirectoryNotEmpty => Ok(None),
            removed => removed.at(&pathname).map(|()| None).map_err(|failure| {
                failure.advise(NOT_EMPTY, "`keelfs fs rm -r` removes it with all that is in it")
            }),
        }
    };
    shell.for_each(&args.operands, action).await
}

/// Refuses the root and a path that ends in `.` or `..`, as `rm` and `mv` do. The NameNode cannot
/// make this check, because it receives `.` as the path of the home directory.
pub(super) fn require_name(pathname: &Pathname) -> Result<()> {
    let refusal = || Failure::at(pathname, "The root, `.' and `..' cannot be removed or moved");
    pathname.name().map(drop).ok_or_else(refusal)
}
