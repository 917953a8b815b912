//! Noting the failures of a command's background jobs.
//!
//! In `crash >a & work >b & wait; cat a b`, `wait` returns 0 whatever the jobs did, and Bash never
//! looks at the status of `crash` in `sort <(crash)`. So each such job is wrapped in a subshell,
//! which leaves a [note](crate::command::pipefail::notes) of a failure before it lets go of the
//! command's output.
//!
//! After wrapping, `$!` names the wrapper and not the job. So if a text kills its jobs or waits for
//! one by name, they are left alone. So is a job that nothing waits for and whose output goes
//! elsewhere, such as a local server: it is no part of the result, and its wrapper would hold the
//! command's output open for ever.

use super::edits::Edits;
use super::notes::{WrappedPart, trap};
use super::pipelines::KEEP_INPUT;
use super::shell_text::ShellText;
use crate::command::shell_syntax::Span;

/// Wraps the background jobs and process substitutions that can be wrapped safely. Returns the jobs
/// within which no pipeline may be wrapped either.
pub(super) fn wrap(
    source: &ShellText,
    edits: &mut Edits,
    mut log_unchecked: impl FnMut(&str, &str),
) -> Vec<Span> {
    let outline = &source.outline;
    let names_jobs = source.expands(&["$!", "${!}"])
        || source.calls("wait").any(|arguments| !arguments.is_empty())
        || source.calls("jobs").chain(source.calls("disown")).next().is_some();
    let (kills, waits) = (source.kills(), source.calls("wait").next().is_some());

    for span in &outline.process_substitutions {
        if !source.at(span).trim().is_empty() {
            edits.wrap(span, format!("{}( ", trap(source, WrappedPart::Job, span)), " )".into());
        }
    }
    let mut unwrapped_jobs = Vec::new();
    for job in &outline.jobs {
        let mut skip = |cause| log_unchecked(&source.describe(&job.span), cause);
        if kills || (job.is_redirected && !waits) {
            skip(if kills { "the text uses `kill`" } else { "nothing waits for it" });
            unwrapped_jobs.push(job.span.clone());
        } else if names_jobs {
            skip("the text names its jobs, as with `$!`");
        } else {
            // Bash gives a background job the real input only if the job asks for it or is a
            // pipeline. Once wrapped, it is neither.
            let is_pipeline = outline.pipelines.iter().any(|pipeline| pipeline.span() == job.span);
            let reads = is_pipeline || source.at(&job.span).contains(KEEP_INPUT.trim());
            let input = if reads { KEEP_INPUT } else { "" };
            let before = format!("{{ {}( ", trap(source, WrappedPart::Job, &job.span));
            edits.wrap(&job.span, before, format!(" ); }}{input}"));
        }
    }
    unwrapped_jobs
}
