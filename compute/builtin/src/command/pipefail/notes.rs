//! The notes that a command's failed parts leave in a file, which the task reads once the command's
//! output has ended. Each line is a status, a space, and a description of the part.

use std::io;
use std::path::PathBuf;

use super::nested::quote;
use super::shell_text::ShellText;
use crate::command::shell_syntax::Span;

/// A variable that every wrapper uses, so a text that contains this name has been rewritten
/// already.
pub(super) const MARK: &str = "keelfs_status";
/// The environment variable that names the file of notes.
pub(crate) const VARIABLE: &str = "KEELFS_FAILURES";
/// The status after `SIGPIPE`.
const BROKEN_PIPE: u8 = 141;
/// A command that succeeds if nothing reads the standard output any more, as when `head` has left a
/// Python script to die of `BrokenPipeError`. It writes nothing: `read -t 0` calls `select`, which
/// reports a pipe's writing end as readable exactly when the reader is gone.
const READER_STOPPED: &str = "command -p bash -pc 'read -t 0' <&1";
/// The status of [`READER_STOPPED`] on a machine without Bash. There, only [`BROKEN_PIPE`] shows
/// that the reader has stopped.
const NOT_FOUND: u8 = 127;

pub(super) enum WrappedPart {
    Stage,
    Job,
}

pub(crate) struct Note {
    pub(crate) status: u8,
    pub(crate) part: String,
}

/// The file of notes, which is in the task's own `TMPDIR`.
pub(crate) fn file() -> PathBuf {
    std::env::temp_dir().join(".keelfs-failures")
}

/// Removes the file of notes, and returns its first note.
pub(crate) fn take() -> io::Result<Option<Note>> {
    let bytes = match std::fs::read(file()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    std::fs::remove_file(file())?;
    // On a full disk the file may be empty.
    let text = String::from_utf8_lossy(&bytes);
    let first = text.lines().next().and_then(|line| line.split_once(' '));
    let (status, part) = first.unwrap_or(("1", "a part of it"));
    Ok(Some(Note { status: status.parse().unwrap_or(1), part: part.into() }))
}

/// The commands with which a wrapper starts, before it runs `span` in a subshell. They set a trap
/// that notes a failure while the wrapper still holds its pipes. They leave `$?` as it was, and no
/// trace under `set -x`.
pub(super) fn trap(source: &ShellText, part: WrappedPart, span: &Span) -> String {
    let (kind, is_harmless) = match part {
        WrappedPart::Stage => {
            ("the stage", format!("{READER_STOPPED} || [ $?:${MARK} = {NOT_FOUND}:{BROKEN_PIPE} ]"))
        }
        WrappedPart::Job => ("a background job", format!("[ ${MARK} = {BROKEN_PIPE} ]")),
    };
    let says_no = source.when_one_means_no(span);
    let says_no = says_no.map(|tests| format!("{{ [ ${MARK} = 1 ]{tests}; }} || "));
    let action = format!(
        "{{ {MARK}=$?; set +eu; [ ${MARK} = 0 ] || {}{is_harmless} || \
         {{ keelfs_file=${{{VARIABLE}:-{}}}; printf '%s %s\\n' \"${MARK}\" {} >>\"$keelfs_file\"; }}; \
         exit \"${MARK}\"; }} 2>/dev/null",
        says_no.unwrap_or_default(),
        // The path is also written into the text, since `env -i` clears the variable.
        quote(&file().to_string_lossy()),
        quote(&format!("{kind} {}", source.describe(span))),
    );
    let trap = format!("trap {} EXIT", quote(&action));
    if source.text.contains("$?") || source.text.contains("${?") {
        // `&& :` keeps `set -e` from acting.
        let restore = format!("case ${MARK} in (0) ;; (*) (exit \"${MARK}\") && : ;; esac");
        format!("{{ {MARK}=$?; {trap}; {restore}; }} 2>/dev/null; ")
    } else {
        format!("{{ {trap}; }} 2>/dev/null; ")
    }
}
