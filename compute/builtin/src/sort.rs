//! Sorting across all part files: whole records as bytes, or the rows of a table by columns.

use std::collections::BTreeSet;
use std::path::Path;

use keelfs_codec::file_format::Format;
use keelfs_compute_core::job::Job;
use keelfs_compute_core::job_inputs::JobInputs;
use keelfs_compute_core::logic::Logic;
use keelfs_compute_core::sampler::Sampler;
use keelfs_compute_core::stages::{Output, PassOn, RecordLoop};
use keelfs_formats::input::{Consumer, Detect, Layout, Records, Table, TableSchema};
use keelfs_formats::output::{OutputFormat, Shape};
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::excerpt::excerpt;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::properties::{Properties, key};
use keelfs_job_protocol::read_options::{ReadOptions, as_list, list};

use crate::constructor::{job, required};
use crate::keys::{self, KeyKind, SortKey};
use crate::tables::{self, AdaptedFormat};

/// The property that limits the output to the first records of the order.
pub(crate) const LIMIT: &str = "sort.limit";
const BY: &str = "sort.by";
/// The property in which the planner records the first file's schema.
pub(crate) const TABLE: &str = "sort.table";
/// The property in which the planner records the sort keys, with their columns' indexes.
const KEYS: &str = "sort.keys";
/// Whether a column of CSV holds numbers or text is judged from this many values, which are looked
/// for in at most `JUDGED_ROWS_MAX` rows.
const JUDGED_VALUES: usize = 1000;
const JUDGED_ROWS_MAX: usize = 100_000;

/// Sorts records as bytes. The part files, read in order of name, are the sorted input.
pub fn sort(input: impl AsRef<Path>) -> Job {
    job("sort").input(input).total_order(Sampler::split(20_000, 100))
}

/// Sorts the rows of CSV, TSV or Parquet by columns, each given by its name or by its number,
/// counted from 1. `:desc` after a column reverses its order. `:number` or `:text` says what the
/// column holds, which is otherwise judged from the first rows. Empty fields come last. Each part
/// file is CSV, with the header if the input has one.
pub fn sort_by(input: impl AsRef<Path>, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Job {
    sort(input).set(BY, as_list(columns))
}

/// Like [`sort_by`], but keeps only the first `count` rows, in one part file. Each map passes on no
/// more than that many for each sort buffer.
pub fn top(
    input: impl AsRef<Path>,
    columns: impl IntoIterator<Item = impl AsRef<str>>,
    count: u64,
) -> Job {
    sort_by(input, columns).set(LIMIT, count)
}

pub(crate) fn prepare(properties: &mut Properties, inputs: &mut JobInputs<'_>) -> Result<()> {
    if properties.get(LIMIT).is_some() {
        // With several reducers, each would keep its own first records.
        properties.set(key::REDUCES, 1);
    }
    let (options, by) =
        (ReadOptions::of(properties)?, list(properties.get(BY).unwrap_or_default()));
    let by: Vec<_> = by.iter().map(|text| SortKey::parse(text)).collect();
    if by.is_empty() && options.header.is_none() && options.columns.is_empty() {
        let is_csv = |path| {
            matches!(options.format.or(Format::named(path)), Some(Format::Csv | Format::Tsv))
        };
        if inputs.paths().any(is_csv) {
            inputs
                .notes
                .push("a header is sorted like any record, unless --header is given".into());
        }
        return Ok(());
    }
    tables::settle_header(properties, &Vec::from_iter(by.iter().map(|(name, _)| *name)), inputs)?;
    let (files, format) = (&inputs.inputs[0], tables::reader(properties)?);
    let schema = tables::first_schema(files, inputs, format.clone(), properties)?;
    let mut keys = Vec::new();
    for (name, key) in by.into_iter().filter(|_| schema.width > 0) {
        let column = schema.find(name)?;
        let stated =
            schema.stated_type(column).map(KeyKind::of).filter(|kind| *kind != KeyKind::Text);
        keys.push(SortKey { column, kind: key.kind.or(stated), ..key });
    }
    judge_kinds(&mut keys, &schema, tables::open_each(files, inputs, format, properties)?)?;
    properties.set(KEYS, as_list(keys.iter().map(SortKey::to_string)));
    properties.set(TABLE, schema.encode());
    Ok(())
}

/// Decides the kind of each key that has none yet. A column holds numbers if most of its first
/// values look like numbers. A task that then meets a value such as `1,5`, which cannot be parsed,
/// fails. That is better than sorting `10,5` before `2,5` as text.
fn judge_kinds(
    keys: &mut [SortKey],
    schema: &TableSchema,
    tables: impl Iterator<Item = Result<Table>>,
) -> Result<()> {
    let mut keys: Vec<_> = keys.iter_mut().filter(|key| key.kind.is_none()).collect();
    // For each key, how many values look like text and how many like numbers.
    let mut votes = vec![[0, 0]; keys.len()];
    let mut lengths = vec![BTreeSet::new(); keys.len()];
    let needs_more =
        |votes: &[[usize; 2]]| votes.iter().any(|[text, numbers]| text + numbers < JUDGED_VALUES);
    let (mut tables, mut rows) = (tables.take(tables::SAMPLED_FILES), 0);
    while needs_more(&votes)
        && let Some(table) = tables.next()
    {
        let mut table =
            table?.aligned(schema, &Vec::from_iter(keys.iter().map(|key| key.column)))?;
        while needs_more(&votes) && rows < JUDGED_ROWS_MAX && table.advance()? {
            rows += 1;
            for ((key, votes), lengths) in keys.iter().zip(&mut votes).zip(&mut lengths) {
                if let Some(field) =
                    table.key_field(key.column).filter(|field| !keys::means_missing(field))
                {
                    votes[usize::from(keys::looks_numeric(field))] += 1;
                    lengths.insert(field.len());
                }
            }
        }
    }
    for ((key, [text, numbers]), lengths) in keys.iter_mut().zip(votes).zip(lengths) {
        key.kind = Some(match schema.stated_type(key.column) {
            None if numbers >= text => KeyKind::Number,
            // Parquet that was made from CSV often has its amounts as text, so the user has to
            // choose. Codes of one length sort alike either way.
            Some(_) if numbers > text && lengths.len() > 1 => {
                let name = excerpt(
                    &schema.column(key.column).map(|column| column.name).unwrap_or_default(),
                );
                fatal!(
                    "the column {name} is stored as text and holds numbers; put :number or :text after it"
                );
            }
            _ => KeyKind::Text,
        });
    }
    Ok(())
}

pub(crate) fn logic(properties: &Properties) -> Result<Logic> {
    let logic = match properties.parse(LIMIT)? {
        Some(count) => Logic::new().combine_loop(First(count)).reduce_loop(First(count)),
        None => Logic::new().reduce_loop(PassOn),
    };
    let Some(schema) = properties.get(TABLE).map(TableSchema::decode).transpose()? else {
        let options = ReadOptions::of(properties)?;
        let format = Detect::new(options, Consumer::Bytes)?;
        return Ok(logic.read_as_told(AdaptedFormat::new(vec![format], |records, _| {
            Ok(Box::new(Swapped(records)))
        })));
    };
    let keys = list(&required::<String>(properties, KEYS)?);
    let keys = keys.iter().map(|text| {
        let (number, key) = SortKey::parse(text);
        Ok(SortKey { column: number.parse()?, ..key })
    });
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let columns = (0..schema.width).filter_map(|column| schema.column(column)).collect();
    let shape = Shape { dialect: Some(schema.dialect), columns, is_table: true };
    let writer = RowWriter { is_key: keys.is_empty() };
    let format = vec![tables::reader(properties)?];
    let format = AdaptedFormat::tables(format, move |table, _| keyed_rows(table, &schema, &keys));
    Ok(logic.read_as_told(format).write(writer).shaped(shape))
}

/// Passes on only this many records.
struct First(u64);

impl RecordLoop for First {
    fn run(&mut self, records: &mut dyn Records, out: &mut Output<'_>) -> Result<()> {
        for _ in 0..self.0 {
            if !records.advance()? {
                break;
            }
            out.emit(records.key(), records.value())?;
        }
        Ok(())
    }
}

/// Makes each record's value its key.
struct Swapped(Box<dyn Records>);

impl Records for Swapped {
    fn advance(&mut self) -> Result<bool> {
        self.0.advance()
    }

    fn key(&self) -> &[u8] {
        self.0.value()
    }

    fn value(&self) -> &[u8] {
        &[]
    }

    fn offset(&self) -> u64 {
        self.0.offset()
    }

    fn layout(&self) -> Option<&Layout> {
        self.0.layout()
    }
}

/// Each row, with the first file's columns, under a key that sorts as bytes. Without sort keys the
/// row itself is the key.
fn keyed_rows(table: Table, schema: &TableSchema, keys: &[SortKey]) -> Result<Box<dyn Records>> {
    let (keys, dialect) = (keys.to_vec(), schema.dialect);
    let table = table.aligned(schema, &Vec::from_iter(keys.iter().map(|key| key.column)))?;
    Ok(table.into_records(move |table, encoded, row| {
        for key in &keys {
            let field = table.key_field(key.column);
            if !key.encode(field, encoded) {
                return Err(table.refuse(format_args!(
                    "{} is not a number such as -1234.5, nor empty. Convert such values first, or, if the column \
                     is text, put :text after its name",
                    excerpt(field.unwrap_or_default())
                )));
            }
        }
        table.write_row(dialect, if keys.is_empty() { encoded } else { row });
        Ok(())
    }))
}

struct RowWriter {
    is_key: bool,
}

impl OutputFormat for RowWriter {
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(if self.is_key { key } else { value });
        out.push(b'\n');
        Ok(())
    }
}
