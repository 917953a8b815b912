//! What `sort` and `join` share when their input is a table: the first file sets the columns, and
//! the other files are matched to it by name.

use std::path::Path;

use keelfs_codec::file_format::Format;
use keelfs_compute_core::input_listing::ListedFile;
use keelfs_compute_core::job_inputs::JobInputs;
use keelfs_formats::input::{
    BY_NUMBER, Consumer, Detect, InputFormat, NoRecords, Records, Source, Table, TableSchema,
    are_numbers,
};
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::properties::{Properties, key};
use keelfs_job_protocol::read_options::ReadOptions;
use keelfs_job_protocol::tuning::JobSettings;
use keelfs_job_protocol::write_options::OutputKind;

/// The most files that the planner opens to learn what a column holds.
pub(crate) const SAMPLED_FILES: usize = 20;

/// The reader of every file as CSV.
pub(crate) fn reader(properties: &Properties) -> Result<Detect> {
    Detect::new(ReadOptions::of(properties)?, Consumer::Columns)
}

/// Notes that the files have headers, if the user has not said and `keys` or the chosen columns are
/// names.
pub(crate) fn settle_header(
    properties: &mut Properties,
    keys: &[&str],
    inputs: &JobInputs<'_>,
) -> Result<()> {
    let options = ReadOptions::of(properties)?;
    let is_binary = |path| {
        matches!(options.format.or(Format::named(path)), Some(Format::Parquet | Format::Sequence))
    };
    if options.header.is_some() || (keys.is_empty() && options.columns.is_empty()) {
        return Ok(());
    } else if are_numbers(keys) && are_numbers(&options.columns) && !inputs.paths().all(is_binary) {
        return Err(BY_NUMBER.into());
    }
    properties.set(key::HEADER, true);
    Ok(())
}

/// Opens the files in turn, as far as the caller goes.
pub(crate) fn open_each<'a>(
    files: &'a [ListedFile],
    inputs: &'a JobInputs<'a>,
    format: Detect,
    properties: &Properties,
) -> Result<impl Iterator<Item = Result<Table>> + use<'a>> {
    let tuning = JobSettings::of(properties)?;
    let open = move |file: &ListedFile| {
        inputs.open(&file.planned, &format, &tuning).map(Table::new).transpose()
    };
    Ok(files.iter().filter(|file| file.planned.length > 0).filter_map(open))
}

/// The schema of the first file that has a header or a record.
pub(crate) fn first_schema(
    files: &[ListedFile],
    inputs: &JobInputs<'_>,
    format: Detect,
    properties: &Properties,
) -> Result<TableSchema> {
    let mut tables = open_each(files, inputs, format, properties)?;
    while let Some(table) = tables.next() {
        let mut table = table?;
        let mut schema = table.schema.clone();
        if schema.names.is_none() && table.advance()? {
            schema.width = table.width();
        }
        schema.binds_width = properties.get(key::HEADER).is_some();
        schema.binds_types = properties.parse(key::OUTPUT_FORMAT)? == Some(OutputKind::Parquet)
            && properties.get(key::OUTPUT_COLUMNS).is_none();
        if schema.width > 0 {
            // pandas gives no type to a column that has only nulls in a file.
            let mut later = tables.take(SAMPLED_FILES);
            while schema.lacks_types()
                && let Some(table) = later.next()
            {
                schema.take_missing_types(&table?.schema);
            }
            return Ok(schema);
        }
    }
    Ok(TableSchema::EMPTY)
}

/// Turns a piece's records into others. Its second argument says which of the job's inputs the
/// piece is from.
type Adapt = dyn Fn(Box<dyn Records>, usize) -> Result<Box<dyn Records>>;

/// Wraps a built-in input format, and turns its records into the keys and values that a job sorts.
pub(crate) struct AdaptedFormat {
    /// A reader for each of the job's inputs, where the last also serves any further inputs. The
    /// readers differ only in their columns and separators.
    formats: Vec<Box<dyn InputFormat>>,
    adapt: Box<Adapt>,
    may_split: bool,
}

impl AdaptedFormat {
    pub(crate) fn new(
        formats: Vec<impl InputFormat + 'static>,
        adapt: impl Fn(Box<dyn Records>, usize) -> Result<Box<dyn Records>> + 'static,
    ) -> AdaptedFormat {
        let formats = formats.into_iter().map(|format| Box::new(format) as _).collect();
        AdaptedFormat { formats, adapt: Box::new(adapt), may_split: true }
    }

    /// The same reader, for a job whose maps must each get whole files.
    pub(crate) fn unsplit(self) -> AdaptedFormat {
        AdaptedFormat { may_split: false, ..self }
    }

    pub(crate) fn tables(
        formats: Vec<Detect>,
        adapt: impl Fn(Table, usize) -> Result<Box<dyn Records>> + 'static,
    ) -> AdaptedFormat {
        AdaptedFormat::new(formats, move |records, input| match Table::new(records) {
            Some(table) => adapt(table, input),
            None => Ok(Box::new(NoRecords)),
        })
    }
}

impl InputFormat for AdaptedFormat {
    fn is_splittable(&self) -> bool {
        self.may_split && self.formats[0].is_splittable()
    }

    fn splits(&self, path: &Path) -> bool {
        self.may_split && self.formats[0].splits(path)
    }

    fn wants_stored_bytes(&self) -> bool {
        self.formats[0].wants_stored_bytes()
    }

    fn open(&self, source: Source) -> Result<Box<dyn Records>> {
        let input = source.input;
        let format = &self.formats[input.min(self.formats.len() - 1)];
        (self.adapt)(format.open(source)?, input)
    }
}
