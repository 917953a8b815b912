//! The cursor through which every stage of a task reads its records.

use keelfs_job_protocol::error::Result;

use super::layout::Layout;

/// A cursor over records. It starts before the first.
pub trait Records {
    /// Moves to the next record, and returns whether there is one.
    fn advance(&mut self) -> Result<bool>;
    /// The current record's key.
    fn key(&self) -> &[u8];
    /// The current record's value.
    fn value(&self) -> &[u8];
    /// The offset at which the current record starts in its file, if the record comes from a file.
    fn offset(&self) -> u64 {
        0
    }
    /// What a built-in input format knows of the file that these records come from. A cursor that
    /// wraps another may return the inner cursor's layout.
    fn layout(&self) -> Option<&Layout> {
        None
    }
}

/// The records of a piece that has none, because the file's first piece reads all of the file.
pub struct NoRecords;

impl Records for NoRecords {
    fn advance(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn key(&self) -> &[u8] {
        &[]
    }

    fn value(&self) -> &[u8] {
        &[]
    }
}
