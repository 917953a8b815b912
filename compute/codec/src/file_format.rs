//! The formats that the engine reads by itself, and which of them a file's name claims.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use crate::compression::Codec;
use crate::file_name::extensions;
use crate::signature::{self, Content, HEAD_BYTES};

/// The kinds of file that the engine reads by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Each line is a record.
    Lines,
    /// Fields with commas between them, and in double quotes where they hold commas or line ends.
    Csv,
    /// Like CSV, with tabs between the fields.
    Tsv,
    /// Each file is one record, byte for byte: it is not even decompressed.
    WholeFile,
    /// Apache Parquet.
    Parquet,
    /// Hadoop's SequenceFile.
    Sequence,
}

const FORMATS: [(Format, &str); 6] = [
    (Format::Lines, "lines"),
    (Format::Csv, "csv"),
    (Format::Tsv, "tsv"),
    (Format::WholeFile, "whole-file"),
    (Format::Parquet, "parquet"),
    (Format::Sequence, "sequence"),
];

impl Format {
    /// What a name such as `a.csv.gz` claims. A SequenceFile is known by its bytes alone, since
    /// `.seq` is also the extension of texts.
    #[doc(hidden)]
    pub fn named(path: &Path) -> Option<Format> {
        let extensions = extensions(path);
        match extensions.get(usize::from(Codec::is_claimed(path)))?.as_str() {
            "csv" => Some(Format::Csv),
            "tsv" => Some(Format::Tsv),
            "parquet" | "parq" | "pq" => Some(Format::Parquet),
            _ => None,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(FORMATS[*self as usize].1)
    }
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Format, &'static str> {
        let found = FORMATS.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        found
            .map(|(format, _)| *format)
            .ok_or("the formats are lines, csv, tsv, whole-file, parquet and sequence")
    }
}

/// Whether a job would read the file with this name and these first bytes as plain lines.
pub fn is_plain_text(path: &Path, start: &[u8]) -> bool {
    signature::of(&start[..start.len().min(HEAD_BYTES)]) == Content::Text
        && !Codec::is_claimed(path)
        && Format::named(path).is_none()
}
