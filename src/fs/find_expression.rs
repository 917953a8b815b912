//! The tests of `find`: parsing them into an expression, and judging an entry by it.
//!
//! Precedence and rounding are those of GNU's `find`. `!` binds tighter than `-a`, and `-a` tighter
//! than `-o`. `-print` is a test that always passes, so `A -o B -print` prints only the entries
//! that fail `A` and pass `B`. Without `-print`, whatever passes the whole expression is printed.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use keelfs_client::FileKind;
use keelfs_client_core::glob::{self, Pattern};

use super::failure::{Failure, Result};
use super::pathname::Entry;
use crate::output::printable;

const MINUTE_NANOS: i128 = 60 * 1_000_000_000;
const DAY_NANOS: i128 = 24 * 60 * MINUTE_NANOS;
/// Parsing recurses at each `(` and `!`, so their number is limited to protect the stack.
const NESTING_MAX: usize = 200;

/// The flags that are still to be parsed, each with its value.
type Words<'a> = VecDeque<(&'static str, &'a OsStr)>;

pub(super) struct Expression(Test);

enum Test {
    Name(NameTest),
    Kind(Vec<FileKind>),
    Size { units: Comparison, unit_bytes: u64 },
    AgeInDays(Comparison),
    AgeInMinutes(Comparison),
    Empty,
    Owner(OsString),
    Group(OsString),
    Print,
    Not(Box<Test>),
    All(Vec<Test>),
    Any(Vec<Test>),
}

impl Expression {
    pub(super) fn parse(mut words: Words<'_>) -> Result<Expression> {
        // Drop `-a`, since two tests side by side must both hold even without it.
        words.retain(|(flag, _)| !matches!(*flag, "-a" | "-and"));
        let print = words.iter().position(|(flag, _)| matches!(*flag, "-print" | "-print0"));
        if print.is_some_and(|index| index + 1 < words.len()) {
            return Err(Failure::usage("-print or -print0 must come last"));
        }
        let nesting = words.iter().filter(|(flag, _)| matches!(*flag, "(" | "!" | "-not"));
        if nesting.count() > NESTING_MAX {
            return Err(Failure::usage(format!("At most {NESTING_MAX} of ( and ! are allowed")));
        } else if words.is_empty() {
            return Ok(Expression(Test::Print));
        }
        let test = parse_any(&mut words)?;
        if !words.is_empty() {
            return Err(Failure::usage("A ) has no ( before it"));
        }
        Ok(Expression(if print.is_some() { test } else { Test::All(vec![test, Test::Print]) }))
    }

    pub(super) fn prints(&self, entry: &Entry, now: SystemTime) -> bool {
        let mut printed = false;
        self.0.passes(entry, now, &mut printed);
        printed
    }
}

/// Parses alternatives that are joined by `-o`, up to a `)` or the end.
fn parse_any(words: &mut Words<'_>) -> Result<Test> {
    let mut alternatives = Vec::new();
    loop {
        let mut all = vec![parse_one(words)?];
        while words.front().is_some_and(|(flag, _)| !matches!(*flag, "-o" | "-or" | ")")) {
            all.push(parse_one(words)?);
        }
        alternatives.push(Test::All(all));
        if words.front().is_none_or(|(flag, _)| *flag == ")") {
            return Ok(Test::Any(alternatives));
        }
        words.pop_front();
    }
}

fn parse_one(words: &mut Words<'_>) -> Result<Test> {
    let Some((flag, value)) = words.pop_front() else {
        return Err(Failure::usage("A test is missing at the end"));
    };
    let text = value.to_str().unwrap_or_default();
    let invalid = |examples: &str| {
        Failure::usage(format!("`{}' is not valid for {flag}; give {examples}", printable(value)))
    };
    let age =
        || Comparison::parse(text).ok_or_else(|| invalid("a whole number, as in 7, +7 or -7"));
    Ok(match flag {
        "!" | "-not" => Test::Not(Box::new(parse_one(words)?)),
        "(" => {
            let group = parse_any(words)?;
            words.pop_front().ok_or_else(|| Failure::usage("A ( has no ) after it"))?;
            group
        }
        "-name" | "-iname" => Test::Name(NameTest::new(value.as_bytes(), flag == "-iname")?),
        "-type" => {
            let kinds: Option<_> = text.split(',').map(parse_kind).collect();
            Test::Kind(
                kinds.ok_or_else(|| invalid("f, d, l, p, s, c or b, or a list such as f,l"))?,
            )
        }
        "-size" => {
            parse_size(text).ok_or_else(|| invalid("a size such as 100c, -5k, +2M or 1G"))?
        }
        "-mtime" => Test::AgeInDays(age()?),
        "-mmin" => Test::AgeInMinutes(age()?),
        "-empty" => Test::Empty,
        "-user" => Test::Owner(value.to_owned()),
        "-group" => Test::Group(value.to_owned()),
        "-print" | "-print0" => Test::Print,
        _ => return Err(Failure::usage(format!("A test is missing before {flag}"))),
    })
}

fn parse_kind(letter: &str) -> Option<FileKind> {
    Some(match letter {
        "f" => FileKind::File,
        "d" => FileKind::Directory,
        "l" => FileKind::Symlink,
        "p" => FileKind::Fifo,
        "s" => FileKind::Socket,
        "c" => FileKind::CharacterDevice,
        "b" => FileKind::BlockDevice,
        _ => return None,
    })
}

fn parse_size(text: &str) -> Option<Test> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit_bytes = match &text[number.len()..] {
        "c" => 1,
        "w" => 2,
        "" | "b" => 512,
        "k" | "K" => 1 << 10,
        "M" => 1 << 20,
        "G" => 1 << 30,
        "T" => 1 << 40,
        _ => return None,
    };
    Some(Test::Size { units: Comparison::parse(number)?, unit_bytes })
}

impl Test {
    /// Whether `entry` passes. `printed` is set if the evaluation reaches a `-print`.
    fn passes(&self, entry: &Entry, now: SystemTime, printed: &mut bool) -> bool {
        let Entry { pathname, status } = entry;
        let age_nanos = || match now.duration_since(status.modified) {
            Ok(age) => age.as_nanos() as i128,
            Err(ahead) => -(ahead.duration().as_nanos() as i128),
        };
        match self {
            Test::Name(name) => {
                name.accepts(pathname.path.file_name().unwrap_or_default().as_bytes())
            }
            Test::Kind(kinds) => kinds.contains(&status.kind),
            Test::Size { units, unit_bytes } => {
                units.holds(status.length.div_ceil(*unit_bytes).into())
            }
            Test::AgeInDays(days) => days.holds(age_nanos().div_euclid(DAY_NANOS)),
            // GNU rounds minutes up, except that `-mmin -5` is anything under five minutes.
            Test::AgeInMinutes(minutes) => {
                let rounding = if minutes.order == Ordering::Less { 0 } else { MINUTE_NANOS - 1 };
                minutes.holds((age_nanos() + rounding).div_euclid(MINUTE_NANOS))
            }
            Test::Empty if status.is_dir() => status.entries == 0,
            Test::Empty => status.is_file() && status.length == 0,
            Test::Owner(owner) => owner == status.owner.as_str(),
            Test::Group(group) => group == status.group.as_str(),
            Test::Print => {
                *printed = true;
                true
            }
            Test::Not(test) => !test.passes(entry, now, printed),
            Test::All(tests) => tests.iter().all(|test| test.passes(entry, now, printed)),
            Test::Any(tests) => tests.iter().any(|test| test.passes(entry, now, printed)),
        }
    }
}

/// A numeric argument: `7` means exactly seven, `+7` more, and `-7` less.
struct Comparison {
    order: Ordering,
    number: u64,
}

impl Comparison {
    fn parse(text: &str) -> Option<Comparison> {
        let (order, digits) = match text.split_at_checked(1)? {
            ("+", digits) => (Ordering::Greater, digits),
            ("-", digits) => (Ordering::Less, digits),
            _ => (Ordering::Equal, text),
        };
        let number = digits.parse().ok().filter(|_| !digits.starts_with('+'))?;
        Some(Comparison { order, number })
    }

    fn holds(&self, value: i128) -> bool {
        value.cmp(&self.number.into()) == self.order
    }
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
