//! The names of a job's hidden directory and of its marker file.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use keelfs_client::Result;
use keelfs_proto::fail;

use crate::ids::as_path;
use crate::wire::Spec;

/// The empty file that marks a whole output, as in Hadoop.
pub(super) const MARKER: &str = "_SUCCESS";
/// How the name of a job's hidden directory starts.
pub(super) const HIDDEN_PREFIX: &str = ".keelfs-job-";

/// The output, the hidden directory, and the submission's own directory in that.
pub(super) fn paths(spec: &Spec, nonce: u64) -> Result<(PathBuf, PathBuf, PathBuf)> {
    let output = as_path(&spec.output);
    let (Some(parent), Some(name)) = (output.parent(), output.file_name()) else {
        fail!(InvalidInput, "the output {output:?} does not end in a name");
    };
    let hidden_dir =
        parent.join(format!("{HIDDEN_PREFIX}{:.16}", blake3::hash(name.as_bytes()).to_hex()));
    let submission_dir = hidden_dir.join(format!("{nonce:016x}"));
    Ok((output.into(), hidden_dir, submission_dir))
}
