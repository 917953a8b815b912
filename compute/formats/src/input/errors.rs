//! The errors for input that no attempt could read: the wrong kind of file, or too long a record.

use std::path::Path;

use keelfs_codec::signature::Content;
use keelfs_job_protocol::error::{BoxError, Fatal, Result};
use keelfs_job_protocol::fatal;

/// The error for a record, or a line, of more than `most` bytes.
pub fn too_long(what: &str, most: usize) -> BoxError {
    let message =
        format!("{what} is longer than the limit of {most} bytes, a quarter of the task's memory");
    Fatal::new(message).into()
}

/// Refuses a file whose lines would be junk. With `is_explicit`, the user has said that the file is
/// text, so it is refused only if it is in another known format.
pub(super) fn require_text(path: &Path, content: Content, is_explicit: bool) -> Result<()> {
    match content {
        Content::Empty | Content::Text => Ok(()),
        Content::Binary if is_explicit => Ok(()),
        Content::Binary => {
            fatal!("{path:?} seems to be binary; give --format whole-file, or else --format lines")
        }
        _ => Err(mismatch(path, "text", content)),
    }
}

/// The error for a file that is not in the `expected` format.
pub(super) fn mismatch(path: &Path, expected: &str, found: Content) -> BoxError {
    Fatal::new(format!("{path:?} cannot be read as {expected}: it is {}", name(found))).into()
}

pub(super) fn name(content: Content) -> &'static str {
    match content {
        Content::Empty => "empty",
        Content::Text => "text",
        Content::Compressed(_) => "compressed twice",
        Content::Parquet => "a Parquet file of columns",
        Content::Sequence => "a SequenceFile of the columns key and value",
        Content::Avro => "an Avro file, which `keelfs fs text` turns into lines",
        Content::Foreign(what) => what,
        Content::Binary => "binary",
    }
}
