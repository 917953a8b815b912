//! Files and folders that their owner alone may read.

use std::fs::{DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, PersistError};

use super::file::folder_of;
use crate::output::shell_word;

/// The most that is read of a secret or a key, which is ample for any real one.
const PRIVATE_FILE_BYTES_MAX: u64 = 64 * 1024;

/// Reads a secret or a key. Fails if the file's mode gives other users any access.
pub(super) fn read_private(path: &Path) -> Result<String> {
    let file = File::open(path)?;
    let mode = file.metadata()?.permissions().mode();
    let text = std::io::read_to_string(file.take(PRIVATE_FILE_BYTES_MAX))?;
    ensure!(
        mode & 0o077 == 0,
        "other users have access to it; run `chmod 600 {}`",
        shell_word(path)
    );
    Ok(text)
}

/// Replaces a file durably and in one step, with one that its owner alone can read.
pub(crate) fn write_private(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    write(path, contents.as_ref(), |file| file.persist(path))
}

/// Like [`write_private`], but fails if the file exists.
pub(crate) fn write_new_private(path: &Path, text: &str) -> Result<()> {
    write(path, text.as_bytes(), |file| file.persist_noclobber(path))
}

fn write(
    path: &Path,
    contents: &[u8],
    persist: impl FnOnce(NamedTempFile) -> Result<File, PersistError>,
) -> Result<()> {
    let write = || -> Result<()> {
        let folder = folder_of(path)?;
        let mut file = NamedTempFile::new_in(&folder)?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        persist(file).map_err(|error| error.error)?;
        Ok(File::open(folder)?.sync_all()?)
    };
    write().with_context(|| format!("write {}", path.display()))
}

/// Makes a folder, and any missing ones above it, that their owner alone can enter.
pub(crate) fn create_private_dir(dir: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    created.with_context(|| format!("create {}", dir.display()))
}
