//! Taking a line of a job's output apart into the fields of a row.

use std::collections::HashMap;
use std::sync::LazyLock;

use keelfs_codec::row::{Dialect, Row};
use keelfs_job_protocol::columns::Column;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::excerpt::excerpt;
use keelfs_job_protocol::fatal;
use regex::bytes::{Captures, Regex};
use serde_json::value::RawValue;

use super::format::OutputFormat;

pub(super) struct FieldParser {
    lines: Box<dyn OutputFormat>,
    /// The dialect of a built-in job's lines. It is `None` for a user's lines, which have tabs or
    /// are JSON.
    dialect: Option<Dialect>,
    pub(super) columns: Vec<Column>,
    /// How many fields each row must have, once that is known.
    width: Option<usize>,
    /// For each column, the index of its field in a line. `None` means all fields, in their own
    /// order.
    picks: Option<Vec<usize>>,
    line: Vec<u8>,
    row: Row,
    /// The fields of a line that is a JSON object, which is first rewritten as CSV.
    object: Row,
}

impl FieldParser {
    pub(super) fn new(
        lines: Box<dyn OutputFormat>,
        dialect: Option<Dialect>,
        columns: Vec<Column>,
        picks: Option<Vec<usize>>,
    ) -> FieldParser {
        let width = Some(columns.len()).filter(|width| *width > 0);
        let (row, object) = (Row::of(dialect.unwrap_or(Dialect::WORDS)), Row::of(Dialect::CSV));
        FieldParser { lines, dialect, columns, width, picks, line: Vec::new(), row, object }
    }

    pub(super) fn into_lines(self) -> Box<dyn OutputFormat> {
        self.lines
    }

    /// Appends a record in `dialect`, without its line end.
    pub(super) fn write_as(
        &mut self,
        dialect: Dialect,
        key: &[u8],
        value: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if self.dialect == Some(dialect) && self.picks.is_none() {
            self.lines.write(key, value, out)?;
            out.pop();
        } else {
            dialect.write_row(self.read(key, value)?.fields(), out);
        }
        Ok(())
    }

    pub(super) fn read(&mut self, key: &[u8], value: &[u8]) -> Result<&Row> {
        self.line.clear();
        self.lines.write(key, value, &mut self.line)?;
        let mut line = self.line.strip_suffix(b"\n").unwrap_or(&self.line);
        if self.dialect.is_none() {
            // Python's `csv` module ends its lines with CRLF.
            line = line.strip_suffix(b"\r").unwrap_or(line);
            if let Some(object) = parse_object(line) {
                self.object.read(&as_csv(&object, &self.columns, line)?);
                return Ok(&self.object);
            }
        }
        self.row.read(line);
        if let Some(picks) = &self.picks {
            self.row.keep(picks);
            return Ok(&self.row);
        }
        let (found, advice) = (self.row.width(), "put tabs between fields, or write JSON objects");
        if self.width.is_none() && self.dialect.is_none() && found == 1 && line.contains(&b',') {
            fatal!("the line {} would become one field; {advice}", excerpt(line));
        }
        match *self.width.get_or_insert(found) {
            width if width == found => Ok(&self.row),
            width if self.dialect.is_some() => {
                fatal!("the record {} has {found} fields, and the output {width}", excerpt(line))
            }
            width => fatal!(
                "the line {} has {found} fields, and the output {width}; {advice}",
                excerpt(line)
            ),
        }
    }
}

type Object = HashMap<String, Box<RawValue>>;

fn parse_object(line: &[u8]) -> Option<Object> {
    // JSON has no words for NaN and the infinities, but Python writes them, and so does the Parquet
    // reader. They are put in quotes before the line is parsed.
    static STRING_OR_WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:\\.|[^"\\])*"|(-?Infinity|NaN)"#).expect("it is well formed")
    });
    let quote_word = |found: &Captures<'_>| match found.get(1) {
        Some(word) => [b"\"", word.as_bytes(), b"\""].concat(),
        None => found[0].to_vec(),
    };
    if !line.starts_with(b"{") {
        return None;
    }
    let lenient = || serde_json::from_slice(&STRING_OR_WORD.replace_all(line, quote_word)).ok();
    serde_json::from_slice(line).ok().or_else(lenient)
}

/// The object's values in the order of the columns. Numbers keep their digits, and lists stay JSON.
fn as_csv(object: &Object, columns: &[Column], line: &[u8]) -> Result<Vec<u8>> {
    let value_of = |column: &Column| object.get(str::from_utf8(&column.name).ok()?);
    let used = columns.iter().filter_map(value_of).count();
    // An object may lack keys or have further ones. If it does both, a name is probably misspelt.
    if columns.is_empty() || (used < columns.len() && used < object.len()) {
        fatal!("--output-columns must name the keys of the object {}", excerpt(line));
    }
    let mut record = Vec::new();
    for (at, column) in columns.iter().enumerate() {
        record.extend((at > 0).then_some(b','));
        let text: Option<String> = match value_of(column).map(|value| value.get()) {
            None | Some("null") => None,
            Some(json) if json.starts_with('"') => serde_json::from_str(json)?,
            Some(json) => Some(json.into()),
        };
        Dialect::CSV.write_field(text.as_ref().map(String::as_bytes), &mut record);
    }
    Ok(record)
}
