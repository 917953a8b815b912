//! Changes to files in place: `appendToFile`, `concat`, `truncate`, `touch` and `touchz`.

use std::ffi::OsStr;
use std::time::SystemTime;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use keelfs_client::{Attributes, Bytes, CreateOptions, ErrorKind};
use keelfs_distcp::{CopyProgress, Kind, no_more_open};
use serde_json::json;

use super::copy::{SETTING, create_options, local_sources};
use crate::fs::failure::{At, Failure, IS_DIRECTORY, NOT_DIRECTORY, NOT_FOUND, Result, optional};
use crate::fs::pathname::{Entry, Pathname};
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, JSON, MANY, ParsedArgs, number};
use crate::fs::transfer::{CLUSTER_MKDIR, Input, Progress, advise_parent};
use crate::output::printable;

pub(super) const APPEND: Command = Command {
    name: "appendToFile",
    about: "Add local files, or standard input for -, to the end of a file",
    flags: &[SETTING],
    operands: ("LOCAL... FILE", 2..=MANY),
    run: |shell, args| Box::pin(append(shell, args)),
};

async fn append(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let options = create_options(args)?;
    let (arguments, destination) = args.sources_and_destination();
    let (mut sources, pathname) = (Vec::new(), shell.pathname(destination));
    require_file_name(shell, &pathname).await?;
    let mut mode = 0o666;
    for (source, meta) in local_sources(shell, arguments).await? {
        match meta.kind() {
            Kind::Directory => shell.reporter.report(Failure::at(&source, IS_DIRECTORY))?,
            _ => {
                mode = no_more_open(mode, meta.plain_mode_of_copy());
                sources.push((source, meta.length));
            }
        }
    }
    if sources.is_empty() {
        return Ok(());
    }
    let writer = match shell.client.append(&pathname.path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            shell.client.create(&pathname.path, &options.requested_mode(mode)).await
        }
        writer => writer,
    };
    let writer =
        writer.at(&pathname).map_err(|failure| advise_parent(failure, CLUSTER_MKDIR, &pathname));
    let (mut writer, progress) = (writer?, Progress::new());
    sources.iter().for_each(|(_, length)| progress.expect(*length));
    for (source, length) in sources {
        let input = Input::local(&source, length).await;
        // A source that cannot be opened is skipped. One that fails midway ends the command, so
        // that the next source is not appended after half of it.
        if let Some(input) = progress.aside(|| shell.check(input))? {
            input.counted(&progress).send(&mut writer, &pathname).await?;
            progress.file_done();
        }
    }
    writer.close().await.at(&pathname)
}

pub(super) const CONCAT: Command = Command {
    name: "concat",
    about: "Move the contents of files to the end of another, without copying them",
    flags: &[],
    operands: ("FILE SOURCE...", 2..=MANY),
    run: |shell, args| Box::pin(concat(shell, args)),
};

/// A concat is one edit, so either every source is moved or none.
async fn concat(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let targets = shell.entries(&args.operands[0]).await?;
    let sources = shell.all_entries(&args.operands[1..]).await?;
    for Entry { pathname, .. } in sources.iter().filter(|source| !source.status.is_file()) {
        shell.reporter.report(Failure::at(pathname, "Is not a regular file"))?;
    }
    match &targets[..] {
        _ if shell.reporter.has_failed() => Ok(()),
        [Entry { pathname, .. }] => {
            let sources = Vec::from_iter(sources.iter().map(|source| &source.pathname.path));
            shell.client.concat(&pathname.path, &sources).await.at(pathname)
        }
        _ => Err(Failure::at(&shell.pathname(&args.operands[0]), "Too many matches")),
    }
}

pub(super) const TRUNCATE: Command = Command {
    name: "truncate",
    about: "Cut files down to a length in bytes",
    flags: &[("-w", "Wait until the files can be written again, as truncate always does"), JSON],
    operands: ("LENGTH FILE...", 2..=MANY),
    run: |shell, args| Box::pin(truncate(shell, args)),
};

async fn truncate(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let length: u64 = number("the length", &args.operands[0])?;
    let action = async |entry| {
        let Entry { pathname, status } = shell.follow(entry).await?;
        if status.is_file() && status.length < length {
            let reason =
                format!("Cannot truncate to {length} bytes: it has only {}", status.length);
            return Err(Failure::at(&pathname, reason));
        }
        shell.client.truncate(&pathname.path, length).await.at(&pathname)?;
        let (end, json) = (format!(" to length: {length}\n"), || json!({ "length": length }));
        Ok(Some(shell.printer.row(&pathname, [&"Truncated ", &pathname, &end], json)))
    };
    shell.for_each(&args.operands[1..], action).await
}

pub(super) const TOUCH: Command = Command {
    name: "touch",
    about: "Set the times of paths, and make the files that are missing",
    flags: &[
        ("-a", "Set only the access time"),
        ("-m", "Set only the modification time"),
        ("-t yyyyMMdd:HHmmss", "Use this local time instead of now"),
        ("-c", "Make no file"),
    ],
    operands: ("PATH...", 1..=MANY),
    run: |shell, args| Box::pin(touch(shell, args)),
};

async fn touch(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let given = args.values("-t").last().map(|text| parse_time(text, TimeZone::system()));
    let time = given.transpose()?.unwrap_or_else(SystemTime::now);
    let times = match (args.has("-a"), args.has("-m")) {
        (true, false) => Attributes::new().accessed(time),
        (false, true) => Attributes::new().modified(time),
        _ => Attributes::new().accessed(time).modified(time),
    };
    let set = async |pathname: Pathname| {
        shell.client.set_attributes(&pathname.path, &times).await.at(&pathname)
    };
    for argument in &args.operands {
        let Some(entries) = shell.check(shell.expand(argument).await)? else { continue };
        if entries.is_empty() && !args.has("-c") {
            let pathname = shell.pathname(argument);
            if shell.check(make_empty(shell, &pathname).await)?.is_some() && args.has("-t") {
                shell.check(set(pathname).await)?;
            }
        }
        shell
            .apply(entries, &async |entry: Entry| set(entry.pathname).await.map(|()| None))
            .await?;
    }
    Ok(())
}

fn parse_time(text: &OsStr, zone: TimeZone) -> Result<SystemTime> {
    let time = text.to_str().and_then(|text| DateTime::strptime("%Y%m%d:%H%M%S", text).ok());
    let invalid =
        || Failure::usage(format!("`{}' is not a time such as 20250131:235900", printable(text)));
    time.and_then(|time| zone.to_timestamp(time).ok()).map(SystemTime::from).ok_or_else(invalid)
}

pub(super) const TOUCHZ: Command = Command {
    name: "touchz",
    about: "Make empty files, and fail on any that exists and is not empty",
    flags: &[],
    operands: ("FILE...", 1..=MANY),
    run: |shell, args| Box::pin(touchz(shell, args)),
};

async fn touchz(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let action = async |entry| match shell.follow(entry).await? {
        Entry { pathname, status } if status.is_dir() => Err(Failure::at(&pathname, IS_DIRECTORY)),
        Entry { pathname, status } if status.length > 0 => {
            Err(Failure::at(&pathname, "Not a zero-length file"))
        }
        Entry { pathname, .. } => {
            let now = Attributes::new().modified(SystemTime::now());
            shell.client.set_attributes(&pathname.path, &now).await.at(&pathname).map(|()| None)
        }
    };
    for argument in &args.operands {
        match shell.check(shell.expand(argument).await)? {
            Some(entries) if entries.is_empty() => {
                shell.check(make_empty(shell, &shell.pathname(argument)).await)?;
            }
            entries => shell.apply(entries.unwrap_or_default(), &action).await?,
        }
    }
    Ok(())
}

/// Creates an empty file. It is no error if another client creates the file at the same moment.
async fn make_empty(shell: &Shell, pathname: &Pathname) -> Result<()> {
    require_file_name(shell, pathname).await?;
    match shell.client.write(&pathname.path, Bytes::new(), &CreateOptions::new()).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => {
            made.at(pathname).map_err(|failure| advise_parent(failure, CLUSTER_MKDIR, pathname))
        }
    }
}

/// Refuses to create or write a file under a name such as `a/`, which can only be a directory's.
async fn require_file_name(shell: &Shell, pathname: &Pathname) -> Result<()> {
    if !pathname.wants_directory() && pathname.name().is_some() {
        return Ok(());
    }
    let reason = match optional(shell.client.stat(&pathname.path).await).at(pathname)? {
        Some(status) if status.is_dir() => IS_DIRECTORY,
        Some(_) => NOT_DIRECTORY,
        None => NOT_FOUND,
    };
    Err(Failure::at(pathname, reason))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn a_time_is_read_in_the_given_zone() {
        let parse =
            |text: &str| parse_time(text.as_ref(), TimeZone::fixed(jiff::tz::offset(1))).ok();
        assert_eq!(parse("19700102:010005"), Some(UNIX_EPOCH + Duration::from_secs(86_405)));
        assert_eq!([parse("20250230:000000"), parse("yesterday")], [None, None]);
    }
}
