//! How each side of a join is read into keys and values, and how two of them make a record of output.

use keelfs_codec::file_format::Format;
use keelfs_codec::row::Dialect;
use keelfs_compute_core::job_inputs::JobInputs;
use keelfs_compute_core::stages::Sink;
use keelfs_formats::input::{Detect, Heading, InputFormat, Lines, Records, Table};
use keelfs_formats::output::Shape;
use keelfs_job_protocol::columns::Column;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::properties::{Properties, key};
use keelfs_job_protocol::read_options::{ReadOptions, as_list, list};

use super::{ON, RIGHT_SEPARATOR, SEPARATOR};
use crate::keys::{Kind, encode_for_join};
use crate::tables::{self, Adapted};

/// The headings of the first left file and the first right one, if the sides are tables.
const HEADINGS: [&str; 2] = ["join.left.table", "join.right.table"];
/// The chosen columns that each side has.
const COLUMNS: [&str; 2] = ["join.left.columns", "join.right.columns"];
/// With these a file is CSV whatever its name, since nothing else uses them and any CSV may have quotes.
const CSV_SEPARATORS: [&str; 3] = [",", ";", "|"];

/// Decides whether the sides are tables, and if so records their headings.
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
        let first_heading = |properties: &Properties| {
            tables::first_heading(files, inputs, reader(properties, side)?, properties)
        };
        let mut heading = first_heading(properties)?;
        if !options.columns.is_empty() && heading.width > 0 {
            let own =
                Vec::from_iter(options.columns.iter().filter(|name| heading.find(name).is_ok()));
            unused.retain(|name| !own.contains(&name));
            properties.set(COLUMNS[side], as_list(own));
            heading = first_heading(properties)?;
        }
        lacks_header |= heading.names.is_none();
        properties.set(HEADINGS[side], heading.encode());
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
    /// For the job's inputs, which are the left side and perhaps the right.
    pub(super) inputs: Adapted,
    /// For the right side as a side input.
    pub(super) right: Box<dyn InputFormat>,
    pub(super) pairing: Pairing,
    pub(super) shape: Shape,
}

/// How a left and a right value make a line.
#[derive(Clone)]
pub(super) enum Pairing {
    /// With this after the key and between them.
    Lines(Vec<u8>),
    /// A left value is the start of the record, key included, and a right one has a separator before each
    /// of its fields. This stands for a missing partner.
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
        out: &mut dyn Sink,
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
        let [Some(left), Some(right)] = HEADINGS.map(|key| properties.get(key)) else {
            let separator = properties.get(SEPARATOR).unwrap_or("\t").as_bytes();
            if separator.is_empty() {
                fatal!("the separator of a join cannot be empty");
            }
            let lines = Lines::key_value(separator).with(&ReadOptions::of(properties)?);
            let inputs = Adapted::new(vec![lines.clone()], |records, _| Ok(records));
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
            *left = if *left == Kind::Text { *right } else { *left };
            *right = *left;
        }
        // A right field may hold the left side's separator, even if that side has no quotes.
        let is_alike = right.heading.width == 0 || left.heading.dialect == right.heading.dialect;
        let dialect = left.heading.dialect;
        let dialect = Dialect { has_quotes: dialect.has_quotes || !is_alike, ..dialect };
        let columns = output_columns(&left, &right).unwrap_or_default();
        let is_table = !columns.is_empty() || properties.get(key::HEADER).is_some();
        let missing = vec![dialect.separator; right.rest(right.heading.width).count()];
        let both = [left, right.clone()];
        let formats = (0..2).map(|side| reader(properties, side));
        let formats: Vec<_> = formats.collect::<Result<_>>()?;
        let right =
            Adapted::tables(formats[1..].to_vec(), move |table, _| right.records(table, dialect));
        let inputs =
            Adapted::tables(formats, move |table, input| both[input].records(table, dialect));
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
    heading: Heading,
    keys: Vec<usize>,
    /// How each key is compared.
    kinds: Vec<Kind>,
    is_left: bool,
}

impl Side {
    fn new(heading: &str, on: &[String], side: usize) -> Result<Side> {
        let heading = Heading::decode(heading)?;
        let find = |pair: &String| match heading.width {
            0 => Ok(0),
            _ => heading.find(names(pair)[side]),
        };
        let keys: Result<_, String> =
            if on.is_empty() { Ok(vec![0]) } else { on.iter().map(find).collect() };
        let keys =
            keys.map_err(|reason| format!("on the {} side, {reason}", ["left", "right"][side]))?;
        let kind = |column: &usize| heading.stated_type(*column).map_or(Kind::Text, Kind::of);
        let kinds = keys.iter().map(kind).collect();
        Ok(Side { heading, keys, kinds, is_left: side == 0 })
    }

    /// The columns that are not keys.
    fn rest(&self, width: usize) -> impl Iterator<Item = usize> {
        (0..width).filter(|column| !self.keys.contains(column))
    }

    fn records(&self, table: Table, dialect: Dialect) -> Result<Box<dyn Records>> {
        let side = self.clone();
        Ok(table.aligned(&self.heading, &self.keys)?.into_records(move |table, key, value| {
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

/// `None` unless both sides have names. A reader that goes by name would lose one of two equal names, so
/// the right one gets a suffix.
fn output_columns(left: &Side, right: &Side) -> Option<Vec<Column>> {
    left.heading.names.as_ref()?;
    let own = left.keys.iter().copied().chain(left.rest(left.heading.width));
    let mut columns: Vec<_> =
        own.map(|column| left.heading.column(column)).collect::<Option<_>>()?;
    for column in right.rest(right.heading.width) {
        let mut column = right.heading.column(column)?;
        while columns.iter().any(|other| other.name.eq_ignore_ascii_case(&column.name)) {
            column.name.extend_from_slice(b"_right");
        }
        columns.push(column);
    }
    Some(columns)
}
