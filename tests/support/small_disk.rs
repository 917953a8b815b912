//! A real file system of a few megabytes, for tests that fill a disk.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::succeed;

/// A tmpfs, which takes root. It is unmounted on drop, so declare it after the cluster that uses it.
pub(crate) struct SmallDisk(PathBuf);

impl SmallDisk {
    /// Holds the directory `data` of the node whose home is `dir`.
    pub(crate) fn mount(dir: &Path, mebibytes: u64) -> SmallDisk {
        fs::create_dir_all(dir.join("disk")).unwrap();
        let options = format!("size={mebibytes}m,mode=755");
        succeed(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", &options, "none"])
                .arg(dir.join("disk")),
        );
        fs::create_dir(dir.join("disk/data")).unwrap();
        std::os::unix::fs::symlink("disk/data", dir.join("data")).unwrap();
        SmallDisk(dir.join("disk"))
    }

    pub(crate) fn free_bytes(&self) -> u64 {
        let space = rustix::fs::statvfs(&self.0).unwrap();
        space.f_bavail * space.f_frsize
    }

    /// Takes all the space but `left` bytes, as another program on the machine might.
    pub(crate) fn fill(&self, left: u64) {
        let mut ballast =
            File::options().create(true).append(true).open(self.0.join("ballast")).unwrap();
        let mut zeros = io::Read::take(io::repeat(0), self.free_bytes().saturating_sub(left));
        // A node may take the last bytes first.
        let _ = io::copy(&mut zeros, &mut ballast);
    }

    pub(crate) fn empty(&self) {
        fs::remove_file(self.0.join("ballast")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
