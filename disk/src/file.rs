//! Files written through the page cache, and replacing one so that a crash leaves the old or the
//! new.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use crate::backend::Descriptor;
use crate::disk::Disk;
use crate::operation::{Operation, parent};
use crate::types::OpenMode;

/// Ends the name of a file that is not whole yet. One that is found at start-up can be removed.
pub const TEMPORARY_SUFFIX: &str = ".tmp";

/// A long replacement is synced in steps, since one large sync would hold up others on its disk.
const UNSYNCED_BYTES_MAX: u64 = 2 << 20;

/// An open file.
pub struct File {
    pub(crate) disk: Disk,
    pub(crate) path: PathBuf,
    pub(crate) inner: Descriptor,
}

/// A [`File`] that is read from start to end.
pub struct FileReader {
    file: File,
    position: u64,
}

/// A file that is written under a temporary name, and takes its real name durably once it is whole.
/// If it is dropped before that, it is removed, or renamed back to the spare file that it was.
pub struct Replacement {
    file: File,
    target: PathBuf,
    /// The name and the size of the spare that is being written over.
    spare: Option<(PathBuf, u64)>,
    length: u64,
    committed: bool,
}

impl Disk {
    /// Makes an empty file for the owner alone, in place of any that has the name.
    pub fn create(&self, path: &Path) -> io::Result<File> {
        self.remove(path)?;
        let create = || self.backend.open(path, OpenMode::CreateNew);
        Ok(self.file(path, self.perform(Operation::Create, path, create)?))
    }

    /// Opens a file for reading and writing.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        Ok(self.file(
            path,
            self.perform(Operation::Inspect("open"), path, || {
                self.backend.open(path, OpenMode::ReadWrite)
            })?,
        ))
    }

    /// Opens a file for reading.
    pub fn open_read(&self, path: &Path) -> io::Result<File> {
        Ok(self.file(
            path,
            self.perform(Operation::Inspect("open"), path, || {
                self.backend.open(path, OpenMode::Read)
            })?,
        ))
    }

    /// Reads a whole file.
    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.perform(Operation::Inspect("read"), path, || self.backend.read(path))
    }

    /// Gives `path` these contents, atomically and durably.
    pub fn replace(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let mut replacement = self.begin_replace(path)?;
        io::Write::write_all(&mut replacement, contents)?;
        replacement.commit()
    }

    /// Starts a replacement of `path` whose contents are streamed.
    pub fn begin_replace(&self, path: &Path) -> io::Result<Replacement> {
        let file = self.create(&temporary(path))?;
        Ok(Replacement { file, target: path.into(), spare: None, length: 0, committed: false })
    }

    /// How many names a file has, without any that the fault journal has given it.
    fn link_count(&self, path: &Path) -> Option<u64> {
        let (_inode, links) = self.backend.links(path)?;
        #[cfg(feature = "faults")]
        if self.faults.as_ref().is_some_and(|faults| faults.has_journal_link(_inode)) {
            return Some(links - 1);
        }
        Some(links)
    }

    /// Starts a replacement of `path` that overwrites the unneeded file `spare`, if that exists.
    /// Deleting a large file instead can hold up every sync on its disk for a quarter of a second,
    /// on a file system that discards freed blocks.
    pub fn begin_replace_over(&self, path: &Path, spare: &Path) -> io::Result<Replacement> {
        // A spare with a second name may be somebody's backup, and must not be overwritten.
        if self.link_count(spare) != Some(1) {
            return self.begin_replace(path);
        }
        self.rename(spare, &temporary(path))?;
        self.sync_dir(parent(path))?;
        let file = self.open(&temporary(path))?;
        let spare = Some((spare.into(), file.size()?));
        Ok(Replacement { file, target: path.into(), spare, length: 0, committed: false })
    }

    fn file(&self, path: &Path, inner: Descriptor) -> File {
        File { disk: self.clone(), path: path.into(), inner }
    }
}

/// The name of `path` while it is not whole.
pub fn temporary(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(TEMPORARY_SUFFIX);
    name.into()
}

impl File {
    /// The name under which it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> io::Result<u64> {
        self.disk.perform(Operation::Inspect("measure"), &self.path, || self.inner.size())
    }

    pub fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.disk.perform(Operation::Read, &self.path, || self.inner.read_exact_at(bytes, offset))
    }

    /// Asks the kernel to drop the file's cached pages, so that later reads come from the disk.
    pub fn uncache(&self) {
        if let Some(file) = self.inner.real() {
            // It is only advice.
            let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
        }
    }

    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let operation = Operation::Write(&self.inner, offset..offset + bytes.len() as u64);
        self.disk.perform(operation, &self.path, || self.inner.write_all_at(bytes, offset))
    }

    pub fn set_len(&self, length: u64) -> io::Result<()> {
        let operation = Operation::Resize(&self.inner, length);
        self.disk.perform(operation, &self.path, || self.inner.set_len(length))
    }

    /// Lengthens the file from `from` to `to` with zeros, and claims the space if the file system
    /// can.
    pub fn allocate(&self, from: u64, to: u64) -> io::Result<()> {
        let operation = Operation::Resize(&self.inner, to);
        self.disk.perform(operation, &self.path, || self.inner.allocate(from, to))
    }

    /// Makes the bytes and the length durable. After a failure the kernel may have dropped them,
    /// and a second call would succeed all the same, so the caller must stop trusting the file.
    pub fn sync(&self) -> io::Result<()> {
        self.disk.perform(Operation::Sync(&self.inner), &self.path, || self.inner.sync())
    }

    /// Reads the file from its start, in order. It may be a pipe.
    pub fn into_reader(self) -> FileReader {
        FileReader { file: self, position: 0 }
    }
}

impl io::Read for FileReader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let File { disk, path, inner } = &self.file;
        let read = disk.perform(Operation::Read, path, || inner.read_next(bytes, self.position))?;
        self.position += read as u64;
        Ok(read)
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.real().expect("a simulated file has no descriptor").as_fd()
    }
}

impl Replacement {
    /// How much has been written.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Syncs the file, renames it and syncs its directory.
    pub fn commit(mut self) -> io::Result<()> {
        if self.file.size()? > self.length {
            self.file.set_len(self.length)?;
        }
        self.file.sync()?;
        self.file.disk.rename(&self.file.path, &self.target)?;
        self.committed = true;
        self.file.disk.sync_dir(parent(&self.target))
    }
}

impl io::Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all_at(bytes, self.length)?;
        let before = self.length;
        self.length += bytes.len() as u64;
        if self.length / UNSYNCED_BYTES_MAX > before / UNSYNCED_BYTES_MAX {
            self.file.sync()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if self.committed {
            return;
        }
        let File { disk, path, .. } = &self.file;
        // On a full disk, the next try needs the spare's space, which others would take if it were
        // freed.
        let is_spare_again = self.spare.as_ref().is_some_and(|(spare, size)| {
            self.file.set_len(*size).and_then(|()| disk.rename(path, spare)).is_ok()
        });
        if !is_spare_again {
            // Whatever stopped the writer is the error to report.
            let _ = disk.remove(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_spare_is_reused_and_cut_to_length_unless_it_has_another_name() {
        let (disk, home) = (Disk::new(crate::Engine::Plain), tempfile::tempdir().unwrap());
        let [path, spare, backup] = ["file", "spare", "backup"].map(|name| home.path().join(name));
        for is_linked in [false, true] {
            fs::write(&spare, "the older").unwrap();
            if is_linked {
                fs::hard_link(&spare, &backup).unwrap();
            }
            let mut replacement = disk.begin_replace_over(&path, &spare).unwrap();
            io::Write::write_all(&mut replacement, b"new").unwrap();
            replacement.commit().unwrap();
            assert_eq!((fs::read(&path).unwrap(), spare.exists()), (b"new".into(), is_linked));
        }
        assert_eq!(fs::read(backup).unwrap(), b"the older");
    }

    #[test]
    fn a_replacement_that_is_given_up_leaves_the_spare_as_large_as_it_was() {
        let (disk, home) = (Disk::new(crate::Engine::Plain), tempfile::tempdir().unwrap());
        let [path, spare] = ["file", "spare"].map(|name| home.path().join(name));
        fs::write(&spare, "old").unwrap();
        let mut replacement = disk.begin_replace_over(&path, &spare).unwrap();
        io::Write::write_all(&mut replacement, b"much longer").unwrap();
        drop(replacement);
        assert_eq!(disk.list(home.path()).unwrap(), ["spare"]);
        assert_eq!(spare.metadata().unwrap().len(), 3);
    }
}
