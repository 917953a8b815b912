//! Standard output, as lines or as one JSON array, written without blocking the runtime.

use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::Value;
use tokio::sync::Mutex;

use super::failure::{Result, Severity};
use super::format::with_path;
use super::pathname::Pathname;
use super::transfer::Output;
use crate::output::printable;

const BUFFER_BYTES: usize = 64 * 1024;

pub(super) struct Printer {
    json: bool,
    terminal: bool,
    /// Whether control characters in names are spelled out, as they are for a terminal. A script
    /// gets the exact bytes.
    escape: bool,
    state: Mutex<State>,
}

struct State {
    output: Output,
    buffer: Vec<u8>,
    has_rows: bool,
}

/// A line with its end, or an element of the JSON array.
pub(super) struct Row(Vec<u8>);

impl Printer {
    pub(super) fn new(json: bool, escape: bool) -> Result<Printer> {
        let terminal = io::stdout().is_terminal();
        let state = State { output: Output::stdout()?, buffer: Vec::new(), has_rows: false };
        Ok(Printer { json, terminal, escape: escape || terminal, state: Mutex::new(state) })
    }

    /// A row about `pathname`: the pieces of `text` joined, or `json` with the absolute path added.
    pub(super) fn row<const N: usize>(
        &self,
        pathname: &Pathname,
        text: [&dyn Piece; N],
        json: impl FnOnce() -> Value,
    ) -> Row {
        if self.json {
            return Row(with_path(json(), "path", &pathname.path).to_string().into());
        }
        let mut line = Vec::new();
        text.iter().for_each(|piece| piece.add_to(&mut line, self.escape));
        Row(line)
    }

    /// Prints a line that JSON has no use for, such as a header.
    pub(super) async fn heading(&self, text: String) -> Result<()> {
        if self.json { Ok(()) } else { self.print(Row((text + "\n").into())).await }
    }

    pub(super) async fn print(&self, Row(row): Row) -> Result<()> {
        let mut state = self.state.lock().await;
        if self.json {
            let separator = if state.has_rows { b",\n" } else { b"[\n" };
            state.buffer.extend(separator);
        }
        state.has_rows = true;
        state.buffer.extend(row);
        if self.terminal || state.buffer.len() >= BUFFER_BYTES {
            state.flush().await?;
        }
        Ok(())
    }

    pub(super) async fn flush(&self) -> Result<()> {
        self.state.lock().await.flush().await
    }

    pub(super) async fn finish(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        if self.json {
            let end = if state.has_rows { b"\n]\n" } else { b"[]\n" };
            state.buffer.extend(end);
        }
        state.flush().await
    }
}

impl State {
    async fn flush(&mut self) -> Result<()> {
        let written = self.output.write(std::mem::take(&mut self.buffer).into()).await;
        written.map_err(|failure| match failure.severity {
            Severity::Item => failure.with(Severity::Fatal),
            _ => failure,
        })
    }
}

/// Part of a line: our own text, or a name that may hold any byte.
pub(super) trait Piece {
    fn add_to(&self, line: &mut Vec<u8>, escape: bool);
}

impl Piece for String {
    fn add_to(&self, line: &mut Vec<u8>, _: bool) {
        line.extend(self.as_bytes());
    }
}

impl Piece for &str {
    fn add_to(&self, line: &mut Vec<u8>, _: bool) {
        line.extend(self.as_bytes());
    }
}

impl Piece for &Path {
    fn add_to(&self, line: &mut Vec<u8>, escape: bool) {
        match escape {
            true => line.extend(printable(self).as_bytes()),
            false => line.extend(self.as_os_str().as_bytes()),
        }
    }
}

impl Piece for Pathname {
    fn add_to(&self, line: &mut Vec<u8>, escape: bool) {
        self.shown.as_path().add_to(line, escape);
    }
}

impl Piece for Vec<Box<dyn Piece + '_>> {
    fn add_to(&self, line: &mut Vec<u8>, escape: bool) {
        self.iter().for_each(|piece| piece.add_to(line, escape));
    }
}
