//! Hadoop's paths.

use bytes::Bytes;
use keelfs_client_core::{InodeId, Target};
use keelfs_proto::limits::NAME_BYTES_MAX;

use crate::exception::{Result, shown, throw};

/// What follows is an inode's number, and perhaps a path from there.
const BY_INODE: &str = "/.reserved/.inodes/";

/// Names `path` itself, even if it is a symbolic link.
pub(crate) fn named(path: &str) -> Result<Target> {
    if !path.starts_with('/') || path.split('/').any(|name| name == "." || name == "..") {
        throw!(
            InvalidPath,
            "Invalid path name {}: it must be absolute, without `.` or `..`",
            shown(path)
        );
    }
    let inside = path.strip_prefix(BY_INODE).map(|rest| rest.split_once('/').unwrap_or((rest, "")));
    let (base, rest) = match inside.map(|(number, rest)| (number.parse(), rest)) {
        None => (None, path),
        Some((Ok(inode @ 1..), rest)) => (Some(InodeId(inode)), rest.trim_start_matches('/')),
        Some(_) => throw!(NotFound, "File does not exist: {}", shown(path)),
    };
    Ok(Target { base, path: Bytes::copy_from_slice(rest.as_bytes()), ..Target::default() })
}

/// Names what `path` leads to.
pub(crate) fn followed(path: &str) -> Result<Target> {
    Ok(Target { follow: true, ..named(path)? })
}

/// A path that is to be made, which Java's clients must be able to list.
pub(crate) fn new_name(path: &str) -> Result<Target> {
    if path.contains(':') {
        throw!(InvalidPath, "Invalid path name {}: Hadoop allows no colon in a name", shown(path));
    } else if path.split('/').any(|name| name.len() > NAME_BYTES_MAX) {
        throw!(
            NameTooLong,
            "a name is longer than the limit of {NAME_BYTES_MAX} bytes: {}",
            shown(path)
        );
    }
    named(path)
}

/// The directory that holds `path`. That of the root is the root.
pub(super) fn parent(path: &str) -> &str {
    let above = path.trim_end_matches('/').rsplit_once('/').map(|(above, _)| above);
    above.filter(|above| !above.is_empty()).unwrap_or("/")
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
        assert_eq!(parse("/.reserved/.inodes/0"), Err(Class::NotFound));
        assert_eq!(["", "a", "/a/../b"].map(parse), [const { Err(Class::InvalidPath) }; 3]);
        assert_eq!(new_name("/a/b:c").unwrap_err().class, Class::InvalidPath);
    }
}
