//! Writing records as lines of text.

use keelfs_job_protocol::error::Result;

use super::format::OutputFormat;

/// Writes a line for each record: the key, a tab and the value. If either is empty, the line is
/// just the other.
#[derive(Clone, Debug)]
pub struct Text {
    separator: Vec<u8>,
    always_separate: bool,
}

impl Default for Text {
    fn default() -> Text {
        Text { separator: b"\t".into(), always_separate: false }
    }
}

impl Text {
    /// Lines with a tab between the key and the value.
    pub fn new() -> Text {
        Text::default()
    }

    /// Writes `separator` in every line, even beside an empty key or value, as Hadoop does.
    pub fn separated_by(separator: impl Into<Vec<u8>>) -> Text {
        Text { separator: separator.into(), always_separate: true }
    }
}

impl OutputFormat for Text {
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(key);
        if self.always_separate || !(key.is_empty() || value.is_empty()) {
            out.extend_from_slice(&self.separator);
        }
        out.extend_from_slice(value);
        out.push(b'\n');
        Ok(())
    }
}
