//! How each side of a join is read into keys and values, and how two of them make a record of
//! output.

use keelfs_codec::file_format::Format;
use keelfs_codec::row::Dialect;
use keelfs_compute_core::job_inputs::JobInputs;
use keelfs_compute_core::stages::RecordSink;
use keelfs_formats::input::{Detect, InputFormat, Lines, Records, Table, TableSchema};
use keelfs_formats::output::Shape;
use keelfs_job_protocol::columns::Column;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::properties::{Properties, key};
use keelfs_job_protocol::read_options::{ReadOptions, as_list, list};

use super::property_keys::{ON, RIGHT_SEPARATOR, SEPARATOR};
use crate::keys::{KeyKind, encode_for_join};
use crate::tables::{self, AdaptedFormat};

/// The properties with the schemas of the first left file and the first right file, if the sides
/// are tables.
const SCHEMAS: [&str; 2] = ["join.left.table", "join.right.table"];
/// The properties that say which of the chosen columns each side has.
const COLUMNS: [&str; 2] = ["join.left.columns", "join.right.columns"];
/// The separators that make a join read a file as CSV, whatever its name. Only CSV uses them, and
/// any CSV may have quoted fields.
const CSV_SEPARATORS: [&str; 3] = [",", ";", "|"];

/// Decides whether the sides are tables, and if so records their schemas.
pub(super) fn prepare(properties: &mut Properties, inputs: &mut JobInputs<'_>) -> Result<()> {
    let (options, on) =
        (ReadOptions::of(properties)?, list(properties.get(ON).unwrap_or_default()));
    let separator = properties.get(SEPARATOR).map(String::from);
    let is_implied = match separator.as_deref() {
        Some(text) if CSV_SEPARATORS.contains(&text) => true,
        None | Some("\t") => inputs.paths().any(|path| Format::named(path).is_some()),
        Some(_) => false,
    };
    let is_table = options.describes_table()
        || !on.is_empty()
        || properties.get(RIGHT_SEPARATOR).is_some()
        || options.format.map_or(is_implied && options.delimiter.is_none(), |f| f != Format::Lines);
    if !is_table {
        return Ok(());
    }
    separator.inspect(|separator| properties.set(key::SEPARATOR, separator));
    let names: Vec<_> = on.iter().flat_map(|pair| names(pair)).collect();
    tables::settle_header(properties, &names, inputs)?;
    let (mut lacks_header, mut unused) = (false, options.columns.clone());
    for (side, files) in inputs.inputs.iter().chain(&inputs.side_inputs).enumerate() {
        let first_schema = |properties: &Properties| {
            tables::first_schema(files, inputs, reader(properties, side)?, properties)
        };
        let mut schema = first_schema(properties)?;
        if !options.columns.is_empty() && schema.width > 0 {
            let own =
                Vec::from_iter(options.columns.iter().filter(|name| schema.find(name).is_ok()));
            unused.retain(|name| !own.contains(&name));
            properties.set(COLUMNS[side], as_list(own));
            schema = first_schema(properties)?;
        }
        lacks_header |= schema.names.is_none();
        properties.set(SCHEMAS[side], schema.encode());
    }
    if let Some(name) = unused.first() {
        fatal!("neither side has a column {name:?}");
    }
    if lacks_header && properties.get(key::HEADER).is_none() {
        inputs.notes.push("a header is joined like any record, unless --header is given".into());
    }
    Ok(())
}

/// The reader of the left side, which is 0, or of the right.
fn reader(properties: &Properties, side: usize) -> Result<Detect> {
    let mut own = properties.clone();
    own.set(key::COLUMNS, properties.get(COLUMNS[side]).unwrap_or_default());
    if let Some(separator) = properties.get(RIGHT_SEPARATOR).filter(|_| side == 1) {
        own.set(key::SEPARATOR, separator);
    }
    tables::reader(&own)
}

/// The left and the right column of `id` or `id=cust`.
fn names(pair: &str) -> [&str; 2] {
    let (left, right) = pair.split_once('=').unwrap_or((pair, pair));
    [left.trim(), right.trim()]
}

pub(super) struct Sides {
    /// The reader of the job's inputs, which are the left side and, in a reduce join, the right.
    pub(super) inputs: AdaptedFormat,
    /// The reader of the right side as a side input.
    pub(super) right: Box<dyn InputFormat>,
    pub(super) pairing: Pairing,
    pub(super) shape: Shape,
}

/// How a left and a right value make a line.
#[derive(Clone)]
pub(super) enum Pairing {
    /// The sides are lines. This separator goes after the key, and between the two values.
    Lines(Vec<u8>),
    /// The sides are tables. A left value is the start of the record, key included, and a right
    /// value has a separator before each of its fields. These bytes are the empty fields that stand
    /// for a missing right value.
    Tables(Vec<u8>),
}

impl Pairing {
    pub(super) fn is_blank(&self, key: &[u8], value: &[u8]) -> bool {
        matches!(self, Pairing::Lines(_)) && key.is_empty() && value.is_empty()
    }

    /// Whether the key matches nothing.
    pub(super) fn is_null(&self, key: &[u8]) -> bool {
        matches!(self, Pairing::Tables(_)) && key.is_empty()
    }

    /// What the output's format puts between a key and a value.
    pub(super) fn separator(&self) -> &[u8] {
        match self {
            Pairing::Lines(separator) => separator,
            Pairing::Tables(_) => &[],
        }
    }

    pub(super) fn emit(
        &self,
        (key, left): (&[u8], &[u8]),
        right: Option<&[u8]>,
        line: &mut Vec<u8>,
        out: &mut dyn RecordSink,
    ) -> Result<()> {
        let (key, rest) = match self {
            Pairing::Lines(separator) => (key, [&separator[..], right.unwrap_or_default()]),
            Pairing::Tables(missing) => (&[][..], [&[][..], right.unwrap_or(missing)]),
        };
        left.clone_into(line);
        rest.iter().for_each(|part| line.extend_from_slice(part));
        out.put(key, line)
    }
}

impl Sides {
    pub(super) fn of(properties: &Properties) -> Result<Sides> {
        let [Some(left), Some(right)] = SCHEMAS.map(|key| properties.get(key)) else {
            let separator = properties.get(SEPARATOR).unwrap_or("\t").as_bytes();
            if separator.is_empty() {
                fatal!("the separator of a join cannot be empty");
            }
            let lines = Lines::key_value(separator).with(&ReadOptions::of(properties)?);
            let inputs = AdaptedFormat::new(vec![lines.clone()], |records, _| Ok(records));
            let pairing = Pairing::Lines(separator.into());
            let dialect = <[u8; 1]>::try_from(separator).ok();
            let dialect = dialect.map(|[separator]| Dialect { separator, has_quotes: false });
            let shape = Shape { dialect, ..Shape::default() };
            return Ok(Sides { inputs, right: Box::new(lines), pairing, shape });
        };
        let on = list(properties.get(ON).unwrap_or_default());
        let [mut left, mut right] = [Side::new(left, &on, 0)?, Side::new(right, &on, 1)?];
        // Where one side states that a key is a number or a time, both are compared as that.
        for (left, right) in left.kinds.iter_mut().zip(&mut right.kinds) {
            *left = if *left == KeyKind::Text { *right } else { *left };
            *right = *left;
        }
        // A right field may hold the left side's separator, even if that side has no quotes.
        let is_alike = right.schema.width == 0 || left.schema.dialect == right.schema.dialect;
        let dialect = left.schema.dialect;
        let dialect = Dialect { has_quotes: dialect.has_quotes || !is_alike, ..dialect };
        let columns = output_columns(&left, &right).unwrap_or_default();
        let is_table = !columns.is_empty() || properties.get(key::HEADER).is_some();
        let missing = vec![dialect.separator; right.rest(right.schema.width).count()];
        let both = [left, right.clone()];
        let formats = (0..2).map(|side| reader(properties, side));
        let formats: Vec<_> = formats.collect::<Result<_>>()?;
        let right = AdaptedFormat::tables(formats[1..].to_vec(), move |table, _| {
            right.records(table, dialect)
        });
        let inputs =
            AdaptedFormat::tables(formats, move |table, input| both[input].records(table, dialect));
        Ok(Sides {
            inputs,
            right: Box::new(right),
            pairing: Pairing::Tables(missing),
            shape: Shape { dialect: Some(dialect), columns, is_table },
        })
    }
}

#[derive(Clone)]
struct Side {
    schema: TableSchema,
    keys: Vec<usize>,
    /// How each key is compared.
    kinds: Vec<KeyKind>,
    is_left: bool,
}

impl Side {
    fn new(schema: &str, on: &[String], side: usize) -> Result<Side> {
        let schema = TableSchema::decode(schema)?;
        let find = |pair: &String| match schema.width {
            0 => Ok(0),
            _ => schema.find(names(pair)[side]),
        };
        let keys: Result<_, String> =
            if on.is_empty() { Ok(vec![0]) } else { on.iter().map(find).collect() };
        let keys =
            keys.map_err(|reason| format!("on the {} side, {reason}", ["left", "right"][side]))?;
        let kind = |column: &usize| schema.stated_type(*column).map_or(KeyKind::Text, KeyKind::of);
        let kinds = keys.iter().map(kind).collect();
        Ok(Side { schema, keys, kinds, is_left: side == 0 })
    }

    /// The columns that are not keys.
    fn rest(&self, width: usize) -> impl Iterator<Item = usize> {
        (0..width).filter(|column| !self.keys.contains(column))
    }

    fn records(&self, table: Table, dialect: Dialect) -> Result<Box<dyn Records>> {
        let side = self.clone();
        Ok(table.aligned(&self.schema, &self.keys)?.into_records(move |table, key, value| {
            for (column, kind) in side.keys.iter().zip(&side.kinds) {
                let Some(field) = table.key_field(*column) else {
                    key.clear();
                    break;
                };
                encode_for_join(field, *kind, side.keys.len() == 1, key);
            }
            if side.is_left {
                dialect.write_row(side.keys.iter().map(|column| table.field(*column)), value);
            }
            for column in side.rest(table.width()) {
                value.push(dialect.separator);
                dialect.write_field(table.field(column), value);
            }
            Ok(())
        }))
    }
}

/// The output's columns, or `None` unless both sides have names. A reader that goes by name would
/// lose one of two equal names, so the right one gets the suffix `_right`.
fn output_columns(left: &Side, right: &Side) -> Option<Vec<Column>> {
    left.schema.names.as_ref()?;
    let own = left.keys.iter().copied().chain(left.rest(left.schema.width));
    let mut columns: Vec<_> =
        own.map(|column| left.schema.column(column)).collect::<Option<_>>()?;
    for column in right.rest(right.schema.width) {
        let mut column = right.schema.column(column)?;
        while columns.iter().any(|other| other.name.eq_ignore_ascii_case(&column.name)) {
            column.name.extend_from_slice(b"_right");
        }
        columns.push(column);
    }
    Some(columns)
}
