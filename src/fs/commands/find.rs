//! `find`.

use std::os::unix::ffi::OsStrExt;

use keelfs_proto::glob::{self, Pattern};

use crate::fs::failure::{Failure, Result};
use crate::fs::format;
use crate::fs::place::Entry;
use crate::fs::shell::Shell;
use crate::fs::syntax::{Call, Command, JSON, MANY};

pub(super) const FIND: Command = Command {
    name: "find",
    about: "Print the paths in a tree whose names match",
    flags: &[
        ("-name PATTERN", "Keep the names that match this glob"),
        ("-iname PATTERN", "The same, in upper or lower case"),
        ("-a", "Join two tests, as writing them side by side does"),
        ("-and", "The same as -a"),
        ("-print", "End each path with a newline (the default)"),
        ("-print0", "End each path with a NUL byte"),
        JSON,
    ],
    operands: ("[PATH...]", 0..=MANY),
    run: |shell, call| Box::pin(find(shell, call)),
};

async fn find(shell: &Shell, call: &Call) -> Result<()> {
    let (mut tests, mut end) = (Vec::new(), None);
    for (flag, value) in &call.flags {
        match *flag {
            "--json" => {}
            _ if end.is_some() => return Err(Failure::usage("-print or -print0 must come last")),
            "-name" | "-iname" => tests.push(NameTest::new(value.as_bytes(), *flag == "-iname")?),
            "-print" => end = Some("\n"),
            "-print0" => end = Some("\0"),
            _ => {}
        }
    }
    let end = end.unwrap_or("\n");
    let work = async |entry: Entry| {
        let name = entry.place.path.file_name().unwrap_or_default().as_bytes();
        let row =
            || shell.printer.row(&entry.place, [&entry.place, &end], || format::attributes(&entry));
        Ok(tests.iter().all(|test| test.accepts(name)).then(row))
    };
    for top in shell.all_entries(&call.operands_or(".")).await? {
        shell.apply_to_tree(top, &work).await?;
    }
    Ok(())
}

struct NameTest {
    patterns: Vec<Pattern>,
    any_case: bool,
}

impl NameTest {
    fn new(pattern: &[u8], any_case: bool) -> Result<NameTest> {
        let pattern = if any_case { lowercase(pattern) } else { pattern.to_vec() };
        let patterns = glob::alternatives(&pattern)
            .map_err(Failure::new)?
            .iter()
            .map(|text| Pattern::new(text))
            .collect();
        Ok(NameTest { patterns, any_case })
    }

    fn accepts(&self, name: &[u8]) -> bool {
        let lowered = self.any_case.then(|| lowercase(name));
        self.patterns.iter().any(|pattern| pattern.matches(lowered.as_deref().unwrap_or(name)))
    }
}

fn lowercase(text: &[u8]) -> Vec<u8> {
    let mut lowered = Vec::new();
    for chunk in text.utf8_chunks() {
        lowered
            .extend(chunk.valid().chars().flat_map(char::to_lowercase).collect::<String>().bytes());
        lowered.extend(chunk.invalid());
    }
    lowered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_iname_ignores_case() {
        let accepts = |any_case| {
            NameTest::new("É*.{CSV,tsv}".as_bytes(), any_case)
                .unwrap()
                .accepts("été.csv".as_bytes())
        };
        assert!(accepts(true) && !accepts(false));
    }
}
