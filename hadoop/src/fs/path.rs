//! Checking Hadoop's paths, and turning them into native targets.

use bytes::Bytes;
use keelfs_client_core::{InodeId, Target};
use keelfs_proto::limits::NAME_BYTES_MAX;
use keelfs_proto::paths::SNAPSHOT_DIR;

use crate::exception::{Result, sanitize, throw};

/// HDFS's prefix for naming a file by its id. An inode's number follows, and perhaps a path from
/// that inode.
const BY_INODE: &str = "/.reserved/.inodes/";

/// The target for `path` itself, even if it is a symbolic link.
pub(crate) fn named(path: &str) -> Result<Target> {
    if !path.starts_with('/') || path.split('/').any(|name| name == "." || name == "..") {
        throw!(
            InvalidPath,
            "Invalid path name {}: it must be absolute, without `.` or `..`",
            sanitize(path)
        );
    }
    let inside = path.strip_prefix(BY_INODE).map(|rest| rest.split_once('/').unwrap_or((rest, "")));
    let (base, rest) = match inside.map(|(number, rest)| (number.parse(), rest)) {
        None => (None, path),
        Some((Ok(inode @ 1..), rest)) => (Some(InodeId(inode)), rest.trim_start_matches('/')),
        Some(_) => throw!(FileNotFound, "File does not exist: {}", sanitize(path)),
    };
    Ok(Target { base, path: Bytes::copy_from_slice(rest.as_bytes()), ..Target::default() })
}

/// The target for what `path` leads to.
pub(crate) fn followed(path: &str) -> Result<Target> {
    Ok(Target { follow: true, ..named(path)? })
}

/// The target for a path that is to be created. A colon is refused, since Java's clients could not
/// list a directory with such a name in it.
pub(super) fn new_name(path: &str) -> Result<Target> {
    if path.contains(':') {
        throw!(
            InvalidPath,
            "Invalid path name {}: Hadoop allows no colon in a name",
            sanitize(path)
        );
    } else if path.split('/').any(|name| name.len() > NAME_BYTES_MAX) {
        throw!(
            PathComponentTooLong,
            "a name is longer than the limit of {NAME_BYTES_MAX} bytes: {}",
            sanitize(path)
        );
    }
    named(path)
}

/// The directory that holds `path`. The root is its own parent.
pub(super) fn parent(path: &str) -> &str {
    let above = path.trim_end_matches('/').rsplit_once('/').map(|(above, _)| above);
    above.filter(|above| !above.is_empty()).unwrap_or("/")
}

/// Each start of `path` that ends in the name `.snapshot`, the shortest first.
pub(super) fn snapshot_dirs(path: &str) -> impl Iterator<Item = &str> {
    let ends = path.match_indices(SNAPSHOT_DIR).map(|(start, name)| (start, start + name.len()));
    let is_whole_name = |&(start, end): &(usize, usize)| {
        path[..start].ends_with('/') && (end == path.len() || path[end..].starts_with('/'))
    };
    ends.filter(is_whole_name).map(|(_, end)| &path[..end])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exception::Class;

    #[test]
    fn a_path_starts_at_the_root_or_at_an_inode() {
        let parse = |path| {
            named(path).map(|target| (target.base, target.path)).map_err(|error| error.class)
        };
        assert_eq!(parse("/a/b:c/"), Ok((None, "/a/b:c/".into())));
        assert_eq!(parse("/.reserved/.inodes/17"), Ok((Some(InodeId(17)), "".into())));
        assert_eq!(parse("/.reserved/.inodes/17//a"), Ok((Some(InodeId(17)), "a".into())));
        assert_eq!(parse("/.reserved/.inodes/0"), Err(Class::FileNotFound));
        assert_eq!(["", "a", "/a/../b"].map(parse), [const { Err(Class::InvalidPath) }; 3]);
        assert_eq!(new_name("/a/b:c").unwrap_err().class, Class::InvalidPath);
    }

    #[test]
    fn only_a_whole_name_is_a_snapshot_directory() {
        let found = Vec::from_iter(snapshot_dirs("/.snapshot/a.snapshot/.snapshots/.snapshot"));
        assert_eq!(found, ["/.snapshot", "/.snapshot/a.snapshot/.snapshots/.snapshot"]);
    }
}
