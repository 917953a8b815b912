//! A part file in Parquet. Fields are gathered as text, and converted to their columns' types in
//! batches.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::builder::{ArrayBuilder, StringBuilder};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use keelfs_codec::compression::Codec;
use keelfs_job_protocol::error::{Fatal, Result};
use keelfs_job_protocol::excerpt::excerpt;
use keelfs_job_protocol::fatal;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::fields::FieldParser;
use super::format::OutputFormat;
use crate::number_padding::without_number_padding;

const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 4 << 20;
/// A row group is held in memory until it is complete. It ends at this size, or at an eighth of the
/// task's memory if that is less.
const ROW_GROUP_BYTES_MAX: u64 = 128 << 20;

pub(super) struct ParquetFile {
    fields: FieldParser,
    schema: SchemaRef,
    texts: Vec<StringBuilder>,
    text_bytes: usize,
    writer: ArrowWriter<Vec<u8>>,
    row_group_bytes: usize,
}

impl ParquetFile {
    pub(super) fn new(
        fields: FieldParser,
        codec: Option<Codec>,
        memory: u64,
    ) -> Result<ParquetFile> {
        let compression = match codec {
            None | Some(Codec::HadoopSnappy | Codec::FramedSnappy) => Compression::SNAPPY,
            Some(Codec::Gzip | Codec::Deflate) => Compression::GZIP(<_>::default()),
            Some(Codec::Zstd) => Compression::ZSTD(<_>::default()),
            Some(Codec::Lz4 | Codec::HadoopLz4) => Compression::LZ4_RAW,
            Some(Codec::Bzip2 | Codec::Xz) => fatal!("Parquet has snappy, gzip, zstd and lz4"),
        };
        if fields.columns.is_empty() {
            fatal!("Parquet output needs --output-columns, such as name,total:double");
        }
        let columns = fields.columns.iter();
        let columns =
            columns.map(|c| Field::new(String::from_utf8_lossy(&c.name), c.kind.clone(), true));
        let schema = Arc::new(Schema::new(Vec::from_iter(columns)));
        let properties = WriterProperties::builder().set_compression(compression).build();
        Ok(ParquetFile {
            texts: fields.columns.iter().map(|_| StringBuilder::new()).collect(),
            text_bytes: 0,
            writer: ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))?,
            row_group_bytes: ROW_GROUP_BYTES_MAX.min(memory / 8) as usize,
            fields,
            schema,
        })
    }

    fn write_batch(&mut self, out: &mut Vec<u8>) -> Result<()> {
        // Without this, what cannot be converted would become null.
        let options = CastOptions { safe: false, ..CastOptions::default() };
        let convert = |(texts, field): (&mut StringBuilder, &Arc<Field>)| {
            cast_with_options(&texts.finish(), field.data_type(), &options).map_err(|error| {
                Fatal::new(format!("the output column {:?}: {error:.300}", field.name()))
            })
        };
        let arrays: Result<_, _> =
            self.texts.iter_mut().zip(self.schema.fields()).map(convert).collect();
        self.writer.write(&RecordBatch::try_new(self.schema.clone(), arrays?)?)?;
        if self.writer.memory_size() > self.row_group_bytes {
            self.writer.flush()?;
        }
        self.text_bytes = 0;
        out.append(self.writer.inner_mut());
        Ok(())
    }
}

impl OutputFormat for ParquetFile {
    fn extension(&self) -> Option<&str> {
        Some("parquet")
    }

    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let row = self.fields.read(key, value)?;
        for ((field, texts), column) in row.fields().zip(&mut self.texts).zip(self.schema.fields())
        {
            let field =
                field.filter(|bytes| !bytes.is_empty() || *column.data_type() == DataType::Utf8);
            let field = if column.data_type().is_integer() {
                field.map(without_number_padding)
            } else {
                field
            };
            let Ok(text) = field.map(str::from_utf8).transpose() else {
                let (name, text) = (column.name(), excerpt(field.unwrap_or_default()));
                fatal!(
                    "the output column {name:?}: {text} is not UTF-8, as Parquet's text must be"
                );
            };
            // A time in a column of dates is refused, since the conversion would silently move it
            // to its day in UTC.
            if let Some(time) =
                text.filter(|text| *column.data_type() == DataType::Date32 && text.contains(':'))
            {
                fatal!(
                    "the output column {:?}: {} is no date",
                    column.name(),
                    excerpt(time.as_bytes())
                );
            }
            texts.append_option(text);
        }
        self.text_bytes += key.len() + value.len();
        let is_full = self.texts[0].len() >= BATCH_ROWS || self.text_bytes >= BATCH_BYTES;
        if is_full { self.write_batch(out) } else { Ok(()) }
    }

    fn end(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.write_batch(out)?;
        self.writer.finish()?;
        out.append(self.writer.inner_mut());
        Ok(())
    }
}
