//! Mounting a benchmark's cluster, and writing and reading large files through the mount.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::fs::{Advice, fadvise};

use crate::buffer::page_aligned;
use crate::cluster::Cluster;
use crate::payload::Payload;

const CALL_BYTES: usize = 1 << 20;

/// A mount of the cluster, which is unmounted on drop.
pub(crate) struct Mount {
    pub(crate) dir: PathBuf,
    process: Child,
}

impl Mount {
    pub(crate) fn start(cluster: &Cluster, dir: PathBuf) -> Result<Mount> {
        fs::create_dir(&dir)?;
        let mut command = cluster.command();
        command.arg("mount").arg(&dir).env("KEELFS_LOG", "warn");
        let mut mount = Mount { process: command.stdout(Stdio::null()).spawn()?, dir };
        while !Command::new("mountpoint").arg("-q").arg(&mount.dir).status()?.success() {
            ensure!(mount.process.try_wait()?.is_none(), "cannot mount");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(mount)
    }

    fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_child(&self.process)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if rustix::process::kill_process(self.pid(), rustix::process::Signal::TERM).is_ok() {
            // The command prints its own error if it fails.
            let _ = self.process.wait();
        }
    }
}

pub(crate) fn write_and_sync(path: &Path, payload: &Payload) -> Result<Duration> {
    let (started, mut file) = (Instant::now(), File::create(path)?);
    payload.pieces(CALL_BYTES).try_for_each(|piece| file.write_all(&piece))?;
    file.sync_all()?;
    Ok(started.elapsed())
}

/// Reads a file that is not in this machine's cache under that name.
pub(crate) fn read_afresh(path: &Path, mut take: impl FnMut(&[u8])) -> Result<Duration> {
    let (mut file, mut memory) = (File::open(path)?, Vec::new());
    let buffer = page_aligned(&mut memory, CALL_BYTES);
    fadvise(&file, 0, None, Advice::DontNeed)?;
    let started = Instant::now();
    while let length @ 1.. = file.read(buffer)? {
        take(&buffer[..length]);
    }
    let time = started.elapsed();
    fadvise(&file, 0, None, Advice::DontNeed)?;
    Ok(time)
}

pub(crate) fn check_digest(path: &Path, expected: blake3::Hash) -> Result<()> {
    let mut hasher = blake3::Hasher::new();
    read_afresh(path, |bytes| _ = hasher.update(bytes))?;
    ensure!(hasher.finalize() == expected, "{} has other bytes", path.display());
    Ok(())
}
