//! The flags that say what a job's input files are, and what its output is to be.

use anyhow::{Context, Result, bail};
use clap::Args;
use keelfs_compute::Job;
use keelfs_compute::format::{Format, OutputKind};

#[derive(Args)]
pub(crate) struct Formats {
    /// lines, csv, tsv, whole-file, parquet or sequence [default: by each file's name and first bytes]
    #[arg(long)]
    format: Option<Format>,
    /// Each CSV file starts with a header
    #[arg(long, conflicts_with = "no_header")]
    header: bool,
    /// No CSV file has a header
    #[arg(long)]
    no_header: bool,
    /// What stands between fields, such as ';' or '\t' [default: a comma in CSV, else a tab]
    #[arg(long, value_name = "TEXT", value_parser = unescape)]
    pub(super) separator: Option<String>,
    /// A double quote in CSV or TSV is a character like any other
    #[arg(long)]
    no_quotes: bool,
    /// Read only these columns of CSV or Parquet, in this order
    #[arg(long, value_name = "NAME,...")]
    columns: Option<String>,
    /// What ends a record, such as '\0' or '\n\n' [default: a line end]
    #[arg(long, value_name = "TEXT", value_parser = unescape, visible_alias = "delimiter")]
    record_delimiter: Option<String>,
    /// lines, csv, tsv or parquet. A line of output is a row: fields with tabs, or a JSON object
    #[arg(long, value_name = "FORMAT")]
    output_format: Option<OutputKind>,
    /// The output's columns, with types for Parquet, such as cust,total:double
    #[arg(long, value_name = "NAME[:TYPE],...")]
    output_columns: Option<String>,
}

impl Formats {
    pub(super) fn apply(self, job: Job) -> Job {
        let flags = [
            ("keelfs.input.format", self.format.map(|format| format.to_string())),
            (
                "keelfs.input.header",
                (self.header || self.no_header).then(|| self.header.to_string()),
            ),
            ("keelfs.input.separator", self.separator),
            ("keelfs.input.quotes", self.no_quotes.then(|| "false".into())),
            ("keelfs.input.columns", self.columns),
            ("textinputformat.record.delimiter", self.record_delimiter),
            ("keelfs.output.format", self.output_format.map(|kind| kind.to_string())),
            ("keelfs.output.columns", self.output_columns),
        ];
        let given = flags.into_iter().filter_map(|(key, value)| Some((key, value?)));
        given.fold(job, |job, (key, value)| job.set(key, value))
    }
}

/// Turns `\t`, `\n`, `\r`, `\0`, `\\` and `\x1e` into the characters, which are hard to type.
pub(super) fn unescape(typed: &str) -> Result<String> {
    let (mut text, mut rest) = (String::new(), typed);
    while let Some((before, after)) = rest.split_once('\\') {
        let (character, length) = match after.as_bytes() {
            [b't', ..] => ('\t', 1),
            [b'n', ..] => ('\n', 1),
            [b'r', ..] => ('\r', 1),
            [b'0', ..] => ('\0', 1),
            [b'\\', ..] => ('\\', 1),
            [b'x', ..] => {
                let code = after.get(1..3).and_then(|digits| u8::from_str_radix(digits, 16).ok());
                (
                    code.filter(u8::is_ascii)
                        .context("\\x takes two digits, from 00 to 7f")?
                        .into(),
                    3,
                )
            }
            _ => ('\\', 0),
        };
        text.extend([before, character.encode_utf8(&mut [0; 4])]);
        rest = &after[length..];
    }
    if typed.is_empty() {
        bail!("it cannot be empty");
    }
    Ok(text + rest)
}
