//! What a task writes to standard error. A long log keeps its start and its end, and loses its
//! middle.

use std::collections::VecDeque;

const HEAD_BYTES: usize = 256 * 1024;
const TAIL_BYTES: usize = 256 * 1024;
/// How much of the end goes into an error or a heartbeat.
const LAST_LINES_BYTES_MAX: usize = 2000;
const LAST_LINES_MAX: usize = 10;

#[derive(Default)]
pub struct Log {
    head: Vec<u8>,
    left_out: u64,
    tail: VecDeque<u8>,
}

impl Log {
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
        self.left_out += excess as u64;
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let gap = (self.left_out > 0).then(|| format!("\n[{} bytes left out]\n", self.left_out));
        let (older, newer) = self.tail.as_slices();
        [&self.head, gap.unwrap_or_default().as_bytes(), older, newer].concat()
    }

    /// How many bytes have been pushed, including those that were left out.
    pub(crate) fn written(&self) -> u64 {
        (self.head.len() + self.tail.len()) as u64 + self.left_out
    }

    /// The last few lines.
    pub(crate) fn last_lines(&self) -> Vec<u8> {
        let backwards =
            self.head.iter().chain(&self.tail).rev().take(LAST_LINES_BYTES_MAX).copied();
        let mut lines = 0;
        let within = |byte: &u8| {
            lines += usize::from(*byte == b'\n');
            lines < LAST_LINES_MAX
        };
        let mut bytes: Vec<_> =
            backwards.skip_while(u8::is_ascii_whitespace).take_while(within).collect();
        bytes.reverse();
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_its_first_and_last_lines() {
        let mut log = Log::default();
        (0..200_000).for_each(|number| log.push(format!("{number}\n").as_bytes()));
        let text = String::from_utf8(log.to_bytes()).unwrap();
        assert!(text.starts_with("0\n1\n") && text.ends_with("\n199999\n") && text.len() < 530_000);
        assert!(text.contains("[764602 bytes left out]"));
        let last_lines = String::from_utf8(log.last_lines()).unwrap();
        assert_eq!((last_lines.lines().count(), last_lines.lines().next()), (10, Some("199990")));
    }
}
