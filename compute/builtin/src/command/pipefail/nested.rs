//! The text and the scripts that a command hands to further shells, and the quoting of such text.

use crate::command::shell_syntax::Span;

/// The shells whose text is rewritten. They run each stage of a pipeline in a subshell, as the
/// wrappers do.
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];
/// Programs that run the rest of their arguments as a command.
pub(super) const LAUNCHERS: [&str; 9] =
    ["command", "env", "exec", "nice", "nohup", "stdbuf", "time", "timeout", "xargs"];

pub(super) enum Invocation<'a> {
    /// The word with this index is a shell's text, as after `sh -c`.
    Text(usize, &'a str),
    Script(Script),
    /// A shell runs what only an expansion will tell, as after `eval`.
    Unknown,
}

/// A file that a command runs, and that may be a shell script.
pub(super) struct Script {
    pub(super) name: String,
    /// Whether a shell reads the file whatever its first line says, as with `sh NAME` and `. NAME`.
    pub(super) is_read_by_shell: bool,
}

pub(super) fn is_shell(program: &str) -> bool {
    SHELLS.contains(&base_name(program))
}

pub(super) fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or_default()
}

/// What a simple command runs. A word is `None` if it depends on an expansion.
pub(super) fn invocation(words: &[Option<String>]) -> Option<Invocation<'_>> {
    let word = |at: usize| words.get(at)?.as_deref();
    let script = |name: &str, is_read_by_shell| {
        Some(Invocation::Script(Script { name: name.into(), is_read_by_shell }))
    };
    let mut at = 0;
    while LAUNCHERS.contains(&base_name(word(at)?)) {
        at += 1;
        // Skip the launcher's options, their numbers, and the variables of `env`.
        while let Some(option) = word(at).filter(|word| is_launchers_option(word)) {
            // `xargs -I STRING` would replace that string in the wrappers too. They avoid only
            // `{}`.
            if option.starts_with("-I") && option != "-I{}" && word(at + 1) != Some("{}") {
                return None;
            }
            at += 1;
        }
    }
    match word(at)? {
        "eval" => return Some(Invocation::Unknown),
        "." | "source" => return script(word(at + 1)?, true),
        program if !is_shell(program) => return script(program, false),
        _ => at += 1,
    }
    let mut takes_text = false;
    while let Some(letters) = word(at).and_then(|word| word.strip_prefix(['-', '+'])) {
        at += 1;
        if !letters.starts_with('-') {
            takes_text |= letters.contains('c');
            // `-o` and `-O` are each followed by the name of an option, as in `-eo pipefail`.
            at += letters.matches(['o', 'O']).count();
        }
    }
    match word(at) {
        Some(text) if takes_text => Some(Invocation::Text(at, text)),
        Some(name) => script(name, true),
        None => Some(Invocation::Unknown),
    }
}

pub(super) fn is_launchers_option(word: &str) -> bool {
    let is_number = word.trim_end_matches(['s', 'm', 'h', 'd']).parse::<f64>().is_ok();
    word.starts_with('-') || word.contains('=') || word == "{}" || is_number
}

/// The words of a simple command from its program on.
pub(super) fn without_assignments<'a>(text: &str, words: &'a [Span]) -> &'a [Span] {
    let is_assignment = |word: &&Span| {
        let name = text[(*word).clone()].split_once('=').map(|(name, _)| name);
        name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
    };
    &words[words.iter().take_while(is_assignment).count()..]
}

/// What the shell makes of a word, or `None` if that depends on an expansion.
pub(super) fn literal(word: &str) -> Option<String> {
    let (mut value, mut quote, mut characters) = (String::new(), None, word.chars());
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (Some('\''), _) => value.push(character),
            (_, '$' | '`') | (None, '*' | '?' | '[' | '~' | '(') => return None,
            (None, '\'' | '"') => quote = Some(character),
            (_, '\\') => match characters.next()? {
                '\n' => {}
                next if quote.is_none() || "$`\"\\".contains(next) => value.push(next),
                next => value.extend(['\\', next]),
            },
            _ => value.push(character),
        }
    }
    Some(value)
}

pub(super) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The characters that a backslash escapes between backquotes.
fn special_in_backquotes(is_double_quoted: bool) -> &'static str {
    if is_double_quoted { "$`\\\"" } else { "$`\\" }
}

/// The command that the shell runs for what stands between backquotes.
pub(super) fn unescape_backquoted(text: &str, is_double_quoted: bool) -> String {
    let (mut command, mut characters) = (String::new(), text.chars().peekable());
    let is_special = |next: &char| special_in_backquotes(is_double_quoted).contains(*next);
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next_if(is_special) } else { None };
        command.push(escaped.unwrap_or(character));
    }
    command
}

pub(super) fn escape_backquoted(command: &str, is_double_quoted: bool) -> String {
    let special = special_in_backquotes(is_double_quoted);
    command
        .chars()
        .flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c]))
        .collect()
}
