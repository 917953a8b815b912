//! The kinds of call to a file system, which fault injection matches on, and how their errors are
//! worded.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::backend::Descriptor;

/// One call to a file system, with what the fault journal needs to undo it.
#[cfg_attr(not(feature = "faults"), expect(dead_code, reason = "only faults look inside"))]
pub(crate) enum Operation<'a> {
    /// Opening a file, or asking about one.
    Inspect(&'static str),
    Read,
    Write(&'a Descriptor, std::ops::Range<u64>),
    Resize(&'a Descriptor, u64),
    Sync(&'a Descriptor),
    Create,
    Remove,
    Rename {
        from: &'a Path,
    },
    SyncDir,
}

/// The directory that holds `path`, which is `.` for a bare name.
pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Puts the verb and the path in front of an error, and keeps its kind. A lack of descriptors or of
/// memory becomes `ResourceBusy`, so that it is not taken for a failing disk.
pub(crate) fn in_context(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    use rustix::io::Errno;
    move |error| {
        let kind = match Errno::from_io_error(&error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => ErrorKind::ResourceBusy,
            _ => error.kind(),
        };
        io::Error::new(kind, format!("{verb} {}: {error}", path.display()))
    }
}
