//! Noting the failures of a command's background jobs.
//!
//! In `crash >a & work >b & wait; cat a b`, `wait` returns 0 whatever the jobs did, and Bash never looks
//! at the status of `crash` in `sort <(crash)`. So each such job is wrapped in a subshell, which leaves a
//! [note](crate::command::pipefail::notes) of a failure before it lets go of the command's output.
//!
//! The wrapper is what `$!` then names. So the jobs of a text that kills them or waits for one by name
//! are left to that text. So is a job that nothing waits for and whose output goes elsewhere, such as a
//! local server: it is no part of the result, and its wrapper would hold the output for ever.

use super::notes::{Part, trap};
use super::pipelines::KEEP_INPUT;
use super::source::Source;
use super::{Edits, Rewriter};
use crate::command::shell_syntax::Span;

/// Wraps the jobs that it can. Returns those in which no pipeline may be wrapped either.
pub(super) fn wrap(source: &Source, rewriter: &mut Rewriter, edits: &mut Edits) -> Vec<Span> {
    let outline = &source.outline;
    let names_jobs = source.expands(&["$!", "${!}"])
        || source.calls("wait").any(|arguments| !arguments.is_empty())
        || source.calls("jobs").chain(source.calls("disown")).next().is_some();
    let (kills, waits) = (source.kills(), source.calls("wait").next().is_some());

    for span in &outline.process_substitutions {
        if !source.at(span).trim().is_empty() {
            edits.wrap(span, format!("{}( ", trap(source, Part::Job, span)), " )".into());
        }
    }
    let mut untouchable = Vec::new();
    for job in &outline.jobs {
        let mut skip = |cause| rewriter.skip(&source.describe(&job.span), cause);
        if kills || (job.is_redirected && !waits) {
            skip(if kills { "the text uses `kill`" } else { "nothing waits for it" });
            untouchable.push(job.span.clone());
        } else if names_jobs {
            skip("the text names its jobs, as with `$!`");
        } else {
            // Bash gives a background job the real input only if the job asks for it or is a pipeline.
            // Once wrapped, it is neither.
            let is_pipeline = outline.pipelines.iter().any(|pipeline| pipeline.span() == job.span);
            let reads = is_pipeline || source.at(&job.span).contains(KEEP_INPUT.trim());
            let input = if reads { KEEP_INPUT } else { "" };
            let before = format!("{{ {}( ", trap(source, Part::Job, &job.span));
            edits.wrap(&job.span, before, format!(" ); }}{input}"));
        }
    }
    untouchable
}
