//! How a job is told to read its input.

use keelfs_client::Result;
use keelfs_codec::file_format::Format;
use keelfs_codec::row::{Dialect, Row};
use keelfs_proto::fail;

use crate::properties::{Properties, key};

/// What the user has said about the input. `None` leaves it to each file's name and first bytes.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    pub format: Option<Format>,
    pub header: Option<bool>,
    pub separator: Option<u8>,
    /// A double quote is a character like any other.
    pub ignores_quotes: bool,
    pub columns: Vec<String>,
    pub delimiter: Option<Vec<u8>>,
}

impl ReadOptions {
    pub fn of(properties: &Properties) -> Result<ReadOptions> {
        let separator = match properties.get(key::SEPARATOR).map(str::as_bytes) {
            None => None,
            Some(&[byte]) if !b"\"\r\n".contains(&byte) => Some(byte),
            Some(_) => fail!(
                InvalidInput,
                "{}: the separator of a table is one byte, and no quote or line end",
                key::SEPARATOR
            ),
        };
        let options = ReadOptions {
            format: properties.parse(key::FORMAT)?,
            header: properties
                .get(key::HEADER)
                .map(|_| properties.flag(key::HEADER, false))
                .transpose()?,
            separator,
            ignores_quotes: !properties.flag(key::QUOTES, true)?,
            columns: list(properties.get(key::COLUMNS).unwrap_or_default()),
            delimiter: properties
                .get(key::RECORD_DELIMITER)
                .filter(|text| !text.is_empty())
                .map(Into::into),
        };
        let has_fields = options.separator.is_some() || options.ignores_quotes;
        match options.format {
            format
                if options.delimiter.is_some()
                    && (options.describes_table()
                        || format.is_some_and(|f| f != Format::Lines)) =>
            {
                fail!(InvalidInput, "a record delimiter applies only to lines without a header")
            }
            Some(Format::WholeFile) if options.describes_table() => {
                fail!(InvalidInput, "whole files have no header, separator or columns")
            }
            Some(Format::Lines) if has_fields || !options.columns.is_empty() => {
                fail!(InvalidInput, "lines have no separator, quotes or columns")
            }
            _ => Ok(options),
        }
    }

    /// Whether the user has said something that only a table has. Text is then CSV, whatever its
    /// name.
    pub fn describes_table(&self) -> bool {
        self.header.is_some()
            || self.separator.is_some()
            || self.ignores_quotes
            || !self.columns.is_empty()
    }
}

/// The items of a list such as `id, "last, first"`.
pub fn list(text: &str) -> Vec<String> {
    let mut row = Row::new(b',');
    row.read(text.as_bytes());
    row.fields().flatten().map(|item| String::from_utf8_lossy(item).trim().into()).collect()
}

/// The value of a property that lists names, which may hold commas.
pub fn as_list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let (items, mut list) = (Vec::from_iter(items), Vec::new());
    Dialect::CSV.write_row(items.iter().map(|item| Some(item.as_ref().as_bytes())), &mut list);
    String::from_utf8(list).expect("quotes are ASCII")
}
