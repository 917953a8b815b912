//! Putting a downloaded file or archive in its place in the cache.
//!
//! A node unpacks other people's archives with its own rights, so the `keelfs` executable brings an
//! [`Unpacker`] that checks every entry. A user's program unpacks only that user's archives, for a
//! local run, and leaves the work to the system's commands so that it need not link the libraries.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use keelfs_job_protocol::wire::Packing;

/// Reads the archives that jobs ship. Its methods block.
pub trait Unpacker: Sync {
    /// The scratch space that unpacking `download` will take. A small archive can unpack to any
    /// size, so the count may stop once it has passed `enough`.
    fn unpacked_bytes(&self, download: &Path, packing: Packing, enough: u64) -> io::Result<u64>;

    /// Makes the directory `path`, and unpacks the zip file `download` into it.
    fn unzip(&self, download: &Path, path: &Path) -> io::Result<()>;

    /// Makes the directory `path`, and unpacks the tar file `download` into it.
    fn untar(&self, download: &Path, is_gzipped: bool, path: &Path) -> io::Result<()>;
}

/// Runs this machine's `tar` and `unzip`.
pub struct SystemUnpacker;

impl Unpacker for SystemUnpacker {
    /// A local run has no limit on scratch space, so nothing is counted.
    fn unpacked_bytes(&self, _: &Path, _: Packing, _: u64) -> io::Result<u64> {
        Ok(0)
    }

    fn unzip(&self, download: &Path, path: &Path) -> io::Result<()> {
        fs::create_dir(path)?;
        run(Command::new("unzip").arg("-qo").arg(download).arg("-d").arg(path))
    }

    fn untar(&self, download: &Path, is_gzipped: bool, path: &Path) -> io::Result<()> {
        fs::create_dir(path)?;
        let flags = if is_gzipped { "-xozf" } else { "-xof" };
        run(Command::new("tar").arg(flags).arg(download).arg("-C").arg(path))
    }
}

fn run(command: &mut Command) -> io::Result<()> {
    let name = command.get_program().to_owned();
    let output = command.stdin(Stdio::null()).output().map_err(|error| {
        io::Error::other(format!("a local run unpacks it with the command {name:?}: {error}"))
    })?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("{name:?} cannot unpack it: {}", complaint.trim())))
}

/// Puts a download at `path`, where any task can read it and none can change it. Returns its size.
pub fn install(
    unpacker: &dyn Unpacker,
    download: &Path,
    packing: Packing,
    path: &Path,
) -> io::Result<u64> {
    match packing {
        Packing::None => {
            fs::set_permissions(download, fs::Permissions::from_mode(0o555))?;
            fs::hard_link(download, path)?;
        }
        Packing::Zip => unpacker.unzip(download, path)?,
        Packing::Tar => unpacker.untar(download, false, path)?,
        Packing::TarGzip => unpacker.untar(download, true, path)?,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_systems_tar_installs_a_read_only_tree_and_reports_a_damaged_archive() {
        let home = tempfile::tempdir().unwrap();
        let [source, download, good, bad] =
            ["source", "download", "good", "bad"].map(|name| home.path().join(name));
        fs::create_dir(&source).and_then(|()| fs::write(source.join("words"), "abc")).unwrap();
        run(Command::new("tar").arg("-czf").arg(&download).arg("-C").arg(&source).arg("words"))
            .unwrap();
        install(&SystemUnpacker, &download, Packing::TarGzip, &good).unwrap();
        assert_eq!(fs::read(good.join("words")).unwrap(), b"abc");
        assert_eq!(good.join("words").metadata().unwrap().permissions().mode() & 0o7777, 0o444);

        fs::write(&download, "no archive").unwrap();
        let error = install(&SystemUnpacker, &download, Packing::TarGzip, &bad).unwrap_err();
        assert!(error.to_string().contains("cannot unpack"), "{error}");
    }
}
