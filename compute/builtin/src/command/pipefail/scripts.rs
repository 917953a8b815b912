//! Rewriting the shipped shell scripts that a command runs.
//!
//! A shipped file is a hard link into the node's cache, which other tasks share. So the new text
//! goes into a new file, which takes the name in this task's working directory. The script keeps
//! its `$0`, and whatever else runs it gets the new text too. A script inside a shipped directory
//! has no name of the task's own, and stays as it is.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;

use super::nested::{Script, base_name, is_shell};
use super::rewriter::Rewriter;
use crate::command::shell_syntax::{Span, outline};

/// A larger script is left alone, since it is likely to carry a payload.
const BYTES_MAX: u64 = 1 << 20;
/// How a script names its own file.
const OWN_NAMES: [&str; 5] = ["$0", "${0}", "$BASH_SOURCE", "${BASH_SOURCE}", "${BASH_SOURCE[0]}"];
/// Programs that use only the name of a file.
const NAME_USERS: [&str; 8] =
    ["basename", "dirname", "readlink", "realpath", "echo", "printf", "test", "["];

/// Rewrites the scripts that `rewriter` has queued, and those that they run in turn.
pub(super) fn rewrite_all(rewriter: &mut Rewriter) -> io::Result<()> {
    let mut seen = BTreeSet::new();
    while let Some(Script { name, is_read_by_shell }) = rewriter.scripts.pop() {
        let name = name.trim_start_matches("./");
        let Some(text) = read(name) else {
            if is_read_by_shell || name.ends_with(".sh") {
                rewriter.skip(name, "it is not shipped on its own, or is over 1 MiB");
            }
            continue;
        };
        if !(is_read_by_shell || is_shell_script(&text)) || !seen.insert(name.to_owned()) {
            continue;
        } else if reads_itself(&text) {
            rewriter.skip(name, "it may read its own file");
            continue;
        }
        let rewritten = rewriter.text(&text, Some(name), false);
        if rewritten != text {
            let mut file = tempfile::Builder::new().prefix(".keelfs-").tempfile_in(".")?;
            file.write_all(rewritten.as_bytes())?;
            file.as_file().set_permissions(Permissions::from_mode(0o555))?;
            file.persist(name)?;
        }
    }
    Ok(())
}

/// The text of a file in the working directory itself.
fn read(name: &str) -> Option<String> {
    let found = fs::symlink_metadata(name).ok().filter(|_| !name.contains('/'))?;
    let text = (found.is_file() && found.len() <= BYTES_MAX).then(|| fs::read_to_string(name))?;
    text.ok().filter(|text| !text.contains('\0'))
}

/// Whether the `#!` line names a shell. A file without such a line counts too, since a shell runs
/// it as its own text.
fn is_shell_script(text: &str) -> bool {
    let Some(line) = text.lines().next().and_then(|first| first.strip_prefix("#!")) else {
        return true;
    };
    let mut words = line.split_whitespace();
    words.find(|word| base_name(word) != "env" && !word.starts_with('-')).is_some_and(is_shell)
}

/// Whether the script may read its own text, as one does that goes on with `exec perl -x "$0"`.
/// What follows that is not the shell's, though it may look so.
pub(super) fn reads_itself(text: &str) -> bool {
    let Some(outline) = outline(text) else { return false };
    let is_own_name = |word: &Span| {
        let word = text[word.clone()].replace('"', "");
        OWN_NAMES.iter().any(|name| word == *name || word.ends_with(&format!("={name}")))
    };
    let uses_text = |words: &Vec<Span>| {
        !NAME_USERS.contains(&base_name(&text[words[0].clone()])) && words.iter().any(is_own_name)
    };
    outline.redirections.iter().any(|(_, file)| is_own_name(file))
        || outline.commands.iter().any(|command| uses_text(&command.words))
}
