//! The trait that every writer of part files implements.

use keelfs_job_protocol::error::Result;

/// Turns the records of one task into the bytes of its part file. Each method appends to `out`.
pub trait OutputFormat {
    /// The extension of the part file's name, without the dot, or `None` for no extension.
    fn extension(&self) -> Option<&str> {
        None
    }
    /// Writes what comes before the first record, such as a header.
    fn begin(&mut self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
    /// Writes one record.
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Result<()>;
    /// Writes what comes after the last record, such as a footer.
    fn end(&mut self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
}
