//! Formatting output for people: lines, tables, sizes, counts and durations.

use std::path::Path;
use std::time::Duration;

pub(crate) use keelfs_proto::text::printable;

/// The exit status that a shell reports for a command that SIGPIPE ended.
pub(crate) const EXIT_BROKEN_PIPE: u8 = 141;

/// `println!` that returns the error, such as a closed pipe, instead of panicking.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stdout(), $($argument)*)
    }};
}
pub(crate) use say;

/// Escapes the control characters in `text`, but keeps its line breaks.
pub(crate) fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// Lines up `rows` under `header`. Cells are escaped, so a file name cannot move the cursor or
/// start a line.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = rows.into_iter().map(|row| row.map(printable));
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths = widths(&rows);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// The width of each column of `rows`.
pub(crate) fn widths<'a, const N: usize>(
    rows: impl IntoIterator<Item = &'a [String; N]>,
) -> [usize; N] {
    let widen = |widths: [usize; N], row: &[String; N]| {
        std::array::from_fn(|column| widths[column].max(row[column].chars().count()))
    };
    rows.into_iter().fold([0; N], widen)
}

/// Quotes a path, if needed, so that the reader can paste it into a shell as one word.
pub(crate) fn shell_word(path: &Path) -> String {
    let word = printable(path);
    if word.chars().all(|c| c.is_alphanumeric() || "/._-+:@".contains(c)) {
        word
    } else if path.to_str() != Some(&word) {
        // Only in this kind of quotes does a shell turn escapes back into bytes.
        format!("$'{}'", path.as_os_str().as_encoded_bytes().escape_ascii())
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Writes a number of bytes in binary units, such as `1.5 GiB`.
pub(crate) fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// Writes a number with its noun, such as `1 block` or `1,024 blocks`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// Writes a length of time in words, such as `3 days` or `1 hour 30 minutes`.
///
/// Only the largest unit and the next one are shown. The rest is dropped and never rounded up, so a
/// message cannot promise more time than there is.
pub(crate) fn duration(length: Duration) -> String {
    let seconds = length.as_secs();
    let parts = [
        (seconds / 86_400, "day"),
        (seconds / 3600 % 24, "hour"),
        (seconds / 60 % 60, "minute"),
        (seconds % 60, "second"),
    ];
    let largest_two = parts.into_iter().skip_while(|(number, _)| *number == 0).take(2);
    let shown = largest_two.filter(|(number, _)| *number > 0);
    let words = Vec::from_iter(shown.map(|(number, unit)| count(number, unit)));
    if words.is_empty() { "less than a second".into() } else { words.join(" ") }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn a_name_cannot_break_out_of_its_cell() {
        let rows = [["a\n\x1b[2Jé".to_owned(), "1".to_owned()]];
        assert_eq!(table(["NAME", "N"], rows), "NAME           N\na\\n\\u{1b}[2Jé  1");
        assert_eq!(printable(OsStr::from_bytes(b"a\xff")), r"a\xff");
    }

    #[test]
    fn a_duration_is_written_in_words_and_never_rounded_up() {
        for (seconds, text) in [
            (0, "less than a second"),
            (1, "1 second"),
            (5400, "1 hour 30 minutes"),
            (3 * 86_400, "3 days"),
            (3 * 86_400 + 61, "3 days"),
            (3 * 86_400 - 1, "2 days 23 hours"),
        ] {
            assert_eq!(duration(Duration::from_secs(seconds)), text);
        }
    }

    #[test]
    fn a_word_is_quoted_only_when_a_shell_would_change_it() {
        assert_eq!(shell_word(Path::new("/a/b.toml")), "/a/b.toml");
        assert_eq!(shell_word(Path::new("/it's here")), r"'/it'\''s here'");
        assert_eq!(shell_word(Path::new(OsStr::from_bytes(b"/it's\n\xff"))), r"$'/it\'s\n\xff'");
    }
}
