//! Users' text, made safe to show.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Spells out control characters and bytes that are not UTF-8.
pub fn printable(text: impl AsRef<Path>) -> String {
    let mut shown = String::new();
    for chunk in text.as_ref().as_os_str().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() {
                shown.extend(character.escape_default());
            } else {
                shown.push(character);
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}
