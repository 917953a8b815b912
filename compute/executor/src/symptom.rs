//! Whether a trial has failed in the same way as the attempt that it is to explain.
//!
//! A script that gets a few of its records can fail for a new reason, such as a division by a count
//! of zero, and with the same exit status. So what it last wrote to standard error is compared too.

use std::collections::HashSet;

/// How an attempt has failed, without the details that differ from run to run.
pub(crate) struct Symptom {
    error: String,
    /// The lines of a command's standard error. It is `None` where the error itself tells the
    /// cause.
    lines: Option<HashSet<String>>,
}

impl Symptom {
    /// `log` is the standard error of a command.
    pub(crate) fn new(error: &str, log: Option<&[u8]>) -> Symptom {
        Symptom { error: cause(error), lines: log.map(|log| lines(log).into_iter().collect()) }
    }

    /// Whether a trial with this error and this log has failed in the same way.
    ///
    /// The trial's last line need not have been the attempt's last: when one stage of a pipeline
    /// dies, the stage before it complains only if it has more to write.
    pub(crate) fn is_repeated_by(&self, error: &str, log_end: &[u8]) -> bool {
        let says_the_same = |known: &HashSet<String>| {
            lines(log_end).last().map_or(known.is_empty(), |last| known.contains(last))
        };
        cause(error) == self.error && self.lines.as_ref().is_none_or(says_the_same)
    }
}

/// The error without its numbers, and without the name of the command's file at its end.
fn cause(error: &str) -> String {
    without_numbers(error.rsplit_once(" on \"/").map_or(error, |(cause, _)| cause))
}

fn lines(log: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(log);
    text.lines().filter(|line| !line.trim().is_empty()).map(without_numbers).collect()
}

/// Drops the words that have digits, since line numbers, times and addresses differ from run to
/// run. An exit status or a signal's number is kept.
fn without_numbers(text: &str) -> String {
    let (mut kept, mut before) = (String::new(), "");
    for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        if ["status", "signal"].contains(&before) || !word.contains(|c: char| c.is_ascii_digit()) {
            kept.extend([word, " "]);
        }
        before = word;
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_counts_and_the_line_number_does_not() {
        let error = "`a | b` ended with exit status: 1";
        let symptom = Symptom::new(error, Some(b"row 5120: bad amount\nBrokenPipeError\n"));
        assert!(symptom.is_repeated_by(error, b"starting\nrow 2: bad amount\n\n"));
        assert!(!symptom.is_repeated_by(error, b"ZeroDivisionError"));
        assert!(!symptom.is_repeated_by(error, b""));
        assert!(!symptom.is_repeated_by("`a | b` ended with exit status: 2", b"row 2: bad amount"));
        assert!(
            Symptom::new(error, Some(b"")).is_repeated_by(&format!("{error} on \"/in/a\""), b"")
        );
    }
}
