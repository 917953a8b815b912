//! How a job is told to write its output.

use std::fmt;
use std::str::FromStr;

use keelfs_codec::compression::Codec;
use keelfs_proto::fail;

use crate::columns::{self, Column};
use crate::properties::{Properties, key};

/// The format of a job's part files, which are the files in its output directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputKind {
    /// The lines that the job's logic writes, unchanged.
    Lines,
    /// CSV, with a header in each part file if the columns have names.
    Csv,
    /// Like `Csv`, with tabs between the fields.
    Tsv,
    /// Apache Parquet, whose columns must have names.
    Parquet,
}

const KINDS: [(OutputKind, &str); 4] = [
    (OutputKind::Lines, "lines"),
    (OutputKind::Csv, "csv"),
    (OutputKind::Tsv, "tsv"),
    (OutputKind::Parquet, "parquet"),
];

impl fmt::Display for OutputKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(KINDS[*self as usize].1)
    }
}

impl FromStr for OutputKind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<OutputKind, &'static str> {
        let found = KINDS.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        found.map(|(kind, _)| *kind).ok_or("the output formats are lines, csv, tsv and parquet")
    }
}

/// What the user has said about the output.
#[derive(Clone, Debug)]
pub struct WriteOptions {
    pub kind: Option<OutputKind>,
    pub columns: Vec<Column>,
    pub codec: Option<Codec>,
}

impl WriteOptions {
    pub fn of(properties: &Properties) -> keelfs_client::Result<WriteOptions> {
        let kind = properties.parse(key::OUTPUT_FORMAT)?;
        let columns = match columns::parse(properties.get(key::OUTPUT_COLUMNS).unwrap_or_default())
        {
            Ok(columns) => columns,
            Err(reason) => fail!(InvalidInput, "{}: {reason}", key::OUTPUT_COLUMNS),
        };
        if !columns.is_empty() && matches!(kind, None | Some(OutputKind::Lines)) {
            fail!(InvalidInput, "--output-columns needs --output-format csv, tsv or parquet");
        }
        let codec = properties.parse(key::CODEC)?.unwrap_or(Codec::Deflate);
        Ok(WriteOptions {
            kind,
            columns,
            codec: properties.flag(key::COMPRESS, false)?.then_some(codec),
        })
    }
}
