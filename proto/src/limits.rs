//! The ceilings that clients and servers agree on. `docs/reference/limits.md` lists them for users.
//!
//! The state machine enforces several of these, so replaying an old log depends on them: changing
//! one takes a new feature level.

use std::time::Duration;

/// How long a reader waits for one replica before it asks another too, unless the cluster says
/// otherwise.
pub const HEDGE_AFTER_DEFAULT: Duration = Duration::from_millis(100);
/// Bytes in one name, also of a user, a group or an extended attribute.
pub const NAME_BYTES_MAX: usize = 255;
/// Bytes in a path.
pub const PATH_BYTES_MAX: usize = 8192;
/// Names in a path.
pub const PATH_DEPTH_MAX: usize = 1000;
/// Bytes in the target of a symbolic link.
pub const SYMLINK_BYTES_MAX: usize = 4095;
/// Symbolic links followed for one path.
pub const SYMLINK_HOPS_MAX: u32 = 40;
/// Names of one file.
pub const LINKS_MAX: u32 = 65_000;
/// Bytes in the value of one extended attribute.
pub const XATTR_VALUE_BYTES_MAX: usize = 64 * 1024;
/// Extended attributes on one inode.
pub const XATTRS_MAX: usize = 128;
/// Entries in an access ACL, and in a default ACL, with the three or four that a mode shows.
pub const ACL_ENTRIES_MAX: usize = 32;
/// Bytes in all the names of an access ACL, or of a default ACL. The reply to a change holds up to
/// 16 statuses with their ACLs, and must fit into one row of the retry cache.
pub const ACL_NAME_BYTES_MAX: usize = 4096;
/// Snapshots of one directory.
pub const DIRECTORY_SNAPSHOTS_MAX: u32 = 10_000;
/// Snapshots in the cluster, of those that users take. Administrators may take
/// [`DIRECTORY_SNAPSHOTS_MAX`] more, so that no user can stop their schedules and backups.
pub const SNAPSHOTS_MAX: u64 = 250_000;
/// Directories with a schedule of snapshots.
pub const SCHEDULES_MAX: u64 = 10_000;
/// The shortest time between two snapshots of a schedule.
pub const SCHEDULE_INTERVAL_MIN: Duration = Duration::from_secs(1);
/// The longest time between two snapshots of a schedule.
pub const SCHEDULE_INTERVAL_MAX: Duration = Duration::from_secs(366 * 24 * 3600);
/// Changes in the diff of two snapshots.
pub const DIFF_CHANGES_MAX: usize = 2_000_000;
/// Bytes in all the paths of such a diff.
pub const DIFF_BYTES_MAX: usize = 512 << 20;
/// Copies of a block.
pub const REPLICATION_MAX: u32 = 32;
/// The smallest block size. Every block size is a multiple of the checksum chunk.
pub const BLOCK_BYTES_MIN: u64 = 1024;
/// The largest block size.
pub const BLOCK_BYTES_MAX: u64 = 2 << 30;
/// The length of a file.
pub const FILE_BYTES_MAX: u64 = i64::MAX as u64;
/// Extents in one file.
pub const FILE_EXTENTS_MAX: u64 = 1 << 20;
/// Locked ranges in one file.
pub const FILE_LOCKS_MAX: usize = 1024;
/// Extents, seals or sources in one change.
pub const CHANGE_ITEMS_MAX: usize = 4096;
/// Bytes that one step of a rewrite holds in memory.
pub const REWRITE_STEP_BYTES: u64 = 4 << 20;
/// Extents in such a step: a quarter of what a change may examine, since overwrites can split them.
pub const REWRITE_STEP_EXTENTS: usize = CHANGE_ITEMS_MAX / 4;
/// Extents that one concat moves.
pub const CONCAT_EXTENTS_MAX: u64 = 65_536;
/// Entries in a page of a listing, and extents in a page of a layout.
pub const PAGE_ITEMS_MAX: usize = 1000;
/// Bytes in one encoded call.
pub const CALL_BYTES_MAX: usize = 1 << 20;
/// Bytes in one gRPC message.
pub const MESSAGE_BYTES_MAX: usize = 16 << 20;
/// Data bytes in one packet.
pub const PACKET_BYTES_MAX: usize = 1 << 20;
/// Data and checksum bytes in one packet from a Hadoop writer, as in HDFS.
pub const HADOOP_PACKET_BYTES_MAX: usize = 16 << 20;
/// Bytes in a request or reply on the data port, packets aside.
pub const FRAME_BYTES_MAX: usize = 256 * 1024;
/// Ranges in one read request.
pub const READ_RANGES_MAX: usize = 1024;
/// NameNodes in the group, with those that are being added.
pub const MEMBERS_MAX: usize = 7;
/// Bytes in a token, which travels in a header.
pub const TOKEN_BYTES_MAX: usize = 8000;
/// How long a task's token lasts. It is the only token that may outlive the one that it was
/// obtained with.
pub const TASK_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// The most issued tokens that the cluster keeps on record.
pub const TOKENS_MAX: u64 = 100_000;
/// How long a client may retry a change. The retry cache keeps replies for twice as long.
pub const RETRY_TIME_MAX: Duration = Duration::from_secs(30 * 60);

/// Whether a user or a group of this name can own files.
pub fn is_principal_name(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len()) && !name.contains(char::is_control)
}

/// Fails unless a file can have blocks of this size.
pub fn check_block_size(size: u64) -> crate::Result<()> {
    let is_whole = size.is_multiple_of(crate::checksum::CHUNK_BYTES as u64);
    if !(BLOCK_BYTES_MIN..=BLOCK_BYTES_MAX).contains(&size) || !is_whole {
        crate::fail!(
            InvalidInput,
            "a block size is a multiple of 512 from 1 KiB to 2 GiB, not {size}"
        );
    }
    Ok(())
}

/// How long the holder of a directory lease has to give it back, from its recall. The leader then
/// breaks the lease, and whatever the holder had queued is lost.
pub const RECALL_TIME_MAX: Duration = Duration::from_secs(8);
/// The most changes that the holder of a directory lease sends in one call.
pub const QUEUED_CHANGES_MAX: usize = 128;
/// The most files that one of those changes closes.
pub const QUEUED_CLOSES_MAX: usize = 64;
/// The most inode numbers that a directory lease has set aside at one time.
pub const LEASED_NUMBERS_MAX: u32 = 8192;
