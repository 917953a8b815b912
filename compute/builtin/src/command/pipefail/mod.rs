//! Making a shell command fail when a part of it does whose status the shell would drop.
//!
//! A shell drops the statuses of a [pipeline's](pipelines) stages but the last, and those of
//! [background jobs](background). Either way a crash would pass for a success with part of the output.
//! So the command's text is rewritten before it runs, and so is the text that it [hands to further
//! shells](nested), as in `sh -c '...'`, and that of the shipped [scripts] that it names.
//!
//! The new text never changes a status that the shell sees, since that could send it down another branch
//! and to another answer. A failure leaves a [note](notes), for which the task fails at the command's end.
//!
//! The new text has the same lines, so that the shell's messages keep the user's line numbers. Text that
//! cannot be parsed stays as it is, for the shell to explain.

mod background;
mod nested;
pub(crate) mod notes;
mod pipelines;
mod scripts;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use nested::{Invocation, Script};
use source::{Source, is_within};

use super::shell_syntax::{Span, outline};

/// The variable that every addition has, so text that has it has been rewritten already.
const MARK: &str = "keelfs_status";

/// The arguments with which to run the program `words`. It also rewrites the shipped scripts that the
/// program runs, in the working directory, and tells the task's log what stays unchecked.
pub(super) fn prepare(words: &[String]) -> io::Result<Vec<String>> {
    /// A task may start its command once for each of many files.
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

#[derive(Default)]
struct Rewriter {
    /// Those that the text runs.
    scripts: Vec<Script>,
    /// Lines for the task's log.
    skipped: Vec<String>,
}

impl Rewriter {
    fn skip(&mut self, what: &str, cause: &str) {
        self.skipped.push(format!("keelfs: not checking {what} for hidden failures: {cause}\n"));
    }

    /// `is_tested` says that an outer text tests the status of this one.
    fn text(&mut self, text: &str, script: Option<&str>, is_tested: bool) -> String {
        let name = script.unwrap_or("a shell's text");
        if text.contains(MARK) {
            return text.into();
        }
        let Some(mut outline) = outline(text) else {
            self.skip(name, "its syntax is unknown");
            return text.into();
        };
        outline.tested.extend(is_tested.then_some(0..text.len()));
        let (mut source, mut edits) = (Source { text, outline, script }, Edits::default());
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

    fn wrap_parts(&mut self, source: &Source, edits: &mut Edits) {
        let untouchable = background::wrap(source, self, edits);
        let has_own_rule = source.has_own_rule();
        for pipeline in &source.outline.pipelines {
            let span = pipeline.span();
            if has_own_rule {
                self.skip(&source.describe(&span), "the text uses PIPESTATUS or `set +o pipefail`");
            } else if source.is_tested(&span) {
                self.skip(&source.describe(&span), "the text tests its status");
            } else if !untouchable.iter().any(|job| is_within(&span, job)) {
                pipelines::wrap(source, pipeline, edits);
            }
        }
    }

    /// The word of a command that holds a shell's text, with its new text, if that differs.
    fn follow(&mut self, invocation: Invocation, is_tested: bool) -> Option<(usize, String)> {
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

/// Changes to a text. Their spans may nest, and never overlap otherwise.
#[derive(Default)]
struct Edits {
    /// Of two with the same span, the earlier is the outer.
    wraps: Vec<(Span, String, String)>,
    /// No other change lies within one.
    replacements: Vec<(Span, String)>,
}

impl Edits {
    fn wrap(&mut self, span: &Span, before: String, after: String) {
        self.wraps.push((span.clone(), before, after));
    }

    fn replace(&mut self, span: &Span, text: String) {
        self.replacements.push((span.clone(), text));
    }

    fn apply(mut self, text: &str) -> String {
        // At one place, the inner ends come first, then the outer starts, and then a replacement.
        self.wraps.sort_by_key(|(span, ..)| std::cmp::Reverse(span.len()));
        let ends = self.wraps.iter().rev().map(|(span, _, after)| (span.end..span.end, after));
        let starts = self.wraps.iter().map(|(span, before, _)| (span.start..span.start, before));
        let replacements = self.replacements.iter().map(|(span, new)| (span.clone(), new));
        let mut changes = Vec::from_iter(ends.chain(starts).chain(replacements));
        changes.sort_by_key(|(span, _)| span.start);
        let (mut result, mut copied) = (String::new(), 0);
        for (span, new) in changes {
            result.extend([&text[copied..span.start], new]);
            copied = span.end;
        }
        result + &text[copied..]
    }
}
