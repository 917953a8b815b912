//! Sizes, times and attributes as the commands print them.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use keelfs_client::FileKind;
use serde_json::{Value, json};

use super::pathname::Entry;

/// In full, or for people as in `1.5 K`. A whole number of units has no decimal.
pub(super) fn size(bytes: u64, human: bool) -> String {
    if !human || bytes < 1024 {
        return bytes.to_string();
    }
    let unit = |power: u32| 1u64 << (10 * power);
    let mut power = bytes.ilog2() / 10;
    // Rounding must not produce `1024.0 K`.
    power += u32::from(bytes as f64 / unit(power) as f64 >= 1023.95);
    let (unit, letter) = (unit(power), char::from(b" KMGTPE"[power as usize]));
    match bytes % unit {
        0 => format!("{} {letter}", bytes / unit),
        _ => format!("{:.1} {letter}", (bytes as f64 / unit as f64 * 10.0).round() / 10.0),
    }
}

pub(super) fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).expect("the cluster's times lie between the years 1678 and 2262")
}

pub(super) fn time(time: SystemTime, zone: &TimeZone, format: &str) -> String {
    zone.to_datetime(timestamp(time)).strftime(format).to_string()
}

/// Adds a path to a JSON object. One that is not UTF-8 is also given exactly, as `KEY_hex`.
pub(super) fn with_path(mut object: Value, key: &str, path: &Path) -> Value {
    object[key] = path.to_string_lossy().into();
    if path.to_str().is_none() {
        object[format!("{key}_hex")] = hex::encode(path.as_os_str().as_bytes()).into();
    }
    object
}

pub(super) fn kind(kind: FileKind) -> &'static str {
    match kind {
        FileKind::Directory => "directory",
        FileKind::Symlink => "symlink",
        FileKind::Fifo => "fifo",
        FileKind::Socket => "socket",
        FileKind::CharacterDevice => "character device",
        FileKind::BlockDevice => "block device",
        _ => "file",
    }
}

/// The attributes of an entry, without its path.
pub(super) fn attributes(Entry { status, .. }: &Entry) -> Value {
    let object = json!({
        "type": kind(status.kind),
        "length": status.length,
        "mode": format!("{:04o}", status.mode),
        "acl": status.acl.as_ref().map(ToString::to_string),
        "owner": status.owner,
        "group": status.group,
        "replication": status.replication,
        "block_size": status.block_size,
        "modified": timestamp(status.modified).to_string(),
        "accessed": timestamp(status.accessed).to_string(),
        "inode": status.inode,
        "being_written": status.being_written,
    });
    match &status.symlink {
        Some(target) => with_path(object, "target", target),
        None => object,
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use super::*;

    #[test]
    fn human_sizes_round_to_one_decimal() {
        let sizes = [1023, 1024, 1025, 1280, (1 << 20) - 1, 3 << 30, u64::MAX];
        let shown = ["1023", "1 K", "1.0 K", "1.3 K", "1.0 M", "3 G", "16.0 E"];
        assert_eq!(sizes.map(|bytes| size(bytes, true)), shown);
        assert_eq!(size(2048, false), "2048");
    }

    #[test]
    fn json_loses_no_byte_of_a_path() {
        let object = with_path(json!({}), "path", OsStr::from_bytes(b"/\xff").as_ref());
        assert_eq!(object, json!({"path": "/\u{fffd}", "path_hex": "2fff"}));
    }
}
