//! Glob patterns over names of any bytes.
//!
//! A bracket or brace that is never closed stands for itself.

use std::ops::RangeInclusive;

use keelfs_proto::{Result, fail};

/// Each pair of braces multiplies the patterns, so a short argument could ask for billions.
const ALTERNATIVES_MAX: usize = 10_000;

/// A character, or a byte that is not part of one.
type Unit = std::result::Result<char, u8>;

/// A pattern for one name, without braces.
pub struct Pattern(Vec<PatternItem>);

enum PatternItem {
    Literal(Unit),
    Star,
    /// `?` is the negation of the empty set.
    Set {
        negated: bool,
        ranges: Vec<RangeInclusive<Unit>>,
    },
}

/// Whether `text` has a character that means something in a pattern.
pub fn has_magic(text: &[u8]) -> bool {
    text.iter().any(|byte| b"*?[{\\".contains(byte))
}

/// The patterns without braces that together match what `text` does. Braces may hold slashes.
pub fn alternatives(text: &[u8]) -> Result<Vec<Vec<u8>>> {
    let (mut done, mut pending) = (Vec::new(), vec![text.to_vec()]);
    while let Some(text) = pending.pop() {
        let Some(cuts) = first_group(&text) else {
            done.push(text);
            continue;
        };
        let (before, after) = (&text[..cuts[0]], &text[cuts[cuts.len() - 1] + 1..]);
        let choices = cuts.windows(2).rev().map(|cut| &text[cut[0] + 1..cut[1]]);
        pending.extend(choices.map(|choice| [before, choice, after].concat()));
        if done.len() + pending.len() > ALTERNATIVES_MAX {
            fail!(LimitExceeded, "a pattern has over {ALTERNATIVES_MAX} alternatives");
        }
    }
    Ok(done)
}

/// The offsets of the opening brace, the commas and the closing brace of the first group to close.
fn first_group(text: &[u8]) -> Option<Vec<usize>> {
    let (mut depth, mut cuts, mut at) = (0, Vec::new(), 0);
    while let Some(byte) = text.get(at) {
        match (byte, depth) {
            (b'\\', _) => at += 1,
            (b'[', _) => at += text[at..].iter().position(|byte| *byte == b']').unwrap_or(0),
            (b'{', 0) | (b',' | b'}', 1) => cuts.push(at),
            _ => {}
        }
        match (byte, depth) {
            (b'}', 1) => return Some(cuts),
            (b'}', 2..) => depth -= 1,
            (b'{', _) => depth += 1,
            _ => {}
        }
        at += 1;
    }
    None
}

impl Pattern {
    /// Any text is a valid pattern.
    pub fn new(text: &[u8]) -> Pattern {
        let (units, mut tokens) = (units(text), Vec::new());
        let mut rest = &units[..];
        while let [first, after @ ..] = rest {
            let token;
            (token, rest) = match (first, after) {
                (Ok('\\'), [escaped, after @ ..]) => (PatternItem::Literal(*escaped), after),
                (Ok('*'), _) => (PatternItem::Star, after),
                (Ok('?'), _) => (PatternItem::Set { negated: true, ranges: Vec::new() }, after),
                (Ok('['), _) => set(after).unwrap_or((PatternItem::Literal(*first), after)),
                _ => (PatternItem::Literal(*first), after),
            };
            tokens.push(token);
        }
        Pattern(tokens)
    }

    /// The one name that the pattern matches, if it has no wildcard.
    pub fn literal(&self) -> Option<Vec<u8>> {
        let mut name = Vec::new();
        for token in &self.0 {
            match token {
                PatternItem::Literal(Ok(c)) => name.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
                PatternItem::Literal(Err(byte)) => name.push(*byte),
                _ => return None,
            }
        }
        Some(name)
    }

    /// Only the last star is ever tried again, so the time is at most the product of the lengths.
    pub fn matches(&self, name: &[u8]) -> bool {
        let name = units(name);
        let (mut token, mut unit, mut star) = (0, 0, None);
        while let Some(next) = name.get(unit) {
            let fits = match self.0.get(token) {
                Some(PatternItem::Star) => {
                    token += 1;
                    star = Some((token, unit));
                    continue;
                }
                Some(PatternItem::Literal(literal)) => literal == next,
                Some(PatternItem::Set { negated, ranges }) => {
                    ranges.iter().any(|range| range.contains(next)) != *negated
                }
                None => false,
            };
            (token, unit) = match &mut star {
                _ if fits => (token + 1, unit + 1),
                Some((after_star, swallowed)) => {
                    *swallowed += 1;
                    (*after_star, *swallowed)
                }
                None => return false,
            };
        }
        self.0[token..].iter().all(|token| matches!(token, PatternItem::Star))
    }
}

/// The set whose opening bracket came just before `text`, and what follows it.
fn set(text: &[Unit]) -> Option<(PatternItem, &[Unit])> {
    fn member(text: &[Unit]) -> Option<(Unit, &[Unit])> {
        match text {
            [Ok('\\'), unit, rest @ ..] | [unit, rest @ ..] => Some((*unit, rest)),
            [] => None,
        }
    }
    let negated = matches!(text.first(), Some(Ok('^' | '!')));
    let (mut rest, mut ranges) = (&text[usize::from(negated)..], Vec::new());
    while ranges.is_empty() || rest.first() != Some(&Ok(']')) {
        let (low, after) = member(rest)?;
        let (high, after) = match after {
            [Ok('-'), high, ..] if *high != Ok(']') => member(&after[1..])?,
            _ => (low, after),
        };
        ranges.push(low..=high);
        rest = after;
    }
    Some((PatternItem::Set { negated, ranges }, &rest[1..]))
}

fn units(text: &[u8]) -> Vec<Unit> {
    let chunks = text.utf8_chunks();
    chunks
        .flat_map(|c| c.valid().chars().map(Ok).chain(c.invalid().iter().map(|b| Err(*b))))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_characters() {
        for (pattern, yes, no) in [
            ("*.txt", ".a.txt", "a.txt2"),
            ("a*b*c", "abbcbc", "abcb"),
            ("?", "語", "ab"),
            ("[a-cx]1", "b1", "d1"),
            ("[^a-c]", "é", "b"),
            ("[!a]", "b", "a"),
            ("[a-]", "-", "b"),
            (r"[\]]", "]", r"\"),
            (r"\*\[a]", "*[a]", "xa"),
            ("a[b", "a[b", "ab"),
        ] {
            let compiled = Pattern::new(pattern.as_bytes());
            assert!(compiled.matches(yes.as_bytes()), "{pattern} {yes}");
            assert!(!compiled.matches(no.as_bytes()), "{pattern} {no}");
        }
        assert!(Pattern::new(b"?\xfe*").matches(b"\xff\xfe\n"));
        assert!(!Pattern::new(&b"*a".repeat(100)).matches(&[&[b'a'; 250][..], b"b"].concat()));
    }

    #[test]
    fn escapes_leave_a_literal() {
        assert_eq!(Pattern::new(b"a\\*\xff").literal().unwrap(), b"a*\xff");
        assert_eq!(Pattern::new(b"a*").literal(), None);
    }

    #[test]
    fn braces_nest_and_hold_slashes() {
        let spread = |text: &str| alternatives(text.as_bytes()).unwrap().join(&b' ');
        assert_eq!(spread("{a,b{1,2}/c}{,x}"), b"a ax b1/c b1/cx b2/c b2/cx");
        assert_eq!(spread(r"\{a,b}[{,}]{c"), br"\{a,b}[{,}]{c");
        assert!(alternatives(&b"{a,b}".repeat(40)).is_err());
    }
}
