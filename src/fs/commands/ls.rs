//! `ls`, in the columns of `hdfs dfs -ls`.

use std::cmp::Reverse;
use std::path::Path;
use std::time::SystemTime;

use jiff::tz::TimeZone;
use keelfs_client::{FileKind, Status};
use keelfs_proto::limits::PAGE_ITEMS_MAX;

use crate::fs::failure::Result;
use crate::fs::pathname::Entry;
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, HUMAN, JSON, MANY, ParsedArgs};
use crate::fs::{format, mode};
use crate::output::{printable, widths};

pub(super) const LS: Command = Command {
    name: "ls",
    about: "List files and directories",
    flags: &[
        ("-l", "Print the attributes of each entry (the default)"),
        ("-C", "Print only the paths"),
        ("-1", "Print only the names in one directory; for anything more, the same as -C"),
        ("-a", "Changes nothing, since names that start with a dot are always listed"),
        ("-A", "The same as -a"),
        ("-d", "List a directory itself, not what is in it"),
        HUMAN,
        ("-q", "Spell out control characters even if the output is not a terminal"),
        ("-R", "List whole trees"),
        ("-t", "Sort by time, newest first"),
        ("-S", "Sort by size, largest first"),
        ("-r", "Reverse the order"),
        ("-u", "Show and sort by the access time"),
        JSON,
    ],
    operands: ("[PATH...]", 0..=MANY),
    run: |shell, args| Box::pin(ls(shell, args)),
};

async fn ls(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    // As in GNU's `ls`, `-1` does not undo `-l`.
    let columns = match args.last_of(&["-l", "-C"]) {
        Some(("-C", _)) => Columns::Path,
        None if args.has("-1") => Columns::Path,
        _ => Columns::All,
    };
    let mut layout = Layout { args, columns, zone: TimeZone::system(), widths: [3, 0, 0, 10] };
    for argument in args.operands_or(".") {
        let mut entries = shell.entries(&argument).await?;
        let lists_one_directory = args.operands.len() <= 1
            && matches!(&entries[..], [only] if only.status.is_dir())
            && args.last_of(&["-d", "-R"]).is_none();
        if lists_one_directory && columns == Columns::Path && !args.has("-C") {
            layout.columns = Columns::Name;
        }
        layout.arrange(&mut entries);
        for entry in entries {
            match entry.status.is_dir() && !args.has("-d") {
                true => list(shell, &mut layout, entry).await?,
                false => layout.print(shell, &entry).await?,
            }
        }
    }
    Ok(())
}

async fn list(shell: &Shell, layout: &mut Layout<'_>, directory: Entry) -> Result<()> {
    let args = layout.args;
    let sorted = ["-t", "-S", "-r"].iter().any(|flag| args.has(flag));
    let mut walk = shell.walk(directory.pathname).recursive(args.has("-R")).whole(sorted);
    let mut announce = !args.has("-R") && layout.columns == Columns::All;
    while let Some(entries) = walk.next_arranged(|page| layout.arrange(page)).await? {
        if std::mem::take(&mut announce) {
            let is_all = sorted || entries.len() < PAGE_ITEMS_MAX;
            let count = if is_all { entries.len() as u64 } else { directory.status.entries };
            shell.printer.heading(format!("Found {count} items")).await?;
        }
        for entry in &entries {
            layout.print(shell, entry).await?;
        }
    }
    Ok(())
}

/// What each row shows.
#[derive(Clone, Copy, PartialEq)]
enum Columns {
    All,
    Path,
    Name,
}

struct Layout<'a> {
    args: &'a ParsedArgs,
    columns: Columns,
    zone: TimeZone,
    /// The widths of the replication, owner, group and size columns. They only grow, so that rows
    /// can be printed before the whole listing is known.
    widths: [usize; 4],
}

impl Layout<'_> {
    /// Sorts entries that are in order of name, and makes room for them.
    fn arrange(&mut self, entries: &mut [Entry]) {
        if self.args.has("-t") {
            entries.sort_by_key(|entry| Reverse(self.time(&entry.status)));
        } else if self.args.has("-S") {
            entries.sort_by_key(|entry| Reverse(entry.status.length));
        }
        if self.args.has("-r") {
            entries.reverse();
        }
        for entry in entries {
            let needed = widths([&self.cells(&entry.status)]);
            self.widths = std::array::from_fn(|column| self.widths[column].max(needed[column]));
        }
    }

    async fn print(&self, shell: &Shell, entry: &Entry) -> Result<()> {
        let (Entry { pathname, status }, json) = (entry, || format::attributes(entry));
        let row = match status.symlink.as_deref() {
            _ if self.columns == Columns::Name => {
                let name = Path::new(pathname.name().unwrap_or_default());
                shell.printer.row(pathname, [&name, &"\n"], json)
            }
            _ if self.columns == Columns::Path => {
                shell.printer.row(pathname, [pathname, &"\n"], json)
            }
            Some(target) => shell.printer.row(
                pathname,
                [&self.attributes(status), pathname, &" -> ", &target, &"\n"],
                json,
            ),
            None => shell.printer.row(pathname, [&self.attributes(status), pathname, &"\n"], json),
        };
        shell.printer.print(row).await
    }

    fn attributes(&self, status: &Status) -> String {
        let kind = match status.kind {
            FileKind::Directory => 'd',
            FileKind::Symlink => 'l',
            FileKind::Fifo => 'p',
            FileKind::Socket => 's',
            FileKind::CharacterDevice => 'c',
            FileKind::BlockDevice => 'b',
            _ => '-',
        };
        let ([copies, owner, group, size], [c, o, g, s]) = (self.cells(status), self.widths);
        let mode = mode::symbolic(status.mode);
        let time = format::time(self.time(status), &self.zone, "%Y-%m-%d %H:%M");
        let acl = if status.acl.is_some() { '+' } else { ' ' };
        format!("{kind}{mode}{acl}{copies:>c$} {owner:o$} {group:g$} {size:>s$} {time} ")
    }

    fn cells(&self, status: &Status) -> [String; 4] {
        let copies = if status.is_file() { status.replication.to_string() } else { "-".into() };
        let size = format::size(status.length, self.args.has("-h"));
        [copies, printable(&status.owner), printable(&status.group), size]
    }

    fn time(&self, status: &Status) -> SystemTime {
        if self.args.has("-u") { status.accessed } else { status.modified }
    }
}
