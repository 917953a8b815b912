//! Hadoop's messages, generated from `schema/`, and the constants that several modules put in them.

pub(crate) use generated::*;

#[allow(unreachable_pub, unused_qualifications, reason = "generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/keelfs.hadoop.rs"));
}

// Hadoop's checksum types. KeelFS stores only CRC32C.
pub(crate) const NO_CRC: i32 = 0;
pub(crate) const CRC32: i32 = 1;
pub(crate) const CRC32C: i32 = 2;

/// Hadoop's storage type for a disk, which is the only type that KeelFS reports.
pub(crate) const DISK: i32 = 1;

/// The id of the one block pool. Clients only hand it back.
pub(crate) const BLOCK_POOL_ID: &str = "keelfs";
