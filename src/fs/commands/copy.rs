//! `put`, `moveFromLocal`, `get` and `cp`: from their arguments to a transfer.

use std::collections::HashSet;
use std::ffi::OsString;
use std::num::NonZeroUsize;

use keelfs_client::CreateOptions;
use keelfs_distcp::{CopyOptions, CopyPair, Endpoint, Entry as SourceEntry, FILES_AT_ONCE, Kind};
use keelfs_proto::settings::HadoopSize;

use super::read::{IGNORE_CRC, write_files};
use super::setrep::replication;
use crate::fs::failure::{At, EXISTS, Failure, IS_DIRECTORY, NOT_FOUND, Result, optional};
use crate::fs::pathname::{Entry, Pathname};
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, Flag, LETTERED_P, MANY, ParsedArgs};
use crate::fs::transfer::{
    Destination, Output, copy_trees, is_local_link, preserve_of_letters, resolve_local,
};
use crate::output::printable;

const OVERWRITE: Flag = ("-f", "Replace files that exist");
const RECURSIVE: Flag = ("-r", "Changes nothing, since a directory is always copied whole");
const RECURSIVE_TOO: Flag = ("-R", "The same as -r");
pub(super) const ADD_FORCE: &str = "add -f to replace it";
const PRESERVE: Flag = (
    LETTERED_P,
    "Keep times, owners (cp only), permissions, ACLs and extended attributes, or some by letter",
);
const AT_ONCE: Flag = ("-t COUNT", "Copy at most this many files at once (default and limit 64)");
const DIRECT: Flag = ("-d", "Changes nothing, since no copy has a temporary name in the cluster");
pub(super) const SETTING: Flag =
    ("-D KEY=VALUE", "Set dfs.replication or dfs.blocksize for new files");

pub(super) const PUT: Command = Command {
    name: "put",
    about: "Copy local files and trees, or standard input for -, into the cluster",
    flags: &[OVERWRITE, RECURSIVE, RECURSIVE_TOO, PRESERVE, DIRECT, AT_ONCE, SETTING],
    operands: ("LOCAL... [DESTINATION]", 1..=MANY),
    run: |shell, args| Box::pin(put(shell, args)),
};

async fn put(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let cluster = Endpoint::cluster(&shell.client, create_options(args)?);
    let (arguments, destination) = args.sources_and_destination();
    let sources = local_sources(shell, arguments).await?;
    let mut destination =
        Destination::find(&cluster, shell.pathname(destination), arguments.len()).await?;
    if arguments.iter().any(|argument| argument == "-") {
        // Standard input cannot be read twice, so refuse before any of it is consumed.
        match destination.found {
            Some(Kind::Directory) => return Err(Failure::at(&destination.pathname, IS_DIRECTORY)),
            Some(_) if !args.has("-f") => {
                return Err(Failure::at(&destination.pathname, EXISTS).advise(EXISTS, ADD_FORCE));
            }
            _ => {}
        }
    }
    let items = items(shell, sources, &mut destination)?;
    let local = Endpoint::local(shell.client.umask());
    transfer(shell, copy_options(args)?, (&local, &cluster), &destination, items).await
}

pub(super) const MOVE_FROM_LOCAL: Command = Command {
    name: "moveFromLocal",
    about: "The same as put, and remove each local file once its copy is durable",
    run: |shell, args| Box::pin(move_from_local(shell, args)),
    ..PUT
};

async fn move_from_local(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let cluster = Endpoint::cluster(&shell.client, create_options(args)?);
    let (arguments, destination) = args.sources_and_destination();
    let sources = local_sources(shell, arguments).await?;
    let mut destination =
        Destination::find(&cluster, shell.pathname(destination), arguments.len()).await?;
    let items = items(shell, sources, &mut destination)?;
    // A source such as `data/.` merges into the destination. With `-f`, its files could replace
    // those of another source, whose originals the move would then remove.
    if args.has("-f") && items.len() > 1 && items.iter().any(|item| item.from.name().is_none()) {
        return Err(Failure::usage("With -f, a source such as `data/.' must be the only one"));
    }
    let (mut movable, mut taken) = (Vec::new(), HashSet::new());
    for item in items {
        let checked = match item.from.name().is_none() || taken.insert(item.to.path.clone()) {
            true => require_movable(&cluster, &item).await,
            false => {
                Err(Failure::at(&item.to, format_args!("{EXISTS}: two sources have this name")))
            }
        };
        movable.extend(shell.check(checked)?.map(|()| item));
    }
    let local = Endpoint::local(shell.client.umask());
    let options = CopyOptions { removes_sources: true, ..copy_options(args)? };
    transfer(shell, options, (&local, &cluster), &destination, movable).await
}

async fn require_movable(
    cluster: &Endpoint,
    CopyPair { from, to, entry }: &CopyPair<Pathname>,
) -> Result<()> {
    match entry.kind() {
        Kind::Special => Err(Failure::at(from, "Is a pipe, socket or device; use put")),
        Kind::Directory if is_local_link(from).await? => {
            Err(Failure::at(from, "Is a link to a directory; name the directory itself"))
        }
        Kind::Directory => match cluster.stat(&to.path).await.at(to)? {
            // As in Hadoop, a directory does not merge with another. `data/.` asks for just that.
            Some(_) if from.name().is_some() => Err(Failure::at(to, EXISTS)),
            // The local source may be the destination, seen through a FUSE mount. A mount shows the
            // cluster's inode numbers, except that its root is 1.
            Some(there)
                if there.modified() == entry.modified()
                    && [there.inode, 1].contains(&entry.inode) =>
            {
                Err(Failure::at(from, "Is the destination itself, seen through a mount"))
            }
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

pub(super) const GET: Command = Command {
    name: "get",
    about: "Copy files and trees to the local disk, or files to standard output for -",
    flags: &[OVERWRITE, RECURSIVE, RECURSIVE_TOO, PRESERVE, IGNORE_CRC, AT_ONCE],
    operands: ("SOURCE... [LOCAL]", 1..=MANY),
    run: |shell, args| Box::pin(get(shell, args)),
};

async fn get(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let (arguments, destination) = args.sources_and_destination();
    let (entries, pathname) =
        (source_entries(shell, arguments).await?, Pathname::local(destination));
    if destination == "-" {
        return write_files(shell, entries, &Output::stdout()?).await;
    }
    let local = Endpoint::local(shell.client.umask());
    if local
        .stat(&pathname.path)
        .await
        .at(&pathname)?
        .is_some_and(|entry| entry.kind() == Kind::Special)
    {
        return write_files(shell, entries, &Output::special(&pathname).await?).await;
    }
    let count = entries.len().max(arguments.len());
    let mut destination = Destination::find(&local, resolve_local(pathname).await, count).await?;
    let items = items(shell, cluster_sources(shell, entries).await?, &mut destination)?;
    let cluster = Endpoint::cluster(&shell.client, CreateOptions::new());
    transfer(shell, copy_options(args)?, (&cluster, &local), &destination, items).await?;
    let directory = destination.directory();
    let synced = local.sync_dir(&directory.path).await.at(&directory);
    // If the directory is missing, the transfer has reported that already.
    if shell.reporter.has_failed() { Ok(()) } else { synced }
}

pub(super) const CP: Command = Command {
    name: "cp",
    about: "Copy files and trees within the cluster",
    flags: &[OVERWRITE, RECURSIVE, RECURSIVE_TOO, PRESERVE, DIRECT, AT_ONCE, SETTING],
    operands: ("SOURCE... DESTINATION", 2..=MANY),
    run: |shell, args| Box::pin(cp(shell, args)),
};

async fn cp(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let cluster = Endpoint::cluster(&shell.client, create_options(args)?);
    let (arguments, destination) = args.sources_and_destination();
    let entries = source_entries(shell, arguments).await?;
    let count = entries.len().max(arguments.len());
    let mut destination = Destination::find(&cluster, shell.pathname(destination), count).await?;
    let above = inodes_above(shell, destination.directory()).await?;
    let mut safe = Vec::new();
    for item in items(shell, cluster_sources(shell, entries).await?, &mut destination)? {
        safe.extend(shell.check(require_apart(shell, &item, &above).await)?.map(|()| item));
    }
    transfer(shell, copy_options(args)?, (&cluster, &cluster), &destination, safe).await
}

/// Refuses to copy a file onto itself, or a tree into itself, which would never end. `above` has
/// the inodes of the destination directory and its ancestors.
async fn require_apart(
    shell: &Shell,
    CopyPair { from, to, entry }: &CopyPair<Pathname>,
    above: &[u64],
) -> Result<()> {
    let has_dots = |pathname: &Pathname| pathname.path.iter().any(|name| name == "..");
    let is_inside = from.path == to.path
        || (has_dots(from) || has_dots(to))
            && optional(shell.client.stat(&to.path).await)
                .at(to)?
                .is_some_and(|status| status.inode == entry.inode)
        || entry.kind() == Kind::Directory
            && above.contains(&shell.client.stat(&from.path).await.at(from)?.inode);
    if is_inside { Err(Failure::at(from, "Cannot be copied onto or into itself")) } else { Ok(()) }
}

/// The inodes from `directory` up to the root. Only `..` gets them right if the path holds links.
async fn inodes_above(shell: &Shell, mut directory: Pathname) -> Result<Vec<u64>> {
    let mut inodes = Vec::new();
    while let Some(status) = optional(shell.client.stat(&directory.path).await).at(&directory)?
        && inodes.last() != Some(&status.inode)
    {
        inodes.push(status.inode);
        directory.path.push("..");
    }
    Ok(inodes)
}

/// What the arguments lead to. The user's own shell has expanded any globs.
pub(super) async fn local_sources(
    shell: &Shell,
    arguments: &[OsString],
) -> Result<Vec<(Pathname, SourceEntry)>> {
    let mut sources = Vec::new();
    for pathname in arguments.iter().map(Pathname::local) {
        let entry = Endpoint::local(shell.client.umask())
            .stat(&pathname.path)
            .await
            .at(&pathname)
            .and_then(|entry| entry.ok_or_else(|| Failure::at(&pathname, NOT_FOUND)));
        sources.extend(shell.check(entry)?.map(|entry| (pathname, entry)));
    }
    Ok(sources)
}

/// The entries that `get` or `cp` is to copy. A user who names a local file is told of `put`.
async fn source_entries(shell: &Shell, arguments: &[OsString]) -> Result<Vec<Entry>> {
    let entries = shell.all_entries(arguments).await?;
    let local = Endpoint::local(shell.client.umask());
    for pathname in arguments.iter().map(Pathname::local) {
        if shell.reporter.was_missing(&pathname.shown)
            && pathname.name().is_some()
            && matches!(local.stat(&pathname.path).await, Ok(Some(_)))
        {
            shell.reporter.warn(format_args!(
                "`{}' is on this machine; `keelfs fs put` copies it into the cluster",
                printable(&pathname.shown)
            ));
            break;
        }
    }
    Ok(entries)
}

async fn cluster_sources(
    shell: &Shell,
    entries: Vec<Entry>,
) -> Result<Vec<(Pathname, SourceEntry)>> {
    let mut sources = Vec::new();
    for entry in entries {
        let entry = shell.check(shell.follow(entry).await)?;
        sources.extend(entry.map(|Entry { pathname, status }| (pathname, status.into())));
    }
    Ok(sources)
}

fn items(
    shell: &Shell,
    sources: Vec<(Pathname, SourceEntry)>,
    destination: &mut Destination,
) -> Result<Vec<CopyPair<Pathname>>> {
    let mut items = Vec::with_capacity(sources.len());
    for (from, entry) in sources {
        let to = shell.check(destination.pathname_for(&from, entry.kind() == Kind::Directory))?;
        items.extend(to.map(|to| CopyPair { from, to, entry }));
    }
    Ok(items)
}

fn copy_options(args: &ParsedArgs) -> Result<CopyOptions> {
    let at_once = args.number("-t")?.map_or(FILES_AT_ONCE, NonZeroUsize::get);
    Ok(CopyOptions {
        overwrite: args.has("-f"),
        preserve: preserve_of_letters(&Vec::from_iter(args.values("-p"))),
        removes_sources: false,
        files_at_once: at_once.min(FILES_AT_ONCE),
    })
}

async fn transfer(
    shell: &Shell,
    options: CopyOptions,
    endpoints: (&Endpoint, &Endpoint),
    destination: &Destination,
    items: Vec<CopyPair<Pathname>>,
) -> Result<()> {
    let report = |failure| {
        let failure = destination.advise(failure);
        shell.reporter.report(if options.overwrite {
            failure
        } else {
            failure.advise(EXISTS, ADD_FORCE)
        })
    };
    copy_trees(endpoints, options, items, report, |warning| shell.reporter.warn(warning))
        .await
        .map(drop)
}

pub(super) fn create_options(args: &ParsedArgs) -> Result<CreateOptions> {
    args.values("-D").try_fold(CreateOptions::new(), |options, setting| {
        let invalid = || Failure::usage(format!("Unsupported setting {}", printable(setting)));
        match setting.to_str().and_then(|setting| setting.split_once('=')).ok_or_else(invalid)? {
            ("dfs.replication", copies) => Ok(options.replication(replication(copies.as_ref())?)),
            ("dfs.blocksize", size) => {
                Ok(options.block_size(size.parse::<HadoopSize>().map_err(|_| invalid())?.0))
            }
            _ => Err(invalid()),
        }
    })
}
