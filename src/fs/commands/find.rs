//! `find`: its flags, and the walk. `find_expression` decides which entries are printed.

use std::time::SystemTime;

use crate::fs::failure::Result;
use crate::fs::find_expression::Expression;
use crate::fs::format;
use crate::fs::pathname::Entry;
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, JSON, MANY, ParsedArgs};

pub(super) const FIND: Command = Command {
    name: "find",
    about: "Print the paths in a tree that pass tests",
    flags: &[
        ("-name PATTERN", "The name matches this glob"),
        ("-iname PATTERN", "The same, in upper or lower case"),
        ("-type LETTER", "It is a file (f), directory (d) or symbolic link (l)"),
        ("-size SIZE", "Its length, rounded up, is as in 10c, 5k, 2M or 1G; +2M is more, -2M less"),
        ("-mtime DAYS", "It was modified this many whole days ago; +7 is more, -7 fewer"),
        ("-mmin MINUTES", "The same in minutes"),
        ("-empty", "It is an empty file or directory"),
        ("-user NAME", "It has this owner"),
        ("-group NAME", "It has this group"),
        ("-maxdepth LEVELS", "Go at most this far below each PATH"),
        ("-mindepth LEVELS", "Print nothing that is less far below each PATH"),
        ("!", "The next test fails"),
        ("-not", "The same as !"),
        ("-a", "Both tests pass, as when they are written side by side"),
        ("-and", "The same as -a"),
        ("-o", "Either test passes"),
        ("-or", "The same as -o"),
        ("(", "Start a group of tests"),
        (")", "End the group"),
        ("-print", "End each path with a newline (the default)"),
        ("-print0", "End each path with a NUL byte"),
        JSON,
    ],
    operands: ("[PATH...]", 0..=MANY),
    run: |shell, args| Box::pin(find(shell, args)),
};

async fn find(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let is_option = |flag| matches!(flag, "--json" | "-maxdepth" | "-mindepth");
    let words = args.flags.iter().filter(|(flag, _)| !is_option(*flag));
    let expression =
        Expression::parse(words.map(|(flag, value)| (*flag, value.as_os_str())).collect())?;
    let depth_min: usize = args.number("-mindepth")?.unwrap_or(0);
    let depth_max = args.number("-maxdepth")?.unwrap_or(usize::MAX);
    let (end, now) = (if args.has("-print0") { "\0" } else { "\n" }, SystemTime::now());
    let visit = async |entry: &Entry, depth: usize| {
        if depth < depth_min || !expression.prints(entry, now) {
            return Ok(());
        }
        let json = || format::attributes(entry);
        shell.printer.print(shell.printer.row(&entry.pathname, [&entry.pathname, &end], json)).await
    };
    for top in shell.all_entries(&args.operands_or(".")).await? {
        visit(&top, 0).await?;
        if top.status.is_dir() && depth_max > 0 {
            let mut walk = shell.walk(top.pathname).depth_max(depth_max);
            while let Some(entries) = walk.next().await? {
                for entry in &entries {
                    visit(entry, walk.depth()).await?;
                }
            }
        }
    }
    Ok(())
}
