//! Putting an operation and its path in front of an error's message.

use std::path::Path;

use keelfs_proto::{Error, Result};

/// Runs an operation, and puts its name and path in front of any error.
pub async fn doing<T>(
    verb: &str,
    path: &Path,
    operation: impl Future<Output = Result<T>>,
) -> Result<T> {
    operation.await.map_err(|error| in_context(error, verb, path))
}

/// Returns `error` with a message such as `open "/a/b": no such file`.
pub fn in_context(error: Error, verb: &str, path: &Path) -> Error {
    // Quoted and escaped, since a name may hold line ends, and cut, since it may be too long.
    let shown = format!("{path:?}");
    match shown.char_indices().nth(300) {
        Some((cut, _)) => error.context(format_args!("{verb} {}...", &shown[..cut])),
        None => error.context(format_args!("{verb} {shown}")),
    }
}
