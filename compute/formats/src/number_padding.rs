//! Whole numbers that are written with needless spaces or a zero fraction.

/// Returns a whole number as its sign and digits alone, and any other field as it is. pandas writes
/// `2.0` once a column of ids has a null, Parquet's doubles are shown so too, and some programs put
/// a space after each comma.
#[inline]
pub fn without_number_padding(key: &[u8]) -> &[u8] {
    let text = key.trim_ascii();
    let (whole, fraction) = text.split_at(memchr::memchr(b'.', text).unwrap_or(text.len()));
    let digits = whole.strip_prefix(b"-").unwrap_or(whole);
    let is_whole = !digits.is_empty()
        && digits.iter().all(u8::is_ascii_digit)
        && fraction.len() != 1
        && fraction.iter().skip(1).all(|digit| *digit == b'0');
    if is_whole { whole } else { key }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_number_loses_its_spaces_and_zeros() {
        for (key, compared) in [(" 2", "2"), ("-20.00 ", "-20"), ("007", "007")] {
            assert_eq!(without_number_padding(key.as_bytes()), compared.as_bytes());
        }
        for key in ["1.10", "2.", ".0", " a", "1.0.0", " "] {
            assert_eq!(without_number_padding(key.as_bytes()), key.as_bytes());
        }
    }
}
