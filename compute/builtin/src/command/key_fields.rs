//! Hadoop's `KeyFieldBasedPartitioner` and `KeyFieldBasedComparator`, with options such as
//! `-k2,2nr`.

use std::cmp::Ordering;

use keelfs_compute_core::order::{ByteOrder, Order, Partitioner, java_hash, partition_of};
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;

pub(super) struct KeyFields {
    separator: Vec<u8>,
    specs: Vec<KeySpec>,
}

/// One `-k` option. `start` and `end` are each a field and a character within it, counted from 1.
/// In `end`, field 0 is the end of the key, and character 0 is the end of the field.
#[derive(Clone, Copy, Default)]
struct KeySpec {
    start: (usize, usize),
    end: (usize, usize),
    numeric: bool,
    reverse: bool,
}

impl KeyFields {
    pub(super) fn parse(options: &str, separator: Vec<u8>) -> Result<KeyFields> {
        let (mut specs, mut global) = (Vec::new(), KeySpec { start: (1, 1), ..KeySpec::default() });
        let mut words = options.split_whitespace();
        while let Some(word) = words.next() {
            let parsed = match word.strip_prefix("-k") {
                Some("") => words.next().and_then(KeySpec::parse).map(|spec| specs.push(spec)),
                Some(spec) => KeySpec::parse(spec).map(|spec| specs.push(spec)),
                None => word
                    .strip_prefix('-')
                    .filter(|flags| global.take_flags(flags).is_empty())
                    .map(drop),
            };
            if parsed.is_none() {
                fatal!("{options:?} is not a list of key options such as -k1,1 -k2.3,2nr");
            }
        }
        if specs.is_empty() && (global.numeric || global.reverse) {
            specs.push(global);
        }
        for spec in specs.iter_mut().filter(|spec| !spec.numeric && !spec.reverse) {
            (spec.numeric, spec.reverse) = (global.numeric, global.reverse);
        }
        Ok(KeyFields { separator, specs })
    }

    /// Where field `number` starts and ends.
    fn field(&self, key: &[u8], number: usize) -> Option<(usize, usize)> {
        let end_after = |start: usize| {
            let found = match self.separator[..] {
                [byte] => memchr::memchr(byte, &key[start..]),
                _ => memchr::memmem::find(&key[start..], &self.separator),
            };
            found.map(|at| start + at)
        };
        let start =
            (1..number).try_fold(0, |start, _| Some(end_after(start)? + self.separator.len()))?;
        Some((start, end_after(start).unwrap_or(key.len())))
    }

    /// The part of `key` that `spec` selects, or `None` if the key ends before that would start.
    fn part<'a>(&self, key: &'a [u8], spec: &KeySpec) -> Option<&'a [u8]> {
        let start = self.field(key, spec.start.0)?.0.saturating_add(spec.start.1 - 1);
        let end = match (spec.end.0 > 0).then(|| self.field(key, spec.end.0)).flatten() {
            None => key.len(),
            Some((_, end)) if spec.end.1 == 0 => end,
            Some((field_start, _)) => field_start.saturating_add(spec.end.1).min(key.len()),
        };
        (start < key.len()).then(|| &key[start..end.max(start)])
    }
}

impl KeySpec {
    fn parse(text: &str) -> Option<KeySpec> {
        let mut spec = KeySpec::default();
        let mut position = |text: &str, default_character: usize| {
            let numbers = spec.take_flags(text);
            let (field, character) =
                numbers.split_once('.').map_or((numbers, None), |(f, c)| (f, Some(c)));
            Some((field.parse().ok()?, character.map_or(Ok(default_character), str::parse).ok()?))
        };
        let (start, end) = text.split_once(',').unwrap_or((text, "0"));
        let (start, end) = (position(start, 1)?, position(end, 0)?);
        (start.0 > 0 && start.1 > 0).then_some(KeySpec { start, end, ..spec })
    }

    /// Takes the flags `n` and `r` off the end of `text`, and returns the rest.
    fn take_flags<'a>(&mut self, text: &'a str) -> &'a str {
        let rest = text.trim_end_matches(['n', 'r']);
        self.numeric |= text[rest.len()..].contains('n');
        self.reverse |= text[rest.len()..].contains('r');
        rest
    }
}

impl Partitioner for KeyFields {
    fn partition(&self, key: &[u8], _: &[u8], partitions: u32) -> u32 {
        // Hadoop decodes the key first, which replaces bytes that are not UTF-8.
        let key = String::from_utf8_lossy(key);
        let hash = if self.specs.is_empty() {
            // The hash of a Java string.
            let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
            key.encode_utf16().fold(0, step)
        } else {
            self.specs.iter().filter_map(|spec| self.part(key.as_bytes(), spec)).fold(0, java_hash)
        };
        partition_of(hash, partitions)
    }
}

impl Order for KeyFields {
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        let by = |spec: &KeySpec| {
            let order = match (self.part(a, spec), self.part(b, spec)) {
                (Some(a), Some(b)) if spec.numeric => compare_numbers(a, b),
                (a, b) => a.cmp(&b),
            };
            if spec.reverse { order.reverse() } else { order }
        };
        if self.specs.is_empty() {
            return a.cmp(b);
        }
        self.specs.iter().map(by).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    fn prefix(&self, key: &[u8]) -> u64 {
        match self.specs.first() {
            None => ByteOrder.prefix(key),
            Some(spec) if spec.numeric => 0,
            Some(spec) => {
                let prefix = ByteOrder.prefix(self.part(key, spec).unwrap_or_default());
                if spec.reverse { !prefix } else { prefix }
            }
        }
    }
}

/// Compares decimal numbers of any length. What is not a number counts as 0.
fn compare_numbers(a: &[u8], b: &[u8]) -> Ordering {
    fn digits(text: &[u8]) -> (&[u8], &[u8]) {
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
    }
    /// The sign, and a magnitude that sorts.
    fn parse(text: &[u8]) -> (i8, (usize, &[u8], &[u8])) {
        let unsigned = text.strip_prefix(b"-");
        let (mut whole, rest) = digits(unsigned.unwrap_or(text));
        let mut fraction = rest.strip_prefix(b".").map_or(&[][..], |rest| digits(rest).0);
        while let [b'0', rest @ ..] = whole {
            whole = rest;
        }
        while let [rest @ .., b'0'] = fraction {
            fraction = rest;
        }
        let sign =
            i8::from(whole.len() + fraction.len() > 0) * if unsigned.is_some() { -1 } else { 1 };
        (sign, (whole.len(), whole, fraction))
    }
    let ((a_sign, a), (b_sign, b)) = (parse(a), parse(b));
    a_sign.cmp(&b_sign).then(if a_sign < 0 { b.cmp(&a) } else { a.cmp(&b) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(options: &str) -> KeyFields {
        KeyFields::parse(options, ".".into()).unwrap()
    }

    fn sorted(options: &str, keys: &str) -> String {
        let (order, mut keys) = (fields(options), keys.split(' ').collect::<Vec<_>>());
        keys.sort_by(|a, b| order.compare(a.as_bytes(), b.as_bytes()));
        assert!(keys.is_sorted_by_key(|key| order.prefix(key.as_bytes())), "{options}");
        keys.join(" ")
    }

    #[test]
    fn keys_sort_by_their_fields() {
        assert_eq!(sorted("-k2,2nr -k1,1", "b.9 a.10 c a.9"), "a.10 a.9 b.9 c");
        assert_eq!(sorted("-k 1.2,1.3", "axc.1 bxa.2 c"), "c bxa.2 axc.1");
        assert_eq!(sorted("-r -k1,1 -k2n", "a.10 b.2 a.9"), "b.2 a.9 a.10");
        assert_eq!(
            sorted("-n", "10 -2 0.50 -0 x 0.45 -10.1 007"),
            "-10.1 -2 -0 x 0.45 0.50 007 10"
        );
        assert_eq!(sorted("", "b a.1"), "a.1 b");
    }

    #[test]
    fn only_the_named_fields_choose_the_partition() {
        let partition =
            |options, key: &str| fields(options).partition(key.as_bytes(), b"", 1_000_000);
        assert_eq!([partition("-k1,2", "a.b.c"), partition("-k1,2", "a.b")], [94_741; 2]);
        assert_eq!(
            [partition("-k3", "a.b"), partition("-k1", ""), partition("", "é")],
            [0, 0, 233]
        );
    }

    #[test]
    fn options_that_are_not_understood_are_refused() {
        for options in ["-k", "-k0", "-k1,x", "-k1f", "-t:", "k1"] {
            assert!(KeyFields::parse(options, ".".into()).is_err(), "{options}");
        }
    }
}
