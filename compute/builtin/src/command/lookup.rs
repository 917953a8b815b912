//! Finding out beforehand why a command could not run: a program is missing, or a script's first
//! line is wrong.

use std::io::Read;
use std::path::Path;

/// What is wrong with the shipped script that `name` stands for, if it is one.
pub(super) fn script_fault(name: &str) -> Option<String> {
    let mut start = Vec::new();
    let file = std::fs::File::open(name).ok().filter(|_| !name.starts_with('/'))?;
    file.take(256).read_to_end(&mut start).ok()?;
    fault(name, &start, |interpreter| interpreter.exists())
}

/// What is wrong with a script that begins with `start`. The kernel cannot run a script with such a
/// first line, and the resulting errors do not say why.
fn fault(name: &str, start: &[u8], exists: impl Fn(&Path) -> bool) -> Option<String> {
    let first = String::from_utf8_lossy(start.split(|byte| *byte == b'\n').next()?);
    let is_foreign =
        [".py", ".pl", ".rb", ".R", ".js", ".awk"].iter().any(|suffix| name.ends_with(suffix));
    match first.strip_prefix("#!").map(|rest| rest.split_whitespace().next().unwrap_or_default()) {
        _ if first.starts_with('\u{feff}') => {
            Some("starts with a byte-order mark; save it without".into())
        }
        Some(_) if first.ends_with('\r') => Some("has CRLF line ends; save it with LF".into()),
        Some(interpreter) if !exists(interpreter.as_ref()) => {
            Some(format!("needs {interpreter:?}, which the node does not have"))
        }
        None if is_foreign => {
            Some("has no #! line; add one, or name its interpreter in the command".into())
        }
        _ => None,
    }
}

/// The programs of the pipeline with which a shell line starts, so that a missing one can be named
/// before anything runs. The search ends at the first thing that could change what a name means,
/// such as `;`, after which `PATH` may differ.
pub(super) fn pipeline(line: &str) -> Vec<&str> {
    let (mut starts, mut quote, mut characters) = (vec![0], None, line.char_indices());
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => drop(characters.next()),
            (_, '`') => break,
            (Some(_), _) if line[at..].starts_with("$(") => break,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(character),
            (None, '(') if line[at..].starts_with("()") => return Vec::new(),
            (None, ';' | '&' | '(' | '{' | '#' | '\n') => break,
            (None, '|') if line[at..].starts_with("||") => break,
            (None, '|') => starts.push(at + 1),
            (None, _) => {}
        }
    }
    let is_plain = |word: &&str| word.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c));
    let words = starts.into_iter().filter_map(|start| {
        line[start..].split([' ', '\t', '\n', ';', '|']).find(|word| !word.is_empty())
    });
    words.take_while(|word| *word != "case").filter(is_plain).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mis_saved_script_is_explained() {
        for (name, start, cause) in [
            ("m.py", "#!/bin/sh -e\nx\r\n", ""),
            ("m.sh", "cat\n", ""),
            ("m.py", "\u{feff}#!/bin/sh\n", "byte-order mark"),
            ("m.py", "#!/bin/sh\r\n", "CRLF"),
            ("m.py", "#! /bin/python9\n", "/bin/python9"),
            ("m.py", "import sys\n", "no #! line"),
        ] {
            let found = fault(name, start.as_bytes(), |path| path == Path::new("/bin/sh"));
            assert!(
                found
                    .as_ref()
                    .map_or(cause.is_empty(), |found| !cause.is_empty() && found.contains(cause)),
                "{found:?}"
            );
        }
    }

    #[test]
    fn a_pipelines_commands_are_found_and_nothing_is_guessed() {
        for (line, names) in [
            (r#"cat | grep 'a|b' | tr "\"|" \| |./x.py || c"#, "cat grep tr ./x.py"),
            ("A=1 b | c; PATH=x d | e", "c"),
            ("case $a in b|c) d;; esac", ""),
            ("f () { g; }; f", ""),
        ] {
            assert_eq!(pipeline(line).join(" "), names, "{line}");
        }
    }
}
