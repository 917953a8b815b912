//! Symbolic links among the local operands of a command.

use std::fs;
use std::path::PathBuf;

use super::stream::blocking;
use crate::fs::failure::{At, Result};
use crate::fs::pathname::Pathname;

/// Whether the last name in `pathname` is that of a symbolic link, even with a slash after it.
pub(in crate::fs) async fn is_local_link(pathname: &Pathname) -> Result<bool> {
    let (path, has_name) =
        (PathBuf::from_iter(pathname.path.components()), pathname.name().is_some());
    blocking(move || Ok(has_name && path.symlink_metadata()?.is_symlink())).await.at(pathname)
}

/// Where the symbolic link at `pathname` ends, or `pathname` itself. A link that the user names as
/// a destination is written through, not replaced.
pub(in crate::fs) async fn resolve_local(pathname: Pathname) -> Pathname {
    let path = pathname.path.clone();
    // A path that leads nowhere is about to be made, or will fail with a better message.
    let path = blocking(|| fs::canonicalize(path)).await.unwrap_or(pathname.path);
    Pathname { path, shown: pathname.shown }
}
