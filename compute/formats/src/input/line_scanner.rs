//! Finding line ends in a source, both to read lines and to count them for an error message.

use std::io::{self, BufRead};

use super::source::Source;

pub(super) struct LineScanner {
    pub(super) source: Source,
    /// What ends a line. `None` stands for LF, CR and CRLF.
    delimiter: Option<Vec<u8>>,
    /// The offset of the source's next byte.
    pub(super) next: u64,
    /// The line that was read last, without its end.
    pub(super) line: Vec<u8>,
}

/// How the search for a line end came out.
pub(super) enum LineEnd {
    Found,
    /// The file ended first, or the piece did while a line was being skipped.
    Missing,
    /// The line is longer than the task has memory for.
    TooLong,
}

impl LineScanner {
    pub(super) fn new(source: Source, delimiter: Option<Vec<u8>>) -> LineScanner {
        LineScanner { next: source.piece().start, source, delimiter, line: Vec::new() }
    }

    /// Moves past the next line end. With `keep`, the line is left in `self.line`. Without it, the
    /// search stops at the piece's end, since a piece in which no line ends owns no line.
    #[inline]
    pub(super) fn read_line(&mut self, keep: bool) -> io::Result<LineEnd> {
        let (delimiter, most) = (self.delimiter.as_deref(), self.source.record_bytes_max());
        self.line.clear();
        while keep || self.next <= self.source.piece().end {
            let bytes = self.source.fill_buf()?;
            let end = match delimiter {
                None => memchr::memchr2(b'\n', b'\r', bytes),
                Some(delimiter) => memchr::memchr(delimiter[delimiter.len() - 1], bytes),
            };
            let (taken, last) = (end.map_or(bytes.len(), |at| at + 1), end.map(|at| bytes[at]));
            if taken == 0 {
                break;
            } else if self.line.len() + taken > most {
                return Ok(LineEnd::TooLong);
            } else if keep {
                self.line.extend_from_slice(&bytes[..taken]);
            }
            self.source.consume(taken);
            self.next += taken as u64;

            let Some(last) = last else { continue };
            if keep && delimiter.is_some_and(|delimiter| !self.line.ends_with(delimiter)) {
                continue;
            }
            self.line.truncate(self.line.len().saturating_sub(delimiter.map_or(1, <[u8]>::len)));
            if delimiter.is_none() && last == b'\r' && self.source.fill_buf()?.starts_with(b"\n") {
                self.source.consume(1);
                self.next += 1;
            }
            return Ok(LineEnd::Found);
        }
        Ok(LineEnd::Missing)
    }
}
