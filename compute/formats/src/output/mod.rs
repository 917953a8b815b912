//! How a job's records become its part files: as lines, or as a table.
//!
//! A job's logic makes a line of each record, as it would for text. To write CSV or Parquet, the
//! line is then taken apart into fields: at its tabs, or by its keys if it is a JSON object.

mod fields;
mod format;
#[cfg(feature = "parquet")]
mod parquet;
mod text;

use fields::FieldParser;
pub use format::OutputFormat;
use keelfs_codec::compression::Codec;
use keelfs_codec::row::Dialect;
use keelfs_job_protocol::columns::{Column, sources};
use keelfs_job_protocol::error::{Fatal, Result};
use keelfs_job_protocol::write_options::{OutputKind, WriteOptions};
pub use text::Text;

/// What a built-in job knows of the lines that it writes.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// The dialect, if the lines are records of CSV already.
    pub dialect: Option<Dialect>,
    /// The columns, or none if they have no names.
    pub columns: Vec<Column>,
    /// Whether the part files are named and headed as CSV, unless the user asks for another format.
    pub is_table: bool,
}

/// Chooses how a part file is written. `lines` makes a line of each record, and `memory` is the
/// task's limit. Returns the format, and the codec that is to compress the whole file.
pub fn writer(
    options: &WriteOptions,
    lines: Box<dyn OutputFormat>,
    shape: &Shape,
    memory: u64,
) -> Result<(Box<dyn OutputFormat>, Option<Codec>)> {
    let columns = if options.columns.is_empty() { &shape.columns } else { &options.columns };
    let picks = sources(&options.columns, &shape.columns).map_err(Fatal::new)?;
    let fields = FieldParser::new(lines, shape.dialect, columns.clone(), picks);
    let dialect = match (options.kind, shape.dialect) {
        (Some(OutputKind::Csv), _) => Dialect::CSV,
        (Some(OutputKind::Tsv), _) => Dialect::TSV,
        (None, Some(dialect)) if shape.is_table => dialect,
        (Some(OutputKind::Parquet), _) => {
            return Ok((parquet_file(fields, options.codec, memory)?, None));
        }
        _ => return Ok((fields.into_lines(), options.codec)),
    };
    Ok((Box::new(CsvFile { fields, dialect }), options.codec))
}

#[cfg(feature = "parquet")]
fn parquet_file(
    fields: FieldParser,
    codec: Option<Codec>,
    memory: u64,
) -> Result<Box<dyn OutputFormat>> {
    Ok(Box::new(parquet::ParquetFile::new(fields, codec, memory)?))
}

#[cfg(not(feature = "parquet"))]
fn parquet_file(_: FieldParser, _: Option<Codec>, _: u64) -> Result<Box<dyn OutputFormat>> {
    let reason = "this program was built without the feature `parquet` of keelfs-compute";
    Err(Fatal::new(format!("cannot write Parquet: {reason}")).into())
}

struct CsvFile {
    fields: FieldParser,
    dialect: Dialect,
}

impl OutputFormat for CsvFile {
    fn extension(&self) -> Option<&str> {
        Some(if self.dialect.separator == b'\t' { "tsv" } else { "csv" })
    }

    fn begin(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if !self.fields.columns.is_empty() {
            self.dialect.write_row(self.fields.columns.iter().map(|c| Some(&c.name[..])), out);
            out.push(b'\n');
        }
        Ok(())
    }

    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.fields.write_as(self.dialect, key, value, out)?;
        // A row of one null is written as `""`, since readers of CSV skip a blank line.
        self.dialect.write_field((out.len() == start).then_some(b""), out);
        out.push(b'\n');
        Ok(())
    }
}
