//! The names of a copy's hidden files and directories.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const TEMP_PREFIX: &str = ".distcp-";
/// The directory in a target through which `-diff` renames.
pub(crate) const MOVES_DIR: &str = ".distcp-moves";
/// The record of a mirror that has no extended attributes.
pub(crate) const RECORD_FILE: &str = ".distcp-mirror";

pub(crate) fn temp_name(id: u64) -> String {
    format!("{TEMP_PREFIX}{id:016x}")
}

pub(crate) fn random_name_in(dir: &Path) -> PathBuf {
    dir.join(format!("{:032x}", rand::random::<u128>()))
}

pub(crate) fn is_temp(name: &OsStr) -> bool {
    let id = name.as_bytes().strip_prefix(TEMP_PREFIX.as_bytes());
    id.is_some_and(|id| id.len() == 16 && id.iter().all(u8::is_ascii_hexdigit))
        || name == MOVES_DIR
        || name == RECORD_FILE
}
