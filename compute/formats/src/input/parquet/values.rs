//! Parquet's values as text.
//!
//! Arrow's JSON encoders do the work, except where they would change a value or refuse a common
//! one: they write NaN and the infinities as null, a date that is out of range as an error message,
//! and no map whose keys are not strings.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, MapArray, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_json::writer::{NullableEncoder, make_encoder};
use arrow_json::{Encoder, EncoderFactory, EncoderOptions};
use arrow_schema::{ArrowError, DataType, FieldRef};
use parking_lot::Mutex;

use crate::input::rendering::Rendering;

/// A column that goes into each record.
pub(super) struct ChosenColumn {
    pub(super) name: String,
    pub(super) kind: DataType,
    pub(super) origin: Origin,
}

/// Where a column's values come from. The numbers are positions in a batch.
pub(super) enum Origin {
    Column(usize),
    Uuid(usize),
    Partition(Option<String>),
}

pub(super) struct Renderer {
    columns: Vec<ChosenColumn>,
    rendering: Rendering,
    options: EncoderOptions,
    fault: Fault,
}

/// Why a value could not be rendered. Arrow's encoders cannot return an error, so they leave it
/// here.
type Fault = Arc<Mutex<Option<String>>>;

impl Renderer {
    pub(super) fn new(columns: Vec<ChosenColumn>, rendering: Rendering) -> Renderer {
        let fault = Fault::default();
        let options = EncoderOptions::default()
            .with_explicit_nulls(true)
            .with_encoder_factory(Arc::new(Exact(fault.clone())));
        Renderer { columns, rendering, options, fault }
    }

    /// Appends a record for each row to `text`, and where each ends to `bounds`.
    pub(super) fn render(
        &self,
        batch: &RecordBatch,
        text: &mut Vec<u8>,
        bounds: &mut Vec<usize>,
    ) -> Result<(), String> {
        let arrays = batch.schema_ref().fields().iter().zip(batch.columns());
        let encoders: Result<Vec<_>, _> =
            arrays.map(|(field, array)| make_encoder(field, array, &self.options)).collect();
        let mut encoders = encoders.map_err(|error| error.to_string())?;
        let quoted = |text: Option<&str>| serde_json::Value::from(text).to_string().into_bytes();
        let names: Vec<_> = self.columns.iter().map(|column| quoted(Some(&column.name))).collect();
        let mut json = Vec::new();
        for row in 0..batch.num_rows() {
            for (at, column) in self.columns.iter().enumerate() {
                json.clear();
                match &column.origin {
                    Origin::Partition(value) => json = quoted(value.as_deref()),
                    Origin::Column(position) => encode(&mut encoders[*position], row, &mut json),
                    Origin::Uuid(position) => {
                        encode(&mut encoders[*position], row, &mut json);
                        let dashes = if json == b"null" { &[][..] } else { &[21, 17, 13, 9] };
                        dashes.iter().for_each(|at| json.insert(*at, b'-'));
                    }
                }
                self.append(at, &names[at], &json, text).map_err(|error| error.to_string())?;
            }
            if let Some(fault) = self.fault.lock().take() {
                return Err(fault);
            }
            text.extend(matches!(self.rendering, Rendering::Json).then_some(b'}'));
            bounds.push(text.len());
        }
        Ok(())
    }

    /// Adds the value of column number `at`, which is given as JSON, to a record.
    fn append(
        &self,
        at: usize,
        name: &[u8],
        json: &[u8],
        text: &mut Vec<u8>,
    ) -> serde_json::Result<()> {
        let Rendering::Table(dialect) = self.rendering else {
            text.push(if at == 0 { b'{' } else { b',' });
            [name, b":", json].iter().for_each(|part| text.extend_from_slice(part));
            return Ok(());
        };
        text.extend((at > 0).then_some(dialect.separator));
        match json {
            b"null" => {}
            [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => {
                dialect.write_field(Some(plain), text)
            }
            [b'"', ..] => {
                dialect.write_field(Some(serde_json::from_slice::<String>(json)?.as_bytes()), text);
            }
            _ => dialect.write_field(Some(json), text),
        }
        Ok(())
    }
}

fn encode(encoder: &mut NullableEncoder<'_>, row: usize, out: &mut Vec<u8>) {
    if encoder.is_null(row) { out.extend_from_slice(b"null") } else { encoder.encode(row, out) }
}

/// Supplies the encoders that replace Arrow's where those would change a value.
#[derive(Debug)]
struct Exact(Fault);

impl EncoderFactory for Exact {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            kind if kind.is_floating() || kind.is_temporal() => Box::new(Formatted {
                formatter: ArrayFormatter::try_new(
                    array,
                    &FormatOptions::new().with_display_error(false),
                )?,
                field,
                array,
                text: String::new(),
                fault: self.0.clone(),
            }),
            DataType::Map(..) => {
                let map = array.as_map();
                let [key, value] = &map.entries().fields()[..] else { return Ok(None) };
                let keys = make_encoder(key, map.keys(), options)?;
                Box::new(Entries { map, keys, values: make_encoder(value, map.values(), options)? })
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// Encodes a floating-point number, a date or a time.
struct Formatted<'a> {
    formatter: ArrayFormatter<'a>,
    field: &'a FieldRef,
    array: &'a dyn Array,
    text: String,
    fault: Fault,
}

impl Encoder for Formatted<'_> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        self.text.clear();
        if let Err(error) = self.formatter.value(index).write(&mut self.text) {
            match infinity(&self.array.slice(index, 1)) {
                Some(word) => word.clone_into(&mut self.text),
                None => {
                    *self.fault.lock() =
                        Some(format!("the column {:?}: {error}", self.field.name()))
                }
            }
        }
        // These are the words that Python, DuckDB and JavaScript use.
        let parts = match self.text.as_str() {
            "inf" => ["Infinity", "", ""],
            "-inf" => ["-Infinity", "", ""],
            text if self.array.data_type().is_floating() => [text, "", ""],
            text => ["\"", text, "\""],
        };
        parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    }
}

/// The word for an infinite date or time. DuckDB and PostgreSQL store those as the ends of the
/// integers' range.
fn infinity(value: &dyn Array) -> Option<&'static str> {
    let stored =
        arrow_cast::cast(value, &DataType::Int64).ok()?.as_primitive::<Int64Type>().value(0);
    let end = if *value.data_type() == DataType::Date32 { i32::MAX.into() } else { i64::MAX };
    (stored >= end).then_some("infinity").or((stored <= -end).then_some("-infinity"))
}

/// Encodes a map as an object. A key that is not a string is put in quotes.
struct Entries<'a> {
    map: &'a MapArray,
    keys: NullableEncoder<'a>,
    values: NullableEncoder<'a>,
}

impl Encoder for Entries<'_> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        let (offsets, mut key) = (self.map.value_offsets(), Vec::new());
        out.push(b'{');
        for entry in offsets[index]..offsets[index + 1] {
            out.extend((entry > offsets[index]).then_some(b','));
            key.clear();
            encode(&mut self.keys, entry as usize, &mut key);
            if !key.starts_with(b"\"") {
                key = serde_json::Value::from(String::from_utf8_lossy(&key)).to_string().into();
            }
            out.extend_from_slice(&key);
            out.push(b':');
            encode(&mut self.values, entry as usize, out);
        }
        out.push(b'}');
    }
}
