//! Records as the lines that a command reads, and the lines that it writes as records.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use keelfs_compute_core::task::Task;
use keelfs_formats::input::{Records, too_long};
use keelfs_job_protocol::error::Result;

/// What a command's input lines are made of.
#[derive(Clone)]
pub(super) enum InputLineFormat {
    Value,
    FileAndValue,
    /// The key, this separator and the value.
    Pair(Vec<u8>),
    /// The record's offset, this separator and the value. The offset is Hadoop's key for a line.
    OffsetAndValue(Vec<u8>),
}

impl InputLineFormat {
    /// Appends a table's header as a line. If something comes before each record, the header gets a
    /// field for that too.
    pub(super) fn append_header(&self, header: &[u8], out: &mut Vec<u8>) {
        let before = match self {
            InputLineFormat::Value | InputLineFormat::Pair(_) => Vec::new(),
            InputLineFormat::FileAndValue => b"filename\t".into(),
            InputLineFormat::OffsetAndValue(separator) => [b"0", &separator[..]].concat(),
        };
        [&before, header, b"\n"].iter().for_each(|part| out.extend_from_slice(part));
    }

    pub(super) fn append(&self, records: &dyn Records, task: &Task, out: &mut Vec<u8>) {
        match self {
            InputLineFormat::Value => {}
            InputLineFormat::FileAndValue => {
                task.input_file()
                    .inspect(|file| out.extend_from_slice(file.as_os_str().as_bytes()));
                out.push(b'\t');
            }
            InputLineFormat::OffsetAndValue(separator) => {
                write!(out, "{}", records.offset()).expect("a vector grows as needed");
                out.extend_from_slice(separator);
            }
            InputLineFormat::Pair(separator) => {
                out.extend_from_slice(records.key());
                out.extend_from_slice(separator);
            }
        }
        out.extend_from_slice(records.value());
        out.push(b'\n');
    }
}

/// How a command's output is cut into lines, and each into a key and a value.
#[derive(Clone)]
pub(super) struct OutputSplitter {
    separator: Vec<u8>,
    /// The key ends at this separator, counted from 1.
    key_fields: usize,
    /// Whether to follow Hadoop, which drops that separator and also ends lines at CR. Otherwise no
    /// byte is lost, and the value starts with the separator.
    as_hadoop: bool,
}

impl OutputSplitter {
    pub(super) fn whole_lines() -> OutputSplitter {
        OutputSplitter { separator: b"\t".into(), key_fields: 1, as_hadoop: false }
    }

    pub(super) fn hadoop(separator: Vec<u8>, key_fields: usize) -> OutputSplitter {
        OutputSplitter { separator, key_fields, as_hadoop: true }
    }

    pub(super) fn split<'a>(&self, line: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let found = match self.separator[..] {
            [byte] => memchr::memchr_iter(byte, line).nth(self.key_fields - 1),
            _ => memchr::memmem::find_iter(line, &self.separator).nth(self.key_fields - 1),
        };
        let dropped = if self.as_hadoop { self.separator.len() } else { 0 };
        found.map_or((line, &[]), |at| (&line[..at], &line[at + dropped..]))
    }

    pub(super) fn line_cutter(&self, bytes_max: usize) -> LineCutter {
        LineCutter::new(self.as_hadoop, bytes_max)
    }
}

/// Finds the lines in bytes that come in pieces.
pub(super) struct LineCutter {
    cr_ends_lines: bool,
    bytes_max: usize,
    partial: Vec<u8>,
    after_cr: bool,
}

impl LineCutter {
    pub(super) fn new(cr_ends_lines: bool, bytes_max: usize) -> LineCutter {
        LineCutter { cr_ends_lines, bytes_max, partial: Vec::new(), after_cr: false }
    }

    /// Gives `take` each line that `bytes` completes. Empty `bytes` mean the end of the output,
    /// which completes the last line.
    pub(super) fn push(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if bytes.is_empty() && !self.partial.is_empty() {
            return take(&std::mem::take(&mut self.partial));
        }
        let other_end = if self.cr_ends_lines { b'\r' } else { b'\n' };
        while let Some(end) = memchr::memchr2(b'\n', other_end, bytes) {
            let ends_crlf = self.after_cr && end == 0 && bytes[0] == b'\n';
            if !self.partial.is_empty() {
                self.partial.extend_from_slice(&bytes[..end]);
                take(&self.partial)?;
                self.partial.clear();
            } else if !ends_crlf {
                take(&bytes[..end])?;
            }
            (self.after_cr, bytes) = (bytes[end] == b'\r', &bytes[end + 1..]);
        }
        self.after_cr &= bytes.is_empty();
        self.partial.extend_from_slice(bytes);
        if self.partial.len() > self.bytes_max {
            Err(too_long("a line of output", self.bytes_max))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_in_whatever_pieces_they_come() {
        let text = b"a\r\nb\r\r\n\nc\rd";
        for (cr_ends_lines, expected) in [(true, "a|b|||c|d|"), (false, "a\r|b\r\r||c\rd|")] {
            for size in 1..=text.len() {
                let (mut cutter, mut found) = (LineCutter::new(cr_ends_lines, 9), Vec::new());
                for piece in text.chunks(size).chain([&[][..]]) {
                    let take = |line: &[u8]| {
                        found.extend([line, b"|"].concat());
                        Ok(())
                    };
                    cutter.push(piece, take).unwrap();
                }
                assert_eq!(found, expected.as_bytes(), "in pieces of {size}");
            }
        }
    }

    #[test]
    fn a_key_ends_at_its_separator_or_with_the_line() {
        let fields = OutputSplitter::hadoop("::".into(), 2);
        assert_eq!(fields.split(b"a::b::c::d"), (&b"a::b"[..], &b"c::d"[..]));
        assert_eq!(fields.split(b"a::b"), (&b"a::b"[..], &b""[..]));
        assert_eq!(OutputSplitter::whole_lines().split(b"a\tb\tc"), (&b"a"[..], &b"\tb\tc"[..]));
    }
}
