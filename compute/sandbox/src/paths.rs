//! The paths of a confinement, as they are on this machine.

use std::path::PathBuf;

use bytes::Bytes;
use keelfs_job_protocol::ids::as_path;

/// Those of `paths` that exist, with symbolic links resolved so that they can be compared.
pub(crate) fn existing(paths: &[Bytes]) -> Vec<PathBuf> {
    paths.iter().filter_map(|path| as_path(path).canonicalize().ok()).collect()
}
