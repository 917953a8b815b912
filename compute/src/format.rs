//! How files become records, and records files.
//!
//! A job whose [`Logic`](crate::Logic) names no reader takes each file for what its name and its
//! first bytes say that it is: lines, CSV, TSV, Parquet or a SequenceFile, compressed or not.
//! [`Job::format`](crate::Job::format) and the methods after it overrule that. A mapper then gets:
//!
//! | [`Format`] | Key | Value |
//! | --- | --- | --- |
//! | `Lines` | Empty | The line |
//! | `Csv`, `Tsv` | Empty | The record, which a [`Row`] takes apart. It may span lines. |
//! | `Parquet` | Empty | The row, as a JSON object |
//! | `Sequence` | The key, as text | The value, as text |
//! | `WholeFile` | The path | The stored bytes |
//!
//! ```
//! use keelfs_compute::format::{Format, OutputKind, Row};
//! use keelfs_compute::{Job, Mapper, Output, Result};
//!
//! struct Amounts(Row);
//! impl Mapper for Amounts {
//!     fn map(&mut self, _: &[u8], record: &[u8], out: &mut Output<'_>) -> Result<()> {
//!         self.0.read(record);
//!         out.emit(self.0.get(0).ok_or("no customer")?, self.0.get(1).unwrap_or(b"0"))
//!     }
//! }
//!
//! let mapper = Amounts(Row::new(b','));
//! let job = Job::new("amounts").input("/orders").output("/amounts");
//! let job = job.format(Format::Csv).header(true).columns(["cust", "amount"]);
//! let job = job.output_format(OutputKind::Parquet).output_columns("cust,amount:double");
//! ```
//!
//! A program's own [`InputFormat`] gets a file decompressed if the file's name says how.

#[doc(inline)]
pub use keelfs_codec::file_format::Format;
/// Takes a record of CSV or TSV apart.
///
/// ```
/// use keelfs_compute::format::Row;
///
/// let mut row = Row::new(b',');
/// row.read(b"7,\"say \"\"hi\"\", twice\",");
/// assert_eq!(row.get(1), Some(&b"say \"hi\", twice"[..]));
/// assert_eq!((row.get(2), row.width()), (None, 3));
/// ```
///
#[doc(inline)]
pub use keelfs_codec::row::Row;
#[doc(inline)]
pub use keelfs_formats::input::{
    FixedLength, InputFormat, Layout, Lines, Raw, RawSequence, Source, WholeFiles,
};
#[doc(inline)]
pub use keelfs_formats::output::{OutputFormat, Text};
#[doc(inline)]
pub use keelfs_job_protocol::write_options::OutputKind;
