//! The limits on what one change may ask for.

use keelfs_proto::limits::{
    BLOCK_BYTES_MAX, CHANGE_ITEMS_MAX, FILE_BYTES_MAX, NAME_BYTES_MAX, REPLICATION_MAX,
};
use keelfs_proto::wire::Extent;
use keelfs_proto::{Result, fail};

pub(crate) fn check_extent(extent: &Extent) -> Result<()> {
    if extent.length == 0 || extent.block_offset.saturating_add(extent.length) > BLOCK_BYTES_MAX {
        fail!(InvalidInput, "an extent must be within a block, and not empty");
    }
    check_length(extent.offset.saturating_add(extent.length))
}

pub(crate) fn check_length(length: u64) -> Result<()> {
    if length > FILE_BYTES_MAX {
        fail!(LimitExceeded, "a file holds at most {FILE_BYTES_MAX} bytes");
    }
    Ok(())
}

pub(crate) fn check_count(items: usize) -> Result<()> {
    if items > CHANGE_ITEMS_MAX {
        fail!(
            LimitExceeded,
            "one change names at most {CHANGE_ITEMS_MAX} extents, blocks or files"
        );
    }
    Ok(())
}

pub(crate) fn check_replication(replication: u32) -> Result<()> {
    if !(1..=REPLICATION_MAX).contains(&replication) {
        fail!(InvalidInput, "replication is from 1 to {REPLICATION_MAX}, not {replication}");
    }
    Ok(())
}

/// Call this before any error that quotes the name, since errors are stored in the retry cache.
pub(crate) fn check_snapshot_name_length(name: &str) -> Result<()> {
    if name.len() > NAME_BYTES_MAX {
        fail!(NameTooLong, "a snapshot's name is limited to {NAME_BYTES_MAX} bytes");
    }
    Ok(())
}
