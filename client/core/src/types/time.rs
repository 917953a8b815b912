//! Times as the cluster stores them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use keelfs_proto::{Result, fail};

/// Nanoseconds since 1970, which cover the years 1678 to 2262. It is half the size of a
/// `SystemTime`, and a mount keeps three for every inode that the kernel knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// Fails if `time` is out of range.
    pub fn exact(time: SystemTime) -> Result<Timestamp> {
        let nanoseconds = match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        match nanoseconds.try_into() {
            Ok(nanoseconds) => Ok(Timestamp(nanoseconds)),
            Err(_) => fail!(InvalidInput, "times must lie between the years 1678 and 2262"),
        }
    }

    /// A time out of range becomes the nearest in range, as on a local file system.
    pub fn nearest(time: SystemTime) -> Timestamp {
        let limit = if time < UNIX_EPOCH { -i64::MAX } else { i64::MAX };
        Timestamp::exact(time).unwrap_or(Timestamp(limit))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(Timestamp(nanoseconds): Timestamp) -> SystemTime {
        let distance = Duration::from_nanos(nanoseconds.unsigned_abs());
        if nanoseconds < 0 { UNIX_EPOCH - distance } else { UNIX_EPOCH + distance }
    }
}
