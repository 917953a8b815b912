//! The trait that every writer of part files implements.

use keelfs_job_protocol::error::Result;

/// Turns the records of one task into the bytes of its part file. Each method appends to `out`.
pub trait OutputFormat {
    /// What follows the dot in the part file's name, if it has one.
    fn extension(&self) -> Option<&str> {
        None
    }
    /// Comes before the first record.
    fn begin(&mut self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
    /// Writes one record.
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Result<()>;
    /// Comes after the last record.
    fn end(&mut self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
}
