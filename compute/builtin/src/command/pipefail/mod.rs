//! Making a shell command fail when one of its parts fails, even if the shell would not say so.
//!
//! # The problem
//!
//! A job's mapper is `./parse.py | sort`, and `parse.py` crashes halfway through its input. `sort`
//! sorts what it has got and exits with 0. A shell gives a pipeline the status of its last stage,
//! so the task would succeed, and the job would publish half of its answer. A shell drops the
//! statuses of [background jobs](background) in the same way.
//!
//! # Why not `set -o pipefail`
//!
//! - Many a `/bin/sh` lacks the option, and it covers neither background jobs nor nested shells.
//! - It would fail commands that are right. In `sort | head`, `sort` dies of `SIGPIPE` once `head`
//!   has had enough. In `grep x | wc -l`, `grep` exits with 1 on a split that has no `x`.
//! - It changes statuses that the text may test, and so sends `diff a b | grep x && ...` down
//!   another branch, to another answer.
//!
//! # What is done instead
//!
//! The command's text is parsed and rewritten before it runs. Each [stage](pipelines) but the last
//! gets a wrapper, so that the example becomes, in outline:
//!
//! ```text
//! { trap 'if the status is a failure, append a note to a file' EXIT; ( ./parse.py ); } | sort
//! ```
//!
//! Once the command's output has ended, the task reads the [notes]. If there is one, the task fails
//! with an error that names the stage and its status. The same is done to the text that the command
//! [hands to further shells](nested), as in `sh -c '...'`, and to the shipped [scripts] that it
//! names.
//!
//! A wrapper leaves no note if the next stage had stopped reading, or if the status is 1 and can
//! only be the answer "no" of a program such as `grep`.
//!
//! # Invariants
//!
//! - The new text never changes a status that the shell sees, so it takes the same branches.
//! - A wrapper writes its note while it still holds its pipes. So a later stage cannot see the end
//!   of its input, and finish the command, before the note is there.
//! - The new text has the same lines, so that the shell's messages keep the user's line numbers.
//! - What cannot be wrapped safely is left alone, and the task's log says so. That covers a
//!   pipeline whose status the text tests, a text that uses `PIPESTATUS` or traps `ERR`, and a text
//!   that cannot be parsed, which is left for the shell to explain.

mod background;
mod edits;
mod nested;
pub(crate) mod notes;
mod pipelines;
mod rewriter;
mod scripts;
mod shell_text;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use rewriter::Rewriter;

/// Returns the command line `words` with any shell text in it rewritten. It also rewrites the
/// shipped scripts that the command runs, in the working directory, and tells the task's log what
/// stays unchecked.
pub(super) fn prepare(words: &[String]) -> io::Result<Vec<String>> {
    /// The lines that have been logged. A task may start its command once for each of many files,
    /// and should log each line once.
    static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut rewriter = Rewriter::default();
    let (known, mut words) = (Vec::from_iter(words.iter().cloned().map(Some)), words.to_vec());
    if let Some((at, text)) = nested::invocation(&known).and_then(|it| rewriter.follow(it, false)) {
        words[at] = text;
    }
    scripts::rewrite_all(&mut rewriter)?;
    let mut logged = LOGGED.lock().unwrap_or_else(PoisonError::into_inner);
    for line in rewriter.skipped.into_iter().filter(|line| logged.insert(line.clone())) {
        io::stderr().write_all(line.as_bytes())?;
    }
    Ok(words)
}
