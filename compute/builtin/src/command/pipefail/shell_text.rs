//! What a shell's text does with the statuses of its commands, as far as its outline tells.

use super::nested::{self, base_name};
use crate::command::shell_syntax::{Outline, SimpleCommand, Span};

/// Programs whose status 1 is the answer "no". They give 2 for trouble.
const PREDICATES: [&str; 8] = ["grep", "egrep", "fgrep", "zgrep", "diff", "cmp", "test", "["];
/// Builtins that often share a loop with the predicates, and that do not crash.
const HARMLESS_BUILTINS: [&str; 7] = ["read", "echo", "printf", "true", ":", "continue", "break"];
/// Programs whose arguments are commands, besides the [launchers](nested::LAUNCHERS).
const COMMAND_EVALUATORS: [&str; 3] = ["trap", "eval", "sudo"];
const SHOWN_CHARACTERS_MAX: usize = 80;

/// A shell's text, with the outline that the parser has found in it.
pub(super) struct ShellText<'a> {
    pub(super) text: &'a str,
    pub(super) outline: Outline,
    /// The script that holds the text, unless it is a command's own.
    pub(super) script: Option<&'a str>,
}

pub(super) fn is_within(inner: &Span, outer: &Span) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl ShellText<'_> {
    pub(super) fn at(&self, span: &Span) -> &str {
        &self.text[span.clone()]
    }

    /// The start of a span on one line, with its place in a script. It has no `{}`, which `xargs
    /// -I{}` would replace.
    pub(super) fn describe(&self, span: &Span) -> String {
        let whole = Vec::from_iter(self.at(span).split_whitespace()).join(" ").replace("{}", "{ }");
        let start = String::from_iter(whole.chars().take(SHOWN_CHARACTERS_MAX));
        let more = if start.len() < whole.len() { "..." } else { "" };
        let line = || 1 + self.text[..span.start].matches('\n').count();
        let place = self.script.map(|name| format!(" in line {} of {name}", line()));
        format!("`{start}{more}`{}", place.unwrap_or_default())
    }

    /// The command that is all of `span`.
    pub(super) fn simple_command(&self, span: &Span) -> Option<&SimpleCommand> {
        self.outline.commands.iter().find(|command| command.span == *span)
    }

    /// A command's words from its program on, as they are written.
    fn words(&self, command: &SimpleCommand) -> impl Iterator<Item = &str> {
        let words = nested::without_assignments(self.text, &command.words);
        Vec::from_iter(words.iter().map(|word| self.at(word))).into_iter()
    }

    /// The base name of a command's program. It is empty for a command of assignments alone.
    pub(super) fn program(&self, command: &SimpleCommand) -> &str {
        base_name(self.words(command).next().unwrap_or_default())
    }

    /// The arguments of each command that runs `program`.
    pub(super) fn calls(&self, program: &str) -> impl Iterator<Item = Vec<&str>> {
        let calls = self.outline.commands.iter().filter(move |one| self.program(one) == program);
        calls.map(|command| self.words(command).skip(1).collect())
    }

    /// Whether the text sends signals, as in `kill %1`, `xargs kill` or `trap "kill $pid" EXIT`.
    pub(super) fn kills(&self) -> bool {
        let is_killer = |word: &str| matches!(word, "kill" | "pkill" | "killall");
        let runners = COMMAND_EVALUATORS.iter().chain(&nested::LAUNCHERS);
        let arguments = runners.flat_map(|runner| self.calls(runner)).flatten();
        self.outline.commands.iter().any(|command| is_killer(self.program(command)))
            || arguments.flat_map(|word| word.split(|c: char| !c.is_alphanumeric())).any(is_killer)
    }

    /// Whether one of `signs` stands outside comments and single quotes.
    pub(super) fn expands(&self, signs: &[&str]) -> bool {
        let mut found = signs.iter().flat_map(|sign| self.text.match_indices(sign));
        found.any(|(at, _)| !self.outline.inert.iter().any(|span| span.contains(&at)))
    }

    /// Whether the text may have a trap that the commands of a wrapper would set off.
    pub(super) fn traces_commands(&self) -> bool {
        let is_inheriting = |word: &str| {
            matches!(word, "errtrace" | "functrace")
                || (word.starts_with('-') && word.contains(['E', 'T']))
        };
        self.calls("set").flatten().any(is_inheriting)
            || self.calls("trap").flatten().any(|word| matches!(word, "ERR" | "DEBUG"))
    }

    /// Whether the text deals with its pipelines' statuses itself, by reading `PIPESTATUS` or by
    /// turning `pipefail` off.
    pub(super) fn checks_pipelines_itself(&self) -> bool {
        self.expands(&["$PIPESTATUS", "{PIPESTATUS", "PIPESTATUS["])
            || self.calls("set").any(|words| words.windows(2).any(|two| two == ["+o", "pipefail"]))
    }

    /// Marks a function's body as tested if every call of the function is tested, as in `if
    /// changed; then`.
    pub(super) fn follow_tested_calls(&mut self) {
        // A function is usually defined after those that it calls.
        for (name, body) in self.outline.functions.clone().into_iter().rev() {
            let calls = self.outline.commands.iter();
            let calls = Vec::from_iter(calls.filter(|call| self.program(call) == self.at(&name)));
            if !calls.is_empty() && calls.iter().all(|call| self.is_tested(&call.span)) {
                self.outline.tested.push(body);
            }
        }
    }

    /// Whether the text tests the status of `span`, which is so if it comes last in something
    /// tested. In `if [ "$(crash | wc -l)" = 0 ]`, the status that is tested is another.
    pub(super) fn is_tested(&self, span: &Span) -> bool {
        let only_closes = |rest: &str| rest.chars().all(|c| " \t\n;})\"`".contains(c));
        let mut around = self.outline.tested.iter().filter(|tested| is_within(span, tested));
        let is_argument_in = |tested: &Span| {
            let commands = self.outline.commands.iter().filter(|one| is_within(&one.span, tested));
            let mut around = commands.filter(|one| is_within(span, &one.span) && one.span != *span);
            around.any(|command| !self.program(command).is_empty())
        };
        around
            .any(|tested| only_closes(&self.text[span.end..tested.end]) && !is_argument_in(tested))
    }

    /// Returns `Some` if status 1 of `span` can only be the answer "no", as from `grep` or from a
    /// loop around `[ ... ] && echo`.
    ///
    /// Bash also gives 1 when it cannot open a redirected file, which is a real failure. So the
    /// result is shell text that tests each such file, with `&&` before each test.
    pub(super) fn when_one_means_no(&self, span: &Span) -> Option<String> {
        let Outline { commands, pipelines, redirections, .. } = &self.outline;
        let inside = Vec::from_iter(commands.iter().filter(|one| is_within(&one.span, span)));
        // The status of an earlier stage, or of a substitution in an argument, cannot be the
        // span's.
        let stages = pipelines.iter().flat_map(|pipeline| &pipeline.stages[..pipeline.pipes.len()]);
        let stages =
            Vec::from_iter(stages.filter(|stage| is_within(stage, span) && *stage != span));
        let callers = inside.iter().filter(|command| !self.program(command).is_empty());
        let words = Vec::from_iter(callers.flat_map(|command| &command.words));
        // A command of one word lies within that word, and still counts.
        let counts = |part: &Span| {
            !stages.iter().any(|stage| is_within(part, stage))
                && !words.iter().any(|word| is_within(part, word) && part != *word)
        };
        let cannot_crash = |command: &SimpleCommand| match self.program(command) {
            "" => !self.at(&command.span).contains('`'),
            program if nested::LAUNCHERS.contains(&program) && program != "xargs" => {
                let mut words = self.words(command).skip(1);
                let launched = words.find(|word| !nested::is_launchers_option(word));
                launched.is_some_and(|launched| PREDICATES.contains(&base_name(launched)))
            }
            program => PREDICATES.contains(&program) || HARMLESS_BUILTINS.contains(&program),
        };
        if !inside.iter().all(|command| !counts(&command.span) || cannot_crash(command)) {
            return None;
        }
        let mut tests = String::new();
        for (operator, file) in redirections {
            let test = match self.at(operator) {
                _ if !is_within(file, span) || !counts(file) => continue,
                _ if self.at(file).starts_with(['<', '>']) => continue,
                "<<<" | "<&" | ">&" => continue,
                "<" => "-r",
                _ => "-w",
            };
            // The name is expanded a second time, which must do nothing else.
            if ["$(", "`", "\n", "{}"].iter().any(|sign| self.at(file).contains(sign)) {
                return None;
            }
            tests += &format!(" && keelfs_file={} && [ {test} \"$keelfs_file\" ]", self.at(file));
        }
        Some(tests)
    }
}
