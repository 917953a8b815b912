//! Putting a downloaded file or archive in its place in the cache of shipped files.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use keelfs_job_protocol::wire::Packing;

use crate::archives;

/// Puts a download at `path`, where any task can read it and none can change it. Returns its size.
pub(crate) fn install(download: &Path, packing: Packing, path: &Path) -> io::Result<u64> {
    match packing {
        Packing::None => {
            fs::set_permissions(download, fs::Permissions::from_mode(0o555))?;
            fs::hard_link(download, path)?;
        }
        Packing::Zip | Packing::Tar | Packing::TarGzip => {
            archives::unpack(download, packing, path)?
        }
    }
    let mut bytes = 0;
    for entry in walkdir::WalkDir::new(path) {
        let entry = entry?;
        let found = entry.metadata()?;
        bytes += found.len();
        let mode = if found.permissions().mode() & 0o111 == 0 { 0o444 } else { 0o555 };
        if !found.is_symlink() {
            let mode = if found.is_dir() { 0o755 } else { mode };
            fs::set_permissions(entry.path(), fs::Permissions::from_mode(mode))?;
        }
    }
    Ok(bytes)
}
