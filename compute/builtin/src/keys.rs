//! The fields of a row as one key: for `sort`, one whose order as bytes is the order that the user
//! has asked for, and for `join`, one that is equal where the values are.

use std::fmt;

use arrow_schema::DataType;
use keelfs_formats::number_padding::without_number_padding;

/// How the values of a column are compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum KeyKind {
    Text,
    Number,
    /// A date or a timestamp of Parquet's. It is compared as text without a last `Z`, which would
    /// put `:00Z` after `:00.5Z`.
    Instant,
}

const KINDS: [(KeyKind, &str); 3] =
    [(KeyKind::Text, "text"), (KeyKind::Number, "number"), (KeyKind::Instant, "instant")];

impl KeyKind {
    pub(crate) fn of(stated: &DataType) -> KeyKind {
        match stated {
            DataType::Timestamp(..) | DataType::Date32 => KeyKind::Instant,
            _ if stated.is_numeric() => KeyKind::Number,
            _ => KeyKind::Text,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SortKey {
    pub(crate) column: usize,
    pub(crate) kind: Option<KeyKind>,
    pub(crate) descends: bool,
}

impl SortKey {
    /// Takes `amount:number:desc` apart. The column is left for the caller to find by the name.
    pub(crate) fn parse(mut text: &str) -> (&str, SortKey) {
        let mut key = SortKey { column: 0, kind: None, descends: false };
        while let Some((name, word)) = text.rsplit_once(':') {
            let word = word.trim().to_ascii_lowercase();
            match (KINDS.iter().find(|(_, known)| *known == word), word.as_str()) {
                (Some((kind, _)), _) => key.kind = Some(*kind),
                (None, "asc" | "desc") => key.descends = word == "desc",
                _ => break,
            }
            text = name.trim();
        }
        (text, key)
    }

    /// Appends a field to a key. It returns false for one that should be a number and is not.
    pub(crate) fn encode(&self, field: Option<&[u8]>, key: &mut Vec<u8>) -> bool {
        let field = field
            .filter(|field| self.kind != Some(KeyKind::Number) || !field.trim_ascii().is_empty());
        // Nulls come last in either direction.
        key.push(field.is_none().into());
        let (start, Some(field)) = (key.len(), field) else { return true };
        match self.kind {
            Some(KeyKind::Number) if encode_number(field, key).is_none() => return false,
            Some(KeyKind::Number) => {}
            Some(KeyKind::Instant) => encode_text(field.strip_suffix(b"Z").unwrap_or(field), key),
            Some(KeyKind::Text) | None => encode_text(field, key),
        }
        if self.descends {
            invert(&mut key[start..]);
        }
        true
    }
}

/// Writes the form that [`SortKey::parse`] reads, with the column's index in place of its name.
impl fmt::Display for SortKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = KINDS[self.kind.unwrap_or(KeyKind::Text) as usize].1;
        write!(f, "{}:{kind}:{}", self.column, if self.descends { "desc" } else { "asc" })
    }
}

/// Appends a text so that a key of several texts sorts as bytes by its first text, and then by its
/// second. The text ends with the bytes 0, 0, and a zero within it becomes 0, 255.
pub(crate) fn encode_text(text: &[u8], key: &mut Vec<u8>) {
    for (at, run) in text.split(|byte| *byte == 0).enumerate() {
        key.extend_from_slice(if at > 0 { &[0, 255] } else { &[] });
        key.extend_from_slice(run);
    }
    key.extend_from_slice(&[0, 0]);
}

/// Appends a field to the key of a join. A key of one field stays as it is where it can, which is
/// how other jobs have sorted it for a merge join.
pub(crate) fn encode_for_join(field: &[u8], kind: KeyKind, is_alone: bool, key: &mut Vec<u8>) {
    match kind {
        KeyKind::Number if encode_number(field, key).is_some() => {}
        // No encoded number starts with `x`, so this field matches only the same text.
        KeyKind::Number => encode_text(&[b"x", field].concat(), key),
        KeyKind::Instant => encode_text(plain_instant(field).as_bytes(), key),
        KeyKind::Text => match without_number_padding(field) {
            field @ [1..=255, ..] if is_alone => key.extend_from_slice(field),
            field => encode_text(field, key),
        },
    }
}

/// Gives equal times one spelling: `2024-01-31 00:00:00.000` and `2024-01-31T00:00:00Z` both become
/// `2024-01-31`.
fn plain_instant(field: &[u8]) -> String {
    let text = String::from_utf8_lossy(field).trim().replacen(' ', "T", 1);
    let zones = ["Z", "+00:00", "+00"];
    let text = zones.iter().find_map(|zone| text.strip_suffix(zone)).unwrap_or(&text);
    let text =
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    text.trim_end_matches("T00:00:00").into()
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

/// Whether a field is one of the usual ways to write a null, and so says nothing about its column.
pub(crate) fn means_missing(field: &[u8]) -> bool {
    let words = ["", "na", "n/a", "#n/a", "null", "none", "nil", "\\n", "-", "?"];
    words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(field.trim_ascii()))
}

/// Whether the order of a field as text would probably be the wrong one: it is a number, or is
/// written like one, as `$1,200`, `(5)` and `31/01/2024` are. A date such as `2024-01-31` sorts
/// well as text.
pub(crate) fn looks_numeric(field: &[u8]) -> bool {
    let text = String::from_utf8_lossy(field);
    let body = text.trim().trim_start_matches(['-', '\u{2212}']);
    let is_mark = |c: char| c.is_whitespace() || ".,/'+%()$€£¥".contains(c);
    encode_number(field, &mut Vec::new()).is_some()
        || (body.contains(|c: char| c.is_ascii_digit())
            && body.chars().all(|c| c.is_ascii_digit() || is_mark(c)))
}

/// Appends a decimal number of any length so that numbers sort as bytes, with no rounding. Returns
/// `None` if the field is not a number.
///
/// The first byte is a class: 0 for minus infinity, 1 for negative, 2 for zero, 3 for positive, 4
/// for infinity and 5 for NaN. The place of the first digit and the digits follow, inverted if the
/// number is negative.
fn encode_number(field: &[u8], key: &mut Vec<u8>) -> Option<()> {
    let text = str::from_utf8(field).ok()?.trim();
    let (is_negative, text) = match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    if ["inf", "infinity", "nan"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
        key.push(if text.eq_ignore_ascii_case("nan") {
            5
        } else if is_negative {
            0
        } else {
            4
        });
        return Some(());
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (digits, exponent) = (whole.bytes().chain(fraction.bytes()), exponent.parse::<i16>().ok()?);
    if mantissa.is_empty() || mantissa == "." || !digits.clone().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let Some(zeros) = digits.clone().position(|digit| digit != b'0') else {
        key.push(2);
        return Some(());
    };
    key.push(if is_negative { 1 } else { 3 });
    let (start, place) = (key.len(), whole.len() as i32 - zeros as i32 + i32::from(exponent));
    key.extend((place.cast_unsigned() ^ 1 << 31).to_be_bytes());
    key.extend(digits.skip(zeros));
    while key.pop_if(|digit| *digit == b'0').is_some() {}
    key.push(0);
    if is_negative {
        invert(&mut key[start..]);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(spec: &str, field: &str) -> Option<Vec<u8>> {
        let (mut key, field) =
            (Vec::new(), Some(field.as_bytes()).filter(|field| !field.is_empty()));
        SortKey::parse(spec).1.encode(field, &mut key).then_some(key)
    }

    #[test]
    fn keys_sort_by_value_with_nulls_last() {
        let numbers =
            "-inf -1e3 -10.5 -10 -9 -.01 0 1e-9 0.5 9 10 9007199254740992 9007199254740993 inf NaN";
        for (spec, rising) in [("a:number", numbers), ("a:text", "10 9 a a\0 a\0b ab")] {
            let mut fields: Vec<_> = rising.split(' ').collect();
            for spec in [spec.to_owned(), format!("{spec}:desc")] {
                let keys: Vec<_> =
                    fields.iter().chain(&[""]).map(|field| key(&spec, field).unwrap()).collect();
                assert!(keys.is_sorted_by(|a, b| a < b), "{spec}");
                fields.reverse();
            }
        }
        assert_eq!(key("a:number", " +012.50 "), key("a:number", "1.25E1"));
    }

    #[test]
    fn what_only_looks_like_a_number_is_refused_as_one() {
        for field in ["1,5", "$5", "1.2.3", "31/01/2024", "5%"] {
            assert!(looks_numeric(field.as_bytes()) && key("a:number", field).is_none(), "{field}");
        }
        assert!(
            !["2024-01-31", "A7", "-", "e5"].iter().any(|field| looks_numeric(field.as_bytes()))
        );
    }
}
