//! Quoting a user's bytes in a message.

use keelfs_proto::text::printable;

use crate::ids::as_path;

/// How much of a record or a key an error shows.
const EXCERPT_BYTES_MAX: usize = 100;

/// The start of `bytes` in double quotes, with their length if some are left out. The cut does not
/// split a UTF-8 character.
pub fn excerpt(bytes: &[u8]) -> String {
    let is_within_character = |end: &usize| bytes.get(*end).is_some_and(|byte| byte >> 6 == 0b10);
    let end = (EXCERPT_BYTES_MAX - 3..=EXCERPT_BYTES_MAX).rfind(|end| !is_within_character(end));
    match bytes.split_at_checked(end.unwrap_or(EXCERPT_BYTES_MAX)) {
        Some((start, [_, ..])) => {
            format!("\"{}\"... ({} bytes)", printable(as_path(start)), bytes.len())
        }
        _ => format!("\"{}\"", printable(as_path(bytes))),
    }
}
