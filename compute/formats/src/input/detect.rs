//! The default reader. It chooses each file's format from the job's options, the file's name and
//! the file's first bytes.
//!
//! The planner knows only names, so that it need not open a million files. It may therefore cut a
//! file that turns out not to be splittable, such as gzip named `log.1`. Every piece looks at the
//! file's first bytes, and the first piece then reads all of it.

use std::path::Path;

use keelfs_codec::compression::Codec;
use keelfs_codec::file_format::Format;
use keelfs_codec::row::Dialect;
use keelfs_codec::signature::Content;
use keelfs_job_protocol::error::{Fatal, Result};
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::read_options::ReadOptions;

use super::binary::whole_file;
use super::csv::{self, HeaderMode};
use super::errors::{mismatch, name, require_text};
#[cfg(feature = "parquet")]
use super::parquet::open as open_parquet;
use super::rendering::Rendering;
use super::sequence_records::{self, RecordForm};
use super::{InputFormat, Lines, NoRecords, Records, Source, TableSchema, table};

/// Who gets the records, which decides their form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consumer {
    /// A Rust mapper.
    Program,
    /// A process, which reads a line for each record.
    Command,
    /// `wordcount` and `grep`, which look at text and know no fields.
    Words,
    /// `sort` without columns, which compares whole records.
    Bytes,
    /// `sort` and `join` by columns. Every file is read as CSV, or is turned into it.
    Columns,
}

/// The input format of every job that has no reader of its own.
#[derive(Clone, Debug)]
pub struct Detect {
    options: ReadOptions,
    consumer: Consumer,
}

/// What is to be done with a file if it holds text.
enum TextPlan {
    Lines(Lines),
    Table(csv::CsvSettings),
}

impl Detect {
    pub fn new(options: ReadOptions, consumer: Consumer) -> Result<Detect> {
        let takes_files = matches!(consumer, Consumer::Program | Consumer::Command);
        match options.format {
            Some(Format::WholeFile) if !takes_files => fatal!("this job cannot read whole files"),
            Some(Format::Lines) if consumer == Consumer::Columns => {
                fatal!("lines have no columns; for fields without quotes, give --no-quotes")
            }
            _ if consumer == Consumer::Words
                && options.describes_table()
                && options.header.is_none()
                && options.columns.is_empty() =>
            {
                fatal!("this job knows no fields; choose those that hold the text with --columns")
            }
            _ => Ok(Detect { options, consumer }),
        }
    }

    fn format_of(&self, path: &Path) -> Option<Format> {
        let by_name = || Format::named(path).filter(|_| self.options.delimiter.is_none());
        self.options.format.or_else(by_name)
    }

    fn text_plan(&self, path: &Path) -> TextPlan {
        let (options, format) = (&self.options, self.format_of(path));
        let lines = TextPlan::Lines(Lines::new().with(options));
        let is_table = matches!(format, Some(Format::Csv | Format::Tsv))
            || options.describes_table()
            || self.consumer == Consumer::Columns;
        let header = match (options.header, self.consumer) {
            (Some(true), _) => HeaderMode::Present,
            _ if !is_table || format == Some(Format::Lines) => return lines,
            (Some(false), _) => HeaderMode::Absent,
            // Naming columns says that there is a header.
            (None, _) if !options.columns.is_empty() => HeaderMode::Present,
            (None, Consumer::Words) => return lines,
            (None, Consumer::Program | Consumer::Command) => HeaderMode::Unknown,
            (None, Consumer::Bytes | Consumer::Columns) => HeaderMode::Ignored,
        };
        let dialect = match format {
            Some(Format::Lines) => Dialect::LINES,
            // Nothing says that this file is CSV, so it is taken for what an earlier job has
            // written: fields with tabs between them, and no quotes.
            None if !options.describes_table() => Dialect::WORDS,
            _ => {
                let usual = if format == Some(Format::Tsv) { b'\t' } else { b',' };
                let separator = options.separator.unwrap_or(usual);
                Dialect { separator, has_quotes: !options.ignores_quotes }
            }
        };
        let doubts_separator = options.separator.is_none()
            && dialect != Dialect::LINES
            && (header != HeaderMode::Ignored || self.consumer == Consumer::Columns);
        TextPlan::Table(csv::CsvSettings { dialect, header, doubts_separator })
    }

    fn rendering(&self) -> Rendering {
        match self.consumer {
            Consumer::Words => Rendering::Table(Dialect::WORDS),
            Consumer::Columns => Rendering::Table(Dialect::CSV),
            Consumer::Program | Consumer::Command | Consumer::Bytes => Rendering::Json,
        }
    }

    fn open_container(&self, source: Source, content: Content) -> Result<Box<dyn Records>> {
        let (path, columns) = (source.path(), &self.options.columns);
        if self.consumer == Consumer::Words && self.options.format.is_none() && columns.is_empty() {
            fatal!("{path:?} is {}; say with --columns which of them hold the text", name(content));
        } else if content == Content::Parquet {
            return open_parquet(source, columns, self.rendering());
        }
        let schema = TableSchema::named(sequence_records::COLUMNS);
        let picks = schema.find_all(columns).map_err(|error| format!("{path:?}: {error}"));
        let form = match self.consumer {
            _ if !columns.is_empty() => {
                RecordForm::Row(self.rendering(), picks.map_err(Fatal::new)?)
            }
            Consumer::Words | Consumer::Columns => RecordForm::Row(self.rendering(), vec![0, 1]),
            Consumer::Command | Consumer::Bytes => RecordForm::Line,
            Consumer::Program => RecordForm::Pair,
        };
        sequence_records::open(source, form)
    }

    fn open_text(&self, source: Source, plan: TextPlan) -> Result<Box<dyn Records>> {
        let settings = match plan {
            TextPlan::Lines(lines) => return lines.read(source),
            TextPlan::Table(settings) => settings,
        };
        let (header, columns) = (self.options.header, &self.options.columns);
        if header.is_none() && !columns.is_empty() && are_numbers(columns) {
            fatal!("{BY_NUMBER}");
        }
        let mut records = csv::open(source, settings)?;
        if self.consumer == Consumer::Columns || !columns.is_empty() {
            records = table::with_partitions(records);
        }
        let dialect =
            if self.consumer == Consumer::Words { Dialect::WORDS } else { settings.dialect };
        match &self.options.columns[..] {
            [] => Ok(records),
            columns => table::project(records, columns, dialect),
        }
    }
}

impl InputFormat for Detect {
    fn is_splittable(&self) -> bool {
        self.options.format != Some(Format::WholeFile)
    }

    fn splits(&self, path: &Path) -> bool {
        match (self.format_of(path), self.text_plan(path)) {
            (Some(Format::WholeFile), _) => false,
            (Some(Format::Parquet | Format::Sequence), _) => true,
            (_, TextPlan::Lines(lines)) => lines.splits(path),
            (_, TextPlan::Table(settings)) => {
                settings.header != HeaderMode::Unknown && Codec::named(path).is_none()
            }
        }
    }

    fn wants_stored_bytes(&self) -> bool {
        true
    }

    fn open(&self, mut source: Source) -> Result<Box<dyn Records>> {
        let (format, plan) = (self.format_of(source.path()), self.text_plan(source.path()));
        if format == Some(Format::WholeFile) {
            return whole_file(source, self.consumer == Consumer::Command);
        }
        let (is_splittable, splits_bzip2) = match &plan {
            TextPlan::Lines(lines) => (lines.is_splittable(), lines.is_splittable()),
            TextPlan::Table(settings) => (settings.header != HeaderMode::Unknown, false),
        };
        let Some(content) = source.decompress(splits_bzip2)? else {
            return Ok(Box::new(NoRecords));
        };
        match (content, format) {
            (Content::Parquet, None | Some(Format::Parquet))
            | (Content::Sequence, None | Some(Format::Sequence)) => {
                self.open_container(source, content)
            }
            (Content::Empty, Some(Format::Sequence)) => Ok(Box::new(NoRecords)),
            (_, Some(Format::Parquet)) => Err(mismatch(source.path(), "Parquet", content)),
            (_, Some(Format::Sequence)) => Err(mismatch(source.path(), "a SequenceFile", content)),
            _ if !is_splittable && !source.claim_whole_file() => Ok(Box::new(NoRecords)),
            _ => {
                let is_explicit = self.options.format.is_some() || self.options.delimiter.is_some();
                require_text(source.path(), content, is_explicit)?;
                self.open_text(source, plan)
            }
        }
    }
}

#[cfg(not(feature = "parquet"))]
fn open_parquet(source: Source, _: &[String], _: Rendering) -> Result<Box<dyn Records>> {
    fatal!(
        "{:?} is Parquet, and this program was built without the feature `parquet` of \
         keelfs-compute",
        source.path()
    )
}

/// The error for columns that are given by number alone. Names imply a header, but numbers do not
/// say, and taking a header for a record, or a record for a header, would go unnoticed.
pub const BY_NUMBER: &str = "with columns given by number, say --header or --no-header";

pub fn are_numbers(columns: &[impl AsRef<str>]) -> bool {
    columns.iter().all(|column| column.as_ref().parse::<usize>().is_ok())
}
