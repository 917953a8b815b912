//! Noting the failures of a pipeline's stages before the last, whose statuses a shell drops.
//!
//! Each such stage runs within a wrapper that passes its status on unchanged, and leaves a
//! [note](super::notes) if that status is a failure.

use super::edits::Edits;
use super::notes::{WrappedPart, trap};
use super::shell_text::ShellText;
use crate::command::shell_syntax::Pipeline;

/// A redirection that changes no descriptor, but keeps Bash from giving `/dev/null` to a background
/// job as its input.
pub(super) const KEEP_INPUT: &str = " <&0";
/// Builtins that only print, and get no wrapper. A wrapper would double the cost of
/// `x=$(echo "$line" | cut -f1)`, and would change what `jobs`, `set` and `trap` list.
const PRINTERS: [&str; 5] = ["echo", "printf", "jobs", "set", "trap"];

pub(super) fn wrap(source: &ShellText, pipeline: &Pipeline, edits: &mut Edits) {
    for (index, (stage, pipe)) in pipeline.stages.iter().zip(&pipeline.pipes).enumerate() {
        if source.simple_command(stage).is_some_and(|one| PRINTERS.contains(&source.program(one))) {
            continue;
        }
        // In Bash, a background job in a later stage reads the pipe, but not from within a
        // subshell.
        let input = if index > 0 && !source.outline.jobs.is_empty() { KEEP_INPUT } else { "" };
        // Bash's `|&` must not take in what the wrapper writes, such as the stage's trace.
        let errors = if source.at(pipe) == "|&" { " 2>&1" } else { "" };
        edits.replace(pipe, "|".into());
        let before = format!("{{ {}( ", trap(source, WrappedPart::Stage, stage));
        edits.wrap(stage, before, format!("{input}{errors} ){input}; }}"));
    }
}
