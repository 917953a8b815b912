//! Giving an error the operation and the path that it is about.

use std::path::Path;

use keelfs_proto::{Error, Operand, Result};

/// The characters of a path that a message shows. The path may have failed for being too long.
const SHOWN_CHARS_MAX: usize = 300;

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
    describe(error, verb, path, Some(path))
}

/// Like [`in_context`], for an operation from `sources` to `destination`. The message shows the
/// destination after `verb`, and [`Error::path`] is whichever path is at fault.
pub fn in_context_between(
    error: Error,
    verb: &str,
    sources: &[impl AsRef<Path>],
    destination: &Path,
) -> Error {
    let at_fault = error.operand().and_then(|operand| match operand {
        Operand::Source(position) => sources.get(usize::from(position)).map(AsRef::as_ref),
        Operand::Destination => Some(destination),
    });
    describe(error, verb, destination, at_fault)
}

fn describe(error: Error, verb: &str, shown: &Path, at_fault: Option<&Path>) -> Error {
    // The path is quoted and escaped, since a name may hold line ends.
    let shown = format!("{shown:?}");
    match shown.char_indices().nth(SHOWN_CHARS_MAX) {
        Some((cut, _)) => error.in_operation(format_args!("{verb} {}...", &shown[..cut]), at_fault),
        None => error.in_operation(format_args!("{verb} {shown}"), at_fault),
    }
}

#[cfg(test)]
mod tests {
    use keelfs_proto::ErrorKind;

    use super::*;

    #[test]
    fn the_path_is_the_one_at_fault_and_the_message_is_the_same_for_each() {
        for (operand, path) in [
            (Some(Operand::Source(1)), Some("/b")),
            (Some(Operand::Destination), Some("/c")),
            (Some(Operand::Source(2)), None),
            (None, None),
        ] {
            let mut error = Error::new(ErrorKind::NotFound, "gone");
            if let Some(operand) = operand {
                error = operand.at_fault()(error);
            }
            let error = in_context_between(error, "join onto", &["/a", "/b"], Path::new("/c"));
            assert_eq!(error.to_string(), r#"join onto "/c": gone"#);
            assert_eq!((error.path(), error.reason()), (path.map(Path::new), "gone"));
        }
    }
}
