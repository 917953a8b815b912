//! The kernel's table of mounts, and what it says about a KeelFS mount.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

const KEELFS_TYPE: &[u8] = b"fuse.keelfs";

/// A KeelFS mount.
#[derive(Debug, PartialEq)]
pub struct MountEntry {
    pub point: PathBuf,
    /// The `major:minor` that tells this file system from the others on the machine.
    pub device: String,
    /// The user who mounted it.
    pub uid: u32,
}

impl MountEntry {
    /// The KeelFS mount whose root `dir` is, if any. Another file system mounted on top hides it.
    pub fn find(dir: &Path) -> io::Result<Option<MountEntry>> {
        // Resolving the whole path asks the mount about its root. That fails if the mount's process
        // has died or belongs to another user, so first only the path's parent is resolved.
        let absolute = std::path::absolute(dir)?;
        if let (Some(parent), Some(name)) = (absolute.parent(), absolute.file_name())
            && let Some(entry) = MountEntry::at(&parent.canonicalize()?.join(name))?
        {
            return Ok(Some(entry));
        }
        MountEntry::at(&dir.canonicalize()?)
    }

    /// Like [`MountEntry::find`], for a path that is canonical already. It sends no request to the
    /// mount, and so works on one that is dead or not yet served.
    pub(super) fn at(point: &Path) -> io::Result<Option<MountEntry>> {
        Ok(find_in(&std::fs::read("/proc/self/mountinfo")?, point))
    }
}

/// Searches the lines of `mountinfo`, which read
/// `ID PARENT DEVICE ROOT POINT FLAGS [TAG...] - TYPE SOURCE OPTIONS`.
fn find_in(table: &[u8], point: &Path) -> Option<MountEntry> {
    let lines = table.split(|byte| *byte == b'\n');
    let mut mounts = lines.map(|line| line.split(|byte| *byte == b' ').collect::<Vec<_>>());
    let top = mounts.rfind(|fields| fields.get(4).is_some_and(|field| unescape(field) == point))?;
    let separator = top.iter().position(|field| *field == b"-")?;
    let [KEELFS_TYPE, _, options] = top[separator + 1..] else { return None };
    let mut options = str::from_utf8(options).ok()?.split(',');
    let uid = options.find_map(|option| option.strip_prefix("user_id="))?.parse().ok()?;
    let device = String::from_utf8_lossy(top[2]).into_owned();
    Some(MountEntry { point: point.to_owned(), device, uid })
}

/// The table writes a space, tab, newline or backslash as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                path.push((a - b'0') * 64 + (b - b'0') * 8 + (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                path.push(*byte);
                rest
            }
            [] => return OsString::from_vec(path).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_keelfs_mount_on_top_is_found() {
        let table = b"1 0 0:40 / /a\\040b rw shared:1 - fuse.keelfs keelfs:/ rw,user_id=7\n\
            2 0 0:41 / /c rw - fuse.keelfs keelfs:/ rw,user_id=0\n3 2 0:42 / /c rw - tmpfs none rw\n";
        let found = ["/a b", "/c", "/a"].map(|point| find_in(table, Path::new(point)));
        let entry = MountEntry { point: "/a b".into(), device: "0:40".into(), uid: 7 };
        assert_eq!(found, [Some(entry), None, None]);
    }
}
