//! The notes that a command's failed parts leave in a file, which the task reads once the command's
//! output has ended. Each line is a status, a space, and a description of the part.

use std::io;
use std::path::PathBuf;

use super::MARK;
use super::nested::quote;
use super::source::Source;
use crate::command::shell_syntax::Span;

/// The variable that names the file.
pub(crate) const VARIABLE: &str = "KEELFS_FAILURES";
/// The status after `SIGPIPE`.
const BROKEN_PIPE: u8 = 141;
/// Succeeds if nothing reads the standard output any more, as when `head` has left a Python script to
/// die of `BrokenPipeError`. It writes nothing: `select` calls a pipe's writing end readable just then.
const READER_STOPPED: &str = "command -p bash -pc 'read -t 0' <&1";
/// What that gives on a machine without Bash, where only [`BROKEN_PIPE`] tells.
const NOT_FOUND: u8 = 127;

pub(super) enum Part {
    Stage,
    Job,
}

pub(crate) struct Note {
    pub(crate) status: u8,
    pub(crate) part: String,
}

/// The task's own `TMPDIR` holds it.
pub(crate) fn file() -> PathBuf {
    std::env::temp_dir().join(".keelfs-failures")
}

/// The first note since the last call.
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

/// The commands with which a wrapper starts, before it runs `span` in a subshell. They set a trap that
/// notes a failure while the wrapper still holds its pipes. They leave `$?` as it was, and no trace
/// under `set -x`.
pub(super) fn trap(source: &Source, part: Part, span: &Span) -> String {
    let (kind, is_harmless) = match part {
        Part::Stage => {
            ("the stage", format!("{READER_STOPPED} || [ $?:${MARK} = {NOT_FOUND}:{BROKEN_PIPE} ]"))
        }
        Part::Job => ("a background job", format!("[ ${MARK} = {BROKEN_PIPE} ]")),
    };
    let says_no = source.when_one_means_no(span);
    let says_no = says_no.map(|tests| format!("{{ [ ${MARK} = 1 ]{tests}; }} || "));
    let action = format!(
        "{{ {MARK}=$?; set +eu; [ ${MARK} = 0 ] || {}{is_harmless} || \
         {{ keelfs_file=${{{VARIABLE}:-{}}}; printf '%s %s\\n' \"${MARK}\" {} >>\"$keelfs_file\"; }}; \
         exit \"${MARK}\"; }} 2>/dev/null",
        says_no.unwrap_or_default(),
        // `env -i` clears the variable.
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
