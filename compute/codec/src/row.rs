//! The fields of one record of CSV.

use std::ops::Range;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

/// Encloses a field that holds a separator or a line end.
pub const QUOTE: u8 = b'"';

/// How the fields of a table are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    pub separator: u8,
    pub has_quotes: bool,
}

impl Dialect {
    pub const CSV: Dialect = Dialect { separator: b',', has_quotes: true };
    pub const TSV: Dialect = Dialect { separator: b'\t', has_quotes: true };
    /// Fields with nothing but a tab between them.
    pub const WORDS: Dialect = Dialect { separator: b'\t', has_quotes: false };
    /// A line is one field, since none holds this separator.
    pub const LINES: Dialect = Dialect { separator: b'\n', has_quotes: false };

    /// Appends a record without its line end. `None` is written as nothing, and an empty field as
    /// `""`, which is how databases tell a null from an empty text.
    pub fn write_row<'a>(
        self,
        fields: impl IntoIterator<Item = Option<&'a [u8]>>,
        out: &mut Vec<u8>,
    ) {
        for (at, field) in fields.into_iter().enumerate() {
            out.extend((at > 0).then_some(self.separator));
            self.write_field(field, out);
        }
    }

    #[inline]
    pub fn write_field(self, field: Option<&[u8]>, out: &mut Vec<u8>) {
        let Some(field) = field else { return };
        let is_special = |byte: &u8| [self.separator, QUOTE, b'\n', b'\r'].contains(byte);
        if !self.has_quotes || !(field.is_empty() || field.iter().any(is_special)) {
            return out.extend_from_slice(field);
        }
        out.push(QUOTE);
        let start = out.len();
        out.resize(start + 2 * field.len(), 0);
        let (_, _, written) = csv_core::quote(field, &mut out[start..], QUOTE, b'\\', true);
        out.truncate(start + written);
        out.push(QUOTE);
    }
}

/// A `Row` reuses its buffers, so keep one for all the records of a task.
pub struct Row {
    dialect: Dialect,
    parser: Box<Reader>,
    bytes: Vec<u8>,
    fields: Vec<Option<Range<usize>>>,
}

impl Row {
    /// Makes an empty row, for reading records that have `separator` between their fields.
    pub fn new(separator: u8) -> Row {
        Row::of(Dialect { separator, has_quotes: true })
    }

    #[doc(hidden)]
    pub fn of(dialect: Dialect) -> Row {
        let parser = Box::new(ReaderBuilder::new().delimiter(dialect.separator).build());
        Row { dialect, parser, bytes: Vec::new(), fields: Vec::new() }
    }

    /// Splits `record` into fields, which replace those of the previous record. `record` must not
    /// include its line end.
    #[inline]
    pub fn read(&mut self, mut record: &[u8]) {
        self.fields.clear();
        // The copy also serves as the parser's output buffer, since a record without its quotes is
        // no longer than with them.
        record.clone_into(&mut self.bytes);
        let mut start = 0;
        if !self.dialect.has_quotes || memchr::memchr(QUOTE, record).is_none() {
            for end in memchr::memchr_iter(self.dialect.separator, record).chain([record.len()]) {
                self.fields.push((start < end).then_some(start..end));
                start = end + 1;
            }
            return;
        }
        self.bytes.push(0);
        self.parser.reset();
        let (mut end, mut is_quoted) = (0, record[0] == QUOTE);
        loop {
            let (result, read, written) = self.parser.read_field(record, &mut self.bytes[end..]);
            (record, end) = (&record[read..], end + written);
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::Field { record_end } => {
                    self.fields.push((start < end || is_quoted).then_some(start..end));
                    (start, is_quoted) = (end, record.starts_with(&[QUOTE]));
                    if record_end {
                        return;
                    }
                }
                ReadFieldResult::OutputFull | ReadFieldResult::End => return,
            }
        }
    }

    /// The field at `index`, from 0, without its quotes. It is `None` if there is no such field, or
    /// nothing at all between its separators.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        Some(&self.bytes[self.fields.get(index)?.clone()?])
    }

    /// Leaves only the fields at these indexes, in this order.
    #[inline]
    #[doc(hidden)]
    pub fn keep(&mut self, indexes: &[usize]) {
        self.fields =
            indexes.iter().map(|index| self.fields.get(*index).cloned().flatten()).collect();
    }

    /// How many fields there are.
    #[inline]
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    /// Each field in turn, as from [`get`](Row::get).
    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = Option<&[u8]>> {
        (0..self.width()).map(|index| self.get(index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_is_read_back_with_nulls_and_empty_texts_apart() {
        let fields = [None, Some(&b""[..]), Some(b"a,\"b\"\r\n"), Some(b" c "), Some(b"\""), None];
        let mut row = Row::new(b',');
        for width in 1..=fields.len() {
            let mut record = Vec::new();
            Dialect::CSV.write_row(fields[..width].iter().copied(), &mut record);
            row.read(&record);
            assert_eq!(Vec::from_iter(row.fields()), fields[..width]);
        }
    }
}
