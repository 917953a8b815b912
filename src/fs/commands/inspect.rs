//! Questions about single paths: `stat`, `test` and `checksum`.

use std::path::Path;

use jiff::tz::TimeZone;
use keelfs_client::{ErrorKind, FileKind};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::fs::failure::{At, Failure, Result, optional, reading};
use crate::fs::pathname::Entry;
use crate::fs::printer::Piece;
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, JSON, MANY, ParsedArgs};
use crate::fs::{format, mode};
use crate::output::printable;

/// How many checksums are computed at once. Each may have to read several MiB at a time.
const CHECKSUMS_AT_ONCE: usize = 8;

pub(super) const STAT: Command = Command {
    name: "stat",
    about: "Print attributes, in a format made of %a %A %b %F %g %n %o %r %u %x %X %y %Y",
    flags: &[JSON],
    operands: ("[FORMAT] PATH...", 1..=MANY),
    run: |shell, args| Box::pin(stat(shell, args)),
};

async fn stat(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let first = args.operands[0].to_str().filter(|first| first.contains('%'));
    let template = match first {
        // The first operand is a format if it has a `%`, unless it is the path of an existing file.
        Some(first) if args.operands.len() > 1 => {
            let exists = shell.client.symlink_stat(shell.pathname(first).path).await.is_ok();
            (!exists).then_some(first)
        }
        _ => None,
    };
    if template.is_some() && args.has("--json") {
        return Err(Failure::usage("A format does not go with --json"));
    }
    let paths = &args.operands[usize::from(template.is_some())..];
    let action = async |entry: Entry| {
        let line = fill(template.unwrap_or("%y"), &entry)?;
        Ok(Some(shell.printer.row(&entry.pathname, [&line, &"\n"], || format::attributes(&entry))))
    };
    shell.for_each(paths, action).await
}

fn fill<'a>(
    template: &str,
    Entry { pathname, status }: &'a Entry,
) -> Result<Vec<Box<dyn Piece + 'a>>> {
    let date = |time| format::time(time, &TimeZone::UTC, "%Y-%m-%d %H:%M:%S");
    let milliseconds = |time| format::timestamp(time).as_millisecond().to_string();
    let (mut pieces, mut characters) = (Vec::<Box<dyn Piece>>::new(), template.chars());
    while let Some(character) = characters.next() {
        let text = match (character == '%').then(|| characters.next()).flatten() {
            None | Some('%') => character.to_string(),
            Some('a') => format!("{:o}", status.mode),
            Some('A') => mode::symbolic(status.mode),
            Some('b') => status.length.to_string(),
            Some('F') if status.is_file() => "regular file".into(),
            Some('F') => format::kind(status.kind).into(),
            Some('g') => printable(&status.group),
            Some('n') => {
                // The root's name is empty, as in HDFS.
                let name = pathname.path.iter().skip(1).last().unwrap_or_default();
                pieces.push(Box::new(Path::new(name)));
                continue;
            }
            Some('o') => status.block_size.to_string(),
            Some('r') => status.replication.to_string(),
            Some('u') => printable(&status.owner),
            Some('x') => date(status.accessed),
            Some('X') => milliseconds(status.accessed),
            Some('y') => date(status.modified),
            Some('Y') => milliseconds(status.modified),
            Some(other) => return Err(Failure::usage(format!("Unknown format %{other}"))),
        };
        pieces.push(Box::new(text));
    }
    Ok(pieces)
}

pub(super) const TEST: Command = Command {
    name: "test",
    about: "Exit with 0 if a path passes a test, and with 1 if not",
    flags: &[
        ("-e", "It exists"),
        ("-d", "It is a directory"),
        ("-f", "It is a file"),
        ("-s", "Its length is more than 0"),
        ("-z", "Its length is 0"),
        ("-r", "You may read it"),
        ("-w", "You may write it"),
    ],
    operands: ("PATH", 1..=1),
    run: |shell, args| Box::pin(test(shell, args)),
};

async fn test(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let [(flag, _)] = args.flags[..] else {
        return Err(Failure::usage("Give exactly one test"));
    };
    let entries = shell.expand_quietly(&args.operands[0]).await?;
    let mut passed = !entries.is_empty();
    for Entry { pathname, status } in entries {
        let status = match status.kind {
            FileKind::Symlink => optional(shell.client.stat(&pathname.path).await).at(&pathname)?,
            _ => Some(status),
        };
        passed &= status.is_some_and(|status| match flag {
            "-d" => status.is_dir(),
            "-f" => status.is_file(),
            "-s" => status.length > 0,
            "-z" => status.length == 0,
            _ => true,
        });
        if passed && matches!(flag, "-r" | "-w") {
            match shell.client.check_access(&pathname.path, if flag == "-r" { 4 } else { 2 }).await
            {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => passed = false,
                checked => checked.at(&pathname)?,
            }
        }
    }
    if !passed {
        shell.reporter.fail();
    }
    Ok(())
}

pub(super) const CHECKSUM: Command = Command {
    name: "checksum",
    about: "Print the checksum that HDFS gives a file with the same bytes and block size",
    flags: &[JSON],
    operands: ("FILE...", 1..=MANY),
    run: |shell, args| Box::pin(checksum(shell, args)),
};

async fn checksum(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let turns = Semaphore::new(CHECKSUMS_AT_ONCE);
    let action = async |Entry { pathname, .. }| {
        let _turn = turns.acquire().await;
        let sum = shell.client.checksum(&pathname.path).await;
        if sum.is_err() {
            // Find out why the checksum failed. If `stat` fails too, the cluster may be
            // unreachable, which ends the command. A lost block fails only this file.
            shell.client.stat(&pathname.path).await.at(&pathname)?;
        }
        let sum = reading(sum, &pathname)?;
        let (algorithm, hex) = (sum.algorithm, hex::encode(&sum.bytes));
        let json = || json!({ "algorithm": algorithm, "checksum": hex });
        Ok(Some(shell.printer.row(
            &pathname,
            [&pathname, &format!("\t{algorithm}\t{hex}\n")],
            json,
        )))
    };
    shell.for_each(&args.operands, action).await
}
