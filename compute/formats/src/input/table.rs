//! The columns of a table: finding them by name, and matching those of one file to another's.

use std::ops::RangeInclusive;

use arrow_schema::DataType;
use keelfs_codec::row::{Dialect, Row};
use keelfs_job_protocol::columns::Column;
use keelfs_job_protocol::error::{BoxError, Fatal, Result};
use keelfs_job_protocol::excerpt::excerpt;
use serde_json::json;

use super::partitions::partitions;
use super::{Framing, Layout, NoRecords, Records};

const SHOWN_COLUMNS_MAX: usize = 30;

/// A table's dialect, and the names and types of its columns.
#[derive(Clone, Debug, PartialEq)]
pub struct TableSchema {
    pub dialect: Dialect,
    /// The columns' names, or `None` without a header.
    pub names: Option<Vec<Vec<u8>>>,
    /// The number of columns, or 0 if that is not known.
    pub width: usize,
    /// The columns' types, with `DataType::Null` for a column whose type the file does not state.
    pub(crate) types: Option<Vec<DataType>>,
    /// Whether every record of every file must have `width` fields.
    pub binds_width: bool,
    /// Whether the output takes `types`. A file with other types is then refused, since its values
    /// would be rounded or cut.
    pub binds_types: bool,
}

impl TableSchema {
    pub const EMPTY: TableSchema = TableSchema {
        dialect: Dialect::CSV,
        names: None,
        width: 0,
        types: None,
        binds_width: false,
        binds_types: false,
    };

    pub(super) fn named<'a>(names: impl IntoIterator<Item = &'a str>) -> TableSchema {
        let names: Vec<Vec<u8>> = names.into_iter().map(Into::into).collect();
        TableSchema { width: names.len(), names: Some(names), ..TableSchema::EMPTY }
    }

    /// The schema that a layout states, or `None` if its records are not a table.
    pub fn of(layout: &Layout) -> Option<TableSchema> {
        let Framing::Table { dialect, header } = &layout.framing else { return None };
        let mut row = Row::of(*dialect);
        let names = header.as_ref().map(|header| {
            row.read(header);
            row.fields().map(|name| name.unwrap_or_default().into()).collect()
        });
        let (dialect, types) = (*dialect, layout.types.clone());
        Some(TableSchema { dialect, names, width: row.width(), types, ..TableSchema::EMPTY })
    }

    /// The index of the column with this name, or else with this number from 1.
    pub fn find(&self, wanted: &str) -> Result<usize, String> {
        let number = wanted.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        let number = number.filter(|index| self.width == 0 || *index < self.width);
        match (self.find_name(wanted.as_bytes())?.or(number), &self.names) {
            (Some(index), _) => Ok(index),
            (None, Some(_)) => {
                Err(format!("there is no column {wanted:?}, only {}", self.listed()))
            }
            (None, None) => Err(format!("there is no header, and no column number {wanted:?}")),
        }
    }

    pub(crate) fn find_all(&self, wanted: &[String]) -> Result<Vec<usize>, String> {
        wanted.iter().map(|name| self.find(name)).collect()
    }

    /// The index of the column with this name. Letter case and spaces around a name count only if
    /// they tell two columns apart.
    fn find_name(&self, wanted: &[u8]) -> Result<Option<usize>, String> {
        let fold = |name: &[u8]| String::from_utf8_lossy(name).trim().to_lowercase();
        let matching = |is_match: &dyn Fn(&[u8]) -> bool| -> Vec<usize> {
            let names = self.names.iter().flatten().enumerate();
            names.filter(|(_, name)| is_match(name)).map(|(index, _)| index).collect()
        };
        let mut found = matching(&|name| name == wanted);
        if found.is_empty() {
            found = matching(&|name| fold(name) == fold(wanted));
        }
        match found[..] {
            [_, _, ..] => Err(format!("{} columns are named {}", found.len(), excerpt(wanted))),
            _ => Ok(found.first().copied()),
        }
    }

    /// For each column of `expected`, its index in this schema. `None` means that the columns need
    /// no reordering.
    fn align(&self, expected: &TableSchema) -> Result<Option<Vec<usize>>, String> {
        let (Some(_), Some(names), false) =
            (&self.names, &expected.names, self.names == expected.names)
        else {
            return Ok(None);
        };
        let found: Result<Option<Vec<_>>, _> =
            names.iter().map(|name| self.find_name(name)).collect();
        let covers_all = |picks: &Vec<usize>| {
            picks.len() == self.width && (0..self.width).all(|index| picks.contains(&index))
        };
        found?.filter(covers_all).map(Some).ok_or_else(|| {
            format!(
                "its columns are {}, and those of the first file {}; --columns picks the common ones",
                self.listed(),
                expected.listed()
            )
        })
    }

    fn listed(&self) -> String {
        let names = self.names.iter().flatten().take(SHOWN_COLUMNS_MAX).map(|name| excerpt(name));
        let more = (self.width > SHOWN_COLUMNS_MAX).then(|| "...".into());
        names.chain(more).collect::<Vec<_>>().join(", ")
    }

    /// The type of the column at `index`, if the file states it.
    pub fn stated_type(&self, index: usize) -> Option<&DataType> {
        self.types.as_ref().map(|types| &types[index]).filter(|kind| !kind.is_null())
    }

    pub fn lacks_types(&self) -> bool {
        self.types.iter().flatten().any(DataType::is_null)
    }

    pub fn take_missing_types(&mut self, other: &TableSchema) {
        for (name, kind) in self.names.iter().flatten().zip(self.types.iter_mut().flatten()) {
            let stated =
                other.find_name(name).ok().flatten().and_then(|index| other.stated_type(index));
            if let Some(stated) = stated.filter(|_| kind.is_null()) {
                *kind = stated.clone();
            }
        }
    }

    /// The column at `index` as a column of an output, if it has a name.
    pub fn column(&self, index: usize) -> Option<Column> {
        let kind = self.stated_type(index).cloned().unwrap_or(DataType::Utf8);
        Some(Column { name: self.names.as_ref()?[index].clone(), kind })
    }

    /// The schema as the value of a property, through which the planner tells the tasks what
    /// columns the first file has.
    pub fn encode(&self) -> String {
        let names = self.names.as_ref().map(|names| Vec::from_iter(names.iter().map(hex::encode)));
        let types =
            self.types.as_ref().map(|all| Vec::from_iter(all.iter().map(DataType::to_string)));
        let flags = [self.dialect.has_quotes, self.binds_width, self.binds_types];
        json!([self.dialect.separator, flags, self.width, names, types]).to_string()
    }

    pub fn decode(text: &str) -> Result<TableSchema> {
        type Texts = Option<Vec<String>>;
        let (separator, [has_quotes, binds_width, binds_types], width, names, types): (
            _,
            [_; 3],
            _,
            Texts,
            Texts,
        ) = serde_json::from_str(text)?;
        let names = names.map(|names| names.iter().map(hex::decode).collect()).transpose()?;
        let types = types.map(|all| all.iter().map(|kind| kind.parse()).collect()).transpose()?;
        Ok(TableSchema {
            dialect: Dialect { separator, has_quotes },
            names,
            width,
            types,
            binds_width,
            binds_types,
        })
    }
}

/// The rows of one piece of a table.
pub struct Table {
    records: Box<dyn Records>,
    pub layout: Layout,
    pub schema: TableSchema,
    row: Row,
    /// For each column, the index of its field in a record. `None` means all fields, in their own
    /// order.
    picks: Option<Vec<usize>>,
    /// How many fields a record may have.
    widths: RangeInclusive<usize>,
}

impl Table {
    /// Returns `None` if the records are not a table's, as for a piece that has no records.
    pub fn new(records: Box<dyn Records>) -> Option<Table> {
        let layout = records.layout()?.clone();
        let schema = TableSchema::of(&layout)?;
        let row = Row::of(schema.dialect);
        Some(Table { records, layout, schema, row, picks: None, widths: 0..=usize::MAX })
    }

    /// Puts the columns in the order of `expected`. Each record must have those in `needed`.
    pub fn aligned(mut self, expected: &TableSchema, needed: &[usize]) -> Result<Table> {
        self.picks = self.schema.align(expected).map_err(|reason| self.refuse_file(reason))?;
        self.widths =
            if expected.binds_width { expected.width..=expected.width } else { at_least(needed) };
        for column in (0..expected.width)
            .filter(|_| expected.binds_types && self.schema.width == expected.width)
        {
            let index = self.picks.as_ref().map_or(column, |picks| picks[column]);
            let own = self.schema.types.as_ref().map_or(&DataType::Utf8, |types| &types[index]);
            let first = expected.stated_type(column).unwrap_or(&DataType::Utf8);
            if own != first && !own.is_null() && *first != DataType::Utf8 {
                let name =
                    excerpt(&expected.column(column).map(|column| column.name).unwrap_or_default());
                return Err(self.refuse_file(format!(
                    "its column {name} is {own}, and the first file's {first}; give --output-columns"
                )));
            }
        }
        Ok(self)
    }

    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if !self.records.advance()? {
            return Ok(false);
        }
        self.row.read(self.records.value());
        let (found, least) = (self.row.width(), self.widths.start());
        match self.widths.contains(&found) {
            true => Ok(true),
            false => {
                Err(self.refuse(format_args!("the record has {found} fields, and needs {least}")))
            }
        }
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.picks.as_ref().map_or(self.row.width(), Vec::len)
    }

    #[inline]
    pub fn field(&self, column: usize) -> Option<&[u8]> {
        self.row.get(self.picks.as_ref().map_or(column, |picks| picks[column]))
    }

    /// The field as a key. In CSV `""` is a null too, since many programs put quotes around
    /// everything.
    #[inline]
    pub fn key_field(&self, column: usize) -> Option<&[u8]> {
        self.field(column).filter(|field| !field.is_empty() || self.schema.types.is_some())
    }

    #[inline]
    pub fn write_row(&self, dialect: Dialect, out: &mut Vec<u8>) {
        dialect.write_row((0..self.width()).map(|column| self.field(column)), out);
    }

    #[inline]
    pub fn offset(&self) -> u64 {
        self.records.offset()
    }

    /// The error for the current record.
    pub fn refuse(&self, reason: impl std::fmt::Display) -> BoxError {
        self.layout.locator.refuse(self.offset(), reason)
    }

    fn refuse_file(&self, reason: String) -> BoxError {
        Fatal::new(format!("{:?}: {reason}", self.layout.locator.file.path)).into()
    }

    /// The records that `compose` makes of the rows. It appends to a key and a value.
    pub fn into_records(
        self,
        compose: impl FnMut(&Table, &mut Vec<u8>, &mut Vec<u8>) -> Result<()> + 'static,
    ) -> Box<dyn Records> {
        Box::new(Composed { table: self, compose, key: Vec::new(), value: Vec::new() })
    }
}

/// Adds to each record the columns that are in the names of its file's directories, such as
/// `year=2024`. A table without a header is left as it is.
pub(super) fn with_partitions(records: Box<dyn Records>) -> Box<dyn Records> {
    let schema = records.layout().and_then(TableSchema::of).filter(|schema| schema.names.is_some());
    let (Some(schema), Some(layout)) = (schema, records.layout()) else { return records };
    let mut added = partitions(&layout.locator.file.path);
    added.retain(|(name, _)| schema.find_name(name.as_bytes()) == Ok(None));
    if added.is_empty() {
        return records;
    }
    let (mut table, mut values) = (Table::new(records).expect("it has a schema"), Vec::new());
    if let Framing::Table { dialect, header: Some(header) } = &mut table.layout.framing {
        for (name, value) in &added {
            dialect.write_row([None, Some(name.as_bytes())], header);
            dialect.write_row([None, value.as_deref().map(str::as_bytes)], &mut values);
        }
    }
    table.into_records(move |table, _, record| {
        [table.records.value(), &values].iter().for_each(|part| record.extend_from_slice(part));
        Ok(())
    })
}

/// The widths of the records that have all these columns.
fn at_least(columns: &[usize]) -> RangeInclusive<usize> {
    columns.iter().max().map_or(0, |last| last + 1)..=usize::MAX
}

/// The records of a table with only these columns, in this order.
pub(super) fn project(
    records: Box<dyn Records>,
    columns: &[String],
    dialect: Dialect,
) -> Result<Box<dyn Records>> {
    let Some(mut table) = Table::new(records) else { return Ok(Box::new(NoRecords)) };
    let picks = match table.schema.find_all(columns) {
        Ok(picks) => picks,
        // An empty file has no header.
        Err(_) if table.schema.names.is_none() && !table.advance()? => {
            return Ok(Box::new(NoRecords));
        }
        Err(reason) => return Err(table.refuse_file(reason)),
    };
    // The header has the names as the user wrote them, so that it is the same for every file.
    let header = table.schema.names.as_ref().map(|names| {
        let name = |(index, typed): (&usize, &String)| match typed.parse::<usize>() {
            Ok(_) => names[*index].clone(),
            Err(_) => typed.clone().into_bytes(),
        };
        let (names, mut header): (Vec<_>, _) =
            (picks.iter().zip(columns).map(name).collect(), vec![]);
        dialect.write_row(names.iter().map(|name| Some(&name[..])), &mut header);
        header
    });
    table.layout.framing = Framing::Table { dialect, header };
    table.widths = at_least(&picks);
    table.picks = Some(picks);
    Ok(table.into_records(move |table, _, value| {
        table.write_row(dialect, value);
        // A row of one null is written as `""`, since readers of CSV skip a blank line.
        dialect.write_field(value.is_empty().then_some(b""), value);
        Ok(())
    }))
}

struct Composed<F> {
    table: Table,
    compose: F,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl<F: FnMut(&Table, &mut Vec<u8>, &mut Vec<u8>) -> Result<()>> Records for Composed<F> {
    fn advance(&mut self) -> Result<bool> {
        self.key.clear();
        self.value.clear();
        Ok(self.table.advance()?
            && (self.compose)(&self.table, &mut self.key, &mut self.value).map(|()| true)?)
    }

    fn key(&self) -> &[u8] {
        &self.key
    }

    fn value(&self) -> &[u8] {
        &self.value
    }

    fn offset(&self) -> u64 {
        self.table.offset()
    }

    fn layout(&self) -> Option<&Layout> {
        Some(&self.table.layout)
    }
}
