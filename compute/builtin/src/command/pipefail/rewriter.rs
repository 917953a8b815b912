//! Deciding which parts of a shell's text get a wrapper, and following the texts nested in it.

use super::edits::Edits;
use super::nested::{self, Invocation, Script};
use super::notes::MARK;
use super::shell_text::{ShellText, is_within};
use super::{background, pipelines};
use crate::command::shell_syntax::outline;

#[derive(Default)]
pub(super) struct Rewriter {
    /// The scripts that the text runs, which are still to be rewritten.
    pub(super) scripts: Vec<Script>,
    /// Lines for the task's log, about the parts that stay unchecked.
    pub(super) skipped: Vec<String>,
}

impl Rewriter {
    pub(super) fn skip(&mut self, what: &str, cause: &str) {
        self.skipped.push(format!("keelfs: not checking {what} for hidden failures: {cause}\n"));
    }

    /// Returns `text` with its wrappers. `script` names the file that the text is from, if any, and
    /// `is_tested` says that an outer text tests the status of this one.
    pub(super) fn text(&mut self, text: &str, script: Option<&str>, is_tested: bool) -> String {
        let name = script.unwrap_or("a shell's text");
        if text.contains(MARK) {
            return text.into();
        }
        let Some(mut outline) = outline(text) else {
            self.skip(name, "its syntax is unknown");
            return text.into();
        };
        outline.tested.extend(is_tested.then_some(0..text.len()));
        let (mut source, mut edits) = (ShellText { text, outline, script }, Edits::default());
        source.follow_tested_calls();
        if source.traces_commands() {
            self.skip(name, "it has `set -E`, `set -T` or a trap on ERR or DEBUG");
        } else {
            self.wrap_parts(&source, &mut edits);
        }
        for (span, is_double_quoted) in &source.outline.backquotes {
            let inner = nested::unescape_backquoted(source.at(span), *is_double_quoted);
            let rewritten = self.text(&inner, None, source.is_tested(span));
            if rewritten != inner {
                edits.replace(span, nested::escape_backquoted(&rewritten, *is_double_quoted));
            }
        }
        for command in &source.outline.commands {
            let words = nested::without_assignments(text, &command.words);
            let known = Vec::from_iter(words.iter().map(|word| nested::literal(source.at(word))));
            let Some(invocation) = nested::invocation(&known) else { continue };
            if let Invocation::Unknown = invocation {
                self.skip(&source.describe(&command.span), "its text is known only when it runs");
            }
            if let Some((at, new)) = self.follow(invocation, source.is_tested(&command.span)) {
                edits.replace(&words[at], nested::quote(&new));
            }
        }
        edits.apply(text)
    }

    fn wrap_parts(&mut self, source: &ShellText, edits: &mut Edits) {
        let unwrapped_jobs = background::wrap(source, edits, |what, cause| self.skip(what, cause));
        let checks_pipelines_itself = source.checks_pipelines_itself();
        for pipeline in &source.outline.pipelines {
            let span = pipeline.span();
            if checks_pipelines_itself {
                self.skip(&source.describe(&span), "the text uses PIPESTATUS or `set +o pipefail`");
            } else if source.is_tested(&span) {
                self.skip(&source.describe(&span), "the text tests its status");
            } else if !unwrapped_jobs.iter().any(|job| is_within(&span, job)) {
                pipelines::wrap(source, pipeline, edits);
            }
        }
    }

    /// Follows what a command runs. A script is queued for rewriting. For a shell's text, this
    /// returns the index of the word that holds it and the new text, if that differs.
    pub(super) fn follow(
        &mut self,
        invocation: Invocation,
        is_tested: bool,
    ) -> Option<(usize, String)> {
        match invocation {
            Invocation::Text(at, text) => {
                Some((at, self.text(text, None, is_tested))).filter(|(_, new)| new != text)
            }
            Invocation::Script(script) => {
                self.scripts.push(script);
                None
            }
            Invocation::Unknown => None,
        }
    }
}
