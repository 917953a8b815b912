//! Noting the failures of a pipeline's stages before the last, whose statuses a shell drops.
//!
//! `set -o pipefail` is no help: many a `/bin/sh` lacks it, it would fail `sort | head`, and it would
//! send `diff a b | grep x && ...` down another branch. So each such stage runs within a wrapper that
//! passes its status on unchanged, and leaves a [note](crate::command::pipefail::notes) if that is a failure.

use super::Edits;
use super::notes::{Part, trap};
use super::source::Source;
use crate::command::shell_syntax::Pipeline;

/// It changes no descriptor, but keeps Bash from giving `/dev/null` to background jobs.
pub(super) const KEEP_INPUT: &str = " <&0";
/// Builtins that only print. A wrapper would double the cost of `x=$(echo "$line" | cut -f1)`, and would
/// change what `jobs`, `set` and `trap` list.
const PRINTERS: [&str; 5] = ["echo", "printf", "jobs", "set", "trap"];

pub(super) fn wrap(source: &Source, pipeline: &Pipeline, edits: &mut Edits) {
    for (index, (stage, pipe)) in pipeline.stages.iter().zip(&pipeline.pipes).enumerate() {
        if source.simple_command(stage).is_some_and(|one| PRINTERS.contains(&source.program(one))) {
            continue;
        }
        // In Bash, a background job in a later stage reads the pipe, but not from within a subshell.
        let input = if index > 0 && !source.outline.jobs.is_empty() { KEEP_INPUT } else { "" };
        // Bash's `|&` must not take in what the wrapper writes, such as the stage's trace.
        let errors = if source.at(pipe) == "|&" { " 2>&1" } else { "" };
        edits.replace(pipe, "|".into());
        let before = format!("{{ {}( ", trap(source, Part::Stage, stage));
        edits.wrap(stage, before, format!("{input}{errors} ){input}; }}"));
    }
}
