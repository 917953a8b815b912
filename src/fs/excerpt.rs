//! Where `head` stops and `tail` starts: parsing their counts, and finding line ends in a piece of
//! a file. Nothing here does I/O.

/// A position in a file, given as a number of lines or bytes from one of its ends. `head` prints
/// what is before the boundary, and `tail` what is after it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Boundary {
    AfterFirst(u64),
    BeforeLast(u64),
}

impl Boundary {
    /// `5` is the first five, and `-5` is all but the last five.
    pub(super) fn of_head(text: &str) -> Option<Boundary> {
        match text.strip_prefix('-') {
            Some(count) => parse_count(count).map(Boundary::BeforeLast),
            None => parse_count(text.strip_prefix('+').unwrap_or(text)).map(Boundary::AfterFirst),
        }
    }

    /// `5` is the last five, and `+5` is everything from the fifth on.
    pub(super) fn of_tail(text: &str) -> Option<Boundary> {
        match text.strip_prefix('+') {
            Some(first) => Some(Boundary::AfterFirst(parse_count(first)?.saturating_sub(1))),
            None => parse_count(text.strip_prefix('-').unwrap_or(text)).map(Boundary::BeforeLast),
        }
    }
}

/// A number with one of GNU's suffixes: `b` is 512, `K` and `KiB` are 1,024, `kB` is 1,000, and so
/// on up to `T`.
fn parse_count(text: &str) -> Option<u64> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, suffix) = text.split_at(digits);
    let unit = match suffix.as_bytes() {
        [] => 1,
        b"b" => 512,
        [prefix, rest @ ..] => {
            let power = b"KMGT".iter().position(|known| known.eq_ignore_ascii_case(prefix))?;
            let base: u64 = match rest {
                b"" | b"iB" => 1024,
                b"B" => 1000,
                _ => return None,
            };
            base.pow(power as u32 + 1)
        }
    };
    number.parse::<u64>().ok()?.checked_mul(unit)
}

/// Counts `remaining` down at each newline among `bytes`, which come with their indexes in either
/// order. Returns the index just after the newline at which the count reaches 0. If there are too
/// few, the caller goes on with the next piece of the file. `remaining` must not be 0.
pub(super) fn count_down_newlines<'a>(
    bytes: impl Iterator<Item = (usize, &'a u8)>,
    remaining: &mut u64,
) -> Option<usize> {
    let mut newlines = bytes.filter(|(_, byte)| **byte == b'\n');
    newlines.find_map(|(index, _)| {
        *remaining -= 1;
        (*remaining == 0).then_some(index + 1)
    })
}

#[cfg(test)]
mod tests {
    use super::Boundary::{AfterFirst, BeforeLast};
    use super::*;

    #[test]
    fn a_sign_chooses_the_end_to_count_from() {
        let heads = ["2", "-2K", "+1kB"].map(Boundary::of_head);
        assert_eq!(heads, [AfterFirst(2), BeforeLast(2048), AfterFirst(1000)].map(Some));
        let tails = ["2", "-1MiB", "+2", "+0"].map(Boundary::of_tail);
        assert_eq!(
            tails,
            [BeforeLast(2), BeforeLast(1 << 20), AfterFirst(1), AfterFirst(0)].map(Some)
        );
        for bad in ["", "K", "+-1", "1.5", "1Kb", "99999999999T"] {
            assert_eq!((Boundary::of_head(bad), Boundary::of_tail(bad)), (None, None), "{bad}");
        }
    }

    #[test]
    fn a_count_carries_over_to_the_next_piece() {
        let mut remaining = 3;
        assert_eq!(count_down_newlines(b"a\nb".iter().enumerate(), &mut remaining), None);
        assert_eq!(count_down_newlines(b"\nc\nd\n".iter().enumerate(), &mut remaining), Some(3));
    }
}
