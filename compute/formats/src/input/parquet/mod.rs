//! The rows of a Parquet file, as JSON objects or as CSV. A piece owns the row groups whose middles
//! lie in it, and reads only the chosen columns.

mod chunks;
mod values;

use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use chunks::Chunks;
use keelfs_job_protocol::error::{Fatal, Result};
use keelfs_job_protocol::fatal;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::schema::types::ColumnDescPtr;
use values::{ChosenColumn, Origin, Renderer};

use super::layout::{Locator, OffsetUnit};
use super::partitions::partitions;
use super::rendering::Rendering;
use super::{Layout, Records, Source, TableSchema};

/// Rows are decoded in batches of about this many bytes, and of at most `BATCH_ROWS_MAX` rows.
const BATCH_BYTES: i64 = 4 << 20;
const BATCH_ROWS_MAX: i64 = 256;

pub(super) fn open(
    source: Source,
    columns: &[String],
    rendering: Rendering,
) -> Result<Box<dyn Records>> {
    let (path, piece) = (source.path(), source.piece());
    if source.is_compressed() {
        fatal!("{path:?} is Parquet within a compressed file; decompress it");
    }
    let file = Chunks::new(source.file.clone());
    let metadata = load_metadata(&file.uncounted()).map_err(|error| file.failed(error))?;
    let (chosen, roots) =
        choose(&metadata, path, columns).map_err(|e| Fatal::new(format!("{path:?}: {e}")))?;

    let (mut groups, mut first_rows, mut row, mut row_bytes) = (Vec::new(), Vec::new(), 0, 1);
    for (index, group) in metadata.metadata().row_groups().iter().enumerate() {
        if piece.contains(&middle(group).min(source.file.length - 1)) && group.num_rows() > 0 {
            groups.push(index);
            first_rows.push(row..row + group.num_rows() as u64);
            row_bytes = row_bytes.max(decoded_bytes(group) / group.num_rows());
        }
        row += group.num_rows().max(0) as u64;
    }
    let mask = ProjectionMask::roots(metadata.parquet_schema(), roots);
    let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata)
        .with_projection(mask)
        .with_row_groups(groups)
        .with_batch_size((BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS_MAX) as usize)
        .build()
        .map_err(|error| file.failed(error))?;
    let framing = rendering.framing(chosen.iter().map(|column| column.name.as_str()));
    let mut layout = Layout::new(framing, Locator::new(&source, OffsetUnit::Rows));
    layout.types = Some(chosen.iter().map(|column| column.kind.clone()).collect());
    Ok(Box::new(Rows {
        file,
        batches,
        renderer: Renderer::new(chosen, rendering),
        layout,
        numbers: first_rows.into_iter().flatten(),
        number: 0,
        text: Vec::new(),
        bounds: vec![0],
        next: 1,
    }))
}

fn load_metadata(file: &Chunks) -> Result<ArrowReaderMetadata, ParquetError> {
    // Arrow's writers record their own types beside Parquet's. Those are ignored, since they would
    // only give the same values different forms.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let metadata = ArrowReaderMetadata::load(file, options.clone())?;
    let leaves = metadata.parquet_schema().columns();
    if leaves.iter().all(|leaf| leaf.physical_type() != Type::INT96) {
        return Ok(metadata);
    }
    let leaves = &mut leaves.iter();
    let fields: Vec<_> =
        metadata.schema().fields().iter().map(|f| in_microseconds(f, leaves)).collect();
    let options = options.with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)
}

/// Has the INT96 timestamps that Spark and Hive write read as microseconds. As nanoseconds, which
/// is the library's default, a date such as 9999-12-31 would wrap around.
fn in_microseconds(field: &FieldRef, leaves: &mut std::slice::Iter<'_, ColumnDescPtr>) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|f| in_microseconds(f, leaves)).collect())
        }
        DataType::List(item) => DataType::List(in_microseconds(item, leaves)),
        DataType::Map(entries, sorted) => DataType::Map(in_microseconds(entries, leaves), *sorted),
        kind => match leaves.next().map(|leaf| leaf.physical_type()) {
            Some(Type::INT96) => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ => kind.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}

/// The columns of a record, and the sorted indexes of the file's columns that they need.
fn choose(
    metadata: &ArrowReaderMetadata,
    path: &Path,
    wanted: &[String],
) -> Result<(Vec<ChosenColumn>, Vec<usize>), String> {
    let (fields, schema) = (metadata.schema().fields(), metadata.parquet_schema());
    let mut partitions = partitions(path);
    partitions.retain(|(name, _)| fields.find(name).is_none());
    let own = fields.iter().map(|field| field.name().as_str());
    let table = TableSchema::named(own.chain(partitions.iter().map(|(name, _)| name.as_str())));
    let picks =
        if wanted.is_empty() { (0..table.width).collect() } else { table.find_all(wanted)? };
    let roots: Vec<_> = (0..fields.len()).filter(|index| picks.contains(index)).collect();
    for (index, leaf) in schema.columns().iter().enumerate() {
        // The library would drop the months of an interval.
        if leaf.converted_type() == ConvertedType::INTERVAL
            && roots.contains(&schema.get_column_root_idx(index))
        {
            return Err(format!(
                "the column {} holds intervals; leave it out with --columns",
                leaf.path()
            ));
        }
    }
    let column = |(at, index): (usize, &usize)| {
        let (name, kind, origin) = match roots.binary_search(index) {
            Ok(position) => {
                let info = schema.root_schema().get_fields()[*index].get_basic_info();
                let origin = match info.logical_type_ref() {
                    Some(LogicalType::Uuid) => Origin::Uuid(position),
                    _ => Origin::Column(position),
                };
                (fields[*index].name(), plain_type(fields[*index].data_type()), origin)
            }
            Err(_) => {
                let (name, value) = &partitions[index - fields.len()];
                (name, DataType::Null, Origin::Partition(value.clone()))
            }
        };
        // A mapper looks for the name as the user wrote it.
        let typed = wanted.get(at).filter(|typed| typed.parse::<usize>().is_err());
        ChosenColumn { name: typed.unwrap_or(name).clone(), kind, origin }
    };
    Ok((picks.iter().enumerate().map(column).collect(), roots))
}

/// The type that a column keeps when it is written again from its text.
fn plain_type(kind: &DataType) -> DataType {
    let survives = kind.is_numeric()
        || kind.is_temporal()
        || matches!(kind, DataType::Boolean | DataType::Null);
    if survives { kind.clone() } else { DataType::Utf8 }
}

/// About how large a row group is in memory. A dictionary can make its texts far smaller in the
/// file, and recent writers record their true size.
fn decoded_bytes(group: &RowGroupMetaData) -> i64 {
    let texts =
        group.columns().iter().filter_map(|column| column.unencoded_byte_array_data_bytes());
    texts.fold(0, i64::saturating_add).max(group.total_byte_size())
}

fn middle(group: &RowGroupMetaData) -> u64 {
    let start = group.columns().first().map_or(0, |column| column.data_page_offset());
    start.saturating_add(group.compressed_size() / 2).max(0) as u64
}

struct Rows<N> {
    file: Chunks,
    batches: ParquetRecordBatchReader,
    renderer: Renderer,
    layout: Layout,
    /// The numbers of the piece's remaining rows within the file, from 0.
    numbers: N,
    number: u64,
    /// The records of the current batch, one after another.
    text: Vec<u8>,
    /// The offsets in `text` at which those records start and end.
    bounds: Vec<usize>,
    /// The index in `bounds` of the end of the next record.
    next: usize,
}

impl<N: Iterator<Item = u64>> Rows<N> {
    fn render(&mut self, batch: &RecordBatch) -> Result<()> {
        self.text.clear();
        self.bounds.truncate(1);
        self.next = 1;
        let rendered = self.renderer.render(batch, &mut self.text, &mut self.bounds);
        rendered.map_err(|reason| {
            let row = self.numbers.nth(self.bounds.len() - 1).unwrap_or(self.number);
            self.layout.locator.refuse(row, reason)
        })
    }
}

impl<N: Iterator<Item = u64>> Records for Rows<N> {
    fn advance(&mut self) -> Result<bool> {
        while self.next == self.bounds.len() {
            match self.batches.next() {
                Some(batch) => self.render(&batch.map_err(|error| self.file.failed(error))?)?,
                None if self.numbers.next().is_none() => return Ok(false),
                None => return Err(self.file.failed("it has fewer rows than its footer says")),
            }
        }
        self.number = self
            .numbers
            .next()
            .ok_or_else(|| self.file.failed("it has more rows than its footer says"))?;
        self.next += 1;
        Ok(true)
    }

    fn key(&self) -> &[u8] {
        &[]
    }

    fn value(&self) -> &[u8] {
        &self.text[self.bounds[self.next.saturating_sub(2)]..self.bounds[self.next - 1]]
    }

    fn offset(&self) -> u64 {
        self.number
    }

    fn layout(&self) -> Option<&Layout> {
        Some(&self.layout)
    }
}
