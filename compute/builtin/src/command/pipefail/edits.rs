//! Insertions and replacements in a shell's text, which are gathered first and applied together.

use crate::command::shell_syntax::Span;

/// Changes to a text. Their spans may nest, and never overlap otherwise.
#[derive(Default)]
pub(super) struct Edits {
    /// Spans, each with the text to put before and after it. Of two wraps with the same span, the
    /// earlier is the outer.
    wraps: Vec<(Span, String, String)>,
    /// Spans, each with its new text. No other change lies within a replaced span.
    replacements: Vec<(Span, String)>,
}

impl Edits {
    pub(super) fn wrap(&mut self, span: &Span, before: String, after: String) {
        self.wraps.push((span.clone(), before, after));
    }

    pub(super) fn replace(&mut self, span: &Span, text: String) {
        self.replacements.push((span.clone(), text));
    }

    pub(super) fn apply(mut self, text: &str) -> String {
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
