//! Finding where the records of CSV end, from the start of a file or from anywhere in it.
//!
//! A line end within quotes does not end a record, so a task that starts in the middle of a file
//! must know whether it is within quotes. Reading from the file's start would tell, at a cost that
//! grows with the square of the file. Instead the task takes a window of the bytes before its
//! piece, and scans it once for each state that the window could start in:
//!
//! - A wrong guess soon breaks the grammar. If we guess "within quotes" at the start of `1,"Ann"`,
//!   the quote closes a field and `A` cannot follow. That guess is dropped.
//! - Or it falls into step. If we guess "outside" at the start of `Smith",2`, the quote is an
//!   ordinary character, and after the comma both guesses agree.
//! - A window without a quote decides nothing. So a record that a cut falls in may have at most
//!   [`CUT_RECORD_BYTES_MAX`], which the task that owns it enforces. A guess under which no record
//!   ends in a window of that size is then wrong, or else the job fails.
//!
//! While guesses disagree the window grows, in the end to the start of the file. So the answer is
//! exact.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use keelfs_codec::row::{Dialect, QUOTE};

/// The longest record in which a cut between two pieces may fall.
pub(super) const CUT_RECORD_BYTES_MAX: u64 = 8 << 20;
pub(super) const FIRST_WINDOW_BYTES: u64 = 64 << 10;
/// A window is read in parts of this size, which bounds the memory that a scan needs.
const PART_BYTES: u64 = 4 << 20;

/// Where in the grammar of CSV the next byte falls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ScanState {
    RecordStart,
    FieldStart,
    /// In a field without quotes, where a quote is an ordinary character, as in `5" disk`.
    Plain,
    Quoted,
    /// After a quote in a quoted field, which either closes it or is the first of a pair.
    Closed,
    /// Text has followed a closing quote.
    Broken,
}

pub(super) struct Scanned {
    pub(super) bytes: usize,
    pub(super) separators: usize,
}

impl ScanState {
    /// Moves over `bytes`, and stops after a line end that ends a record or a byte that breaks one.
    pub(super) fn scan(&mut self, bytes: &[u8], dialect: Dialect) -> Scanned {
        let (mut at, mut separators) = (0, 0);
        let quote = if dialect.has_quotes { QUOTE } else { b'\n' };
        while at < bytes.len() {
            let rest = &bytes[at..];
            let run = match self {
                ScanState::Quoted => memchr::memchr(QUOTE, rest),
                ScanState::Closed => Some(0),
                _ => memchr::memchr3(quote, b'\n', b'\r', rest),
            };
            let run = &rest[..run.unwrap_or(rest.len())];
            if let (Some(last), false) = (run.last(), *self == ScanState::Quoted) {
                separators += memchr::memchr_iter(dialect.separator, run).count();
                *self = if *last == dialect.separator {
                    ScanState::FieldStart
                } else {
                    ScanState::Plain
                };
            }
            at += run.len();
            let Some(&byte) = bytes.get(at) else { break };
            at += 1;
            *self = match (*self, byte) {
                (ScanState::Quoted, _) => ScanState::Closed,
                (_, b'\n' | b'\r') => ScanState::RecordStart,
                (ScanState::Plain | ScanState::Broken, _) => ScanState::Plain,
                (_, QUOTE) => ScanState::Quoted,
                _ if byte == dialect.separator => ScanState::FieldStart,
                _ => ScanState::Broken,
            };
            separators += usize::from(*self == ScanState::FieldStart);
            if matches!(self, ScanState::RecordStart | ScanState::Broken) {
                break;
            }
        }
        Scanned { bytes: at, separators }
    }
}

/// Returns the state at the end of the range `before`, which starts with a record. The inner error
/// is an offset at which the grammar is broken under every guess. `record_bytes_max` has the role
/// of [`CUT_RECORD_BYTES_MAX`].
pub(super) fn state_after(
    before: Range<u64>,
    dialect: Dialect,
    (first_window, record_bytes_max): (u64, u64),
    read: impl Fn(Range<u64>) -> io::Result<Bytes>,
) -> io::Result<Result<ScanState, u64>> {
    let mut window = if dialect.has_quotes { first_window } else { 1 };
    loop {
        let start = before.end.saturating_sub(window).max(before.start);
        let states = match start == before.start {
            true => &[ScanState::RecordStart][..],
            false if !dialect.has_quotes => &[ScanState::Plain],
            false => {
                &[ScanState::FieldStart, ScanState::Plain, ScanState::Quoted, ScanState::Closed]
            }
        };
        // Each guess is a state, and whether a record has ended under that guess.
        let mut guesses: Vec<_> =
            states.iter().map(|state| (*state, start == before.start)).collect();
        for offset in (start..before.end).step_by(PART_BYTES as usize) {
            let part = read(offset..before.end.min(offset + PART_BYTES))?;
            let mut broken_at = 0;
            guesses.retain_mut(|guess| {
                let outcome = pass_over(guess, &part, dialect);
                broken_at = broken_at.max(outcome.err().unwrap_or(0));
                outcome.is_ok()
            });
            if guesses.is_empty() {
                return Ok(Err(offset + broken_at as u64));
            }
        }
        if window >= record_bytes_max && guesses.iter().any(|(_, has_ended)| *has_ended) {
            guesses.retain(|(_, has_ended)| *has_ended);
        }
        if guesses.iter().all(|(state, _)| *state == guesses[0].0) {
            return Ok(Ok(guesses[0].0));
        }
        window =
            if window < record_bytes_max { record_bytes_max.min(window * 16) } else { window * 4 };
    }
}

/// Advances one guess over all of `bytes`. The error is the index at which the guess breaks the
/// grammar.
fn pass_over(
    (state, has_ended): &mut (ScanState, bool),
    bytes: &[u8],
    dialect: Dialect,
) -> Result<(), usize> {
    let mut at = 0;
    while at < bytes.len() {
        if *has_ended && !matches!(state, ScanState::Quoted | ScanState::Closed) {
            // Outside quotes, only the last byte before the next quote bears on the state.
            let run = memchr::memchr(QUOTE, &bytes[at..]).unwrap_or(bytes.len() - at);
            at += run.saturating_sub(1);
        }
        at += state.scan(&bytes[at..], dialect).bytes;
        match state {
            ScanState::Broken => return Err(at - 1),
            ScanState::RecordStart => *has_ended = true,
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_state_at_any_offset_is_that_of_a_scan_from_the_start() {
        let fields =
            ["", "ab", "5\"", "\"\"", "\"\n\"", "\",\n,\"", "\"a\n1,2\n\"", "\"\"\"\r\n\"\"\""];
        let mut random = StdRng::seed_from_u64(21);
        for _ in 0..200 {
            // With few kinds of field, wrong guesses last long.
            let kinds: Vec<_> = fields.choose_multiple(&mut random, 2).copied().collect();
            let (width, mut text) = (random.random_range(1..4), String::new());
            for _ in 0..12 {
                let row: Vec<_> = (0..width).map(|_| *kinds.choose(&mut random).unwrap()).collect();
                text += &(row.join(",") + "\n");
            }
            let (bytes, mut state) = (Bytes::from(text.clone()), ScanState::RecordStart);
            let read =
                |range: Range<u64>| Ok(bytes.slice(range.start as usize..range.end as usize));
            for (end, byte) in (1..).zip(&bytes) {
                state.scan(&[*byte], Dialect::CSV);
                let found = state_after(0..end, Dialect::CSV, (2, 30), read).unwrap();
                assert_eq!(found, Ok(state), "after {end} bytes of {text:?}");
            }
        }
    }
}
