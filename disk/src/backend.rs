//! The system calls themselves, or in a simulation their stand-ins. Nothing else in this crate
//! names a file system's calls, apart from io_uring and the fault journal.

use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::Errno;

use crate::types::{FileInfo, OpenMode, Space};

#[derive(Clone)]
pub(crate) enum Backend {
    Real,
    #[cfg(feature = "simulation")]
    Simulated(std::sync::Arc<dyn crate::simulation::FileSystem>),
}

pub(crate) enum Descriptor {
    Real(fs::File),
    #[cfg(feature = "simulation")]
    Simulated(Box<dyn crate::simulation::OpenFile>),
}

/// Makes a call on the real thing, or on its simulated stand-in.
macro_rules! either {
    ($own:expr, $real:pat => $call:expr, |$simulated:pat_param| $stand_in:expr) => {
        match $own {
            $real => $call,
            #[cfg(feature = "simulation")]
            Self::Simulated($simulated) => $stand_in,
        }
    };
}

impl Backend {
    pub(crate) fn current() -> Backend {
        #[cfg(feature = "simulation")]
        if let Some(files) = crate::simulation::current() {
            return Backend::Simulated(files);
        }
        Backend::Real
    }

    pub(crate) fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Descriptor> {
        let open = || {
            let mut options = fs::File::options();
            match mode {
                OpenMode::Read => options.read(true),
                OpenMode::ReadWrite => options.read(true).write(true),
                OpenMode::CreateNew => options.read(true).write(true).create_new(true).mode(0o600),
                OpenMode::Direct => options.write(true).custom_flags(OFlags::DIRECT.bits() as i32),
            };
            options.open(path).map(Descriptor::Real)
        };
        either!(self, Self::Real => open(), |files| files.open(path, mode).map(Descriptor::Simulated))
    }

    pub(crate) fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        either!(self, Self::Real => fs::read(path), |files| {
            let file = files.open(path, OpenMode::Read)?;
            let mut bytes = vec![0; file.size()? as usize];
            file.read_at(&mut bytes, 0).map(|_| bytes)
        })
    }

    pub(crate) fn info(&self, path: &Path) -> io::Result<FileInfo> {
        let describe = |found: fs::Metadata| {
            Ok(FileInfo {
                length: found.len(),
                is_dir: found.is_dir(),
                modified: found.modified()?,
            })
        };
        either!(self, Self::Real => describe(fs::metadata(path)?), |files| files.info(path))
    }

    /// The inode number and the count of names, if `path` is a regular file and no symbolic link.
    pub(crate) fn links(&self, path: &Path) -> Option<(u64, u64)> {
        let regular = || fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file);
        either!(self, Self::Real => regular().map(|found| (found.ino(), found.nlink())), |files| {
            files.info(path).ok().map(|_| (0, 1))
        })
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        either!(self, Self::Real => fs::rename(from, to), |files| files.rename(from, to))
    }

    pub(crate) fn remove(&self, path: &Path) -> io::Result<()> {
        either!(self, Self::Real => fs::remove_file(path), |files| files.remove(path))
    }

    pub(crate) fn remove_tree(&self, path: &Path) -> io::Result<()> {
        either!(self, Self::Real => fs::remove_dir_all(path), |files| files.remove(path))
    }

    pub(crate) fn create_dir(&self, path: &Path) -> io::Result<()> {
        let create = || fs::DirBuilder::new().mode(0o700).create(path);
        either!(self, Self::Real => create(), |files| files.create_dir(path))
    }

    pub(crate) fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        either!(self, Self::Real => fs::File::open(dir)?.sync_all(), |files| files.sync_dir(dir))
    }

    pub(crate) fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let list = || {
            let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().into_string().ok()));
            names.filter_map(Result::transpose).collect()
        };
        either!(self, Self::Real => list(), |files| files.list(dir))
    }

    pub(crate) fn space(&self, path: &Path) -> io::Result<Space> {
        let measure = || {
            let (stats, device) = (rustix::fs::statvfs(path)?, rustix::fs::stat(path)?.st_dev);
            let [capacity, available] =
                [stats.f_blocks, stats.f_bavail].map(|n| n * stats.f_frsize);
            Ok(Space { capacity, available, device })
        };
        either!(self, Self::Real => measure(), |files| files.space(path))
    }

    /// A directory's descriptor, to lock. A simulated machine runs one process, and needs no lock.
    pub(crate) fn open_dir(&self, dir: &Path) -> io::Result<Option<fs::File>> {
        either!(self, Self::Real => fs::File::open(dir).map(Some), |_| Ok(None))
    }
}

impl Descriptor {
    /// `None` for a simulated file.
    pub(crate) fn real(&self) -> Option<&fs::File> {
        either!(self, Self::Real(file) => Some(file), |_| None)
    }

    pub(crate) fn size(&self) -> io::Result<u64> {
        either!(self, Self::Real(file) => Ok(file.metadata()?.len()), |file| file.size())
    }

    /// Reads on from `_position`, up to which this descriptor has been read. A real file keeps
    /// that itself, and cannot be told if it is a pipe.
    pub(crate) fn read_next(&self, bytes: &mut [u8], _position: u64) -> io::Result<usize> {
        either!(self, Self::Real(file) => io::Read::read(&mut &*file, bytes), |file| {
            file.read_at(bytes, _position)
        })
    }

    pub(crate) fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        either!(self, Self::Real(file) => file.read_exact_at(bytes, offset), |file| {
            let is_whole = file.read_at(bytes, offset)? == bytes.len();
            is_whole.then_some(()).ok_or(io::ErrorKind::UnexpectedEof.into())
        })
    }

    pub(crate) fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        either!(self, Self::Real(file) => file.write_all_at(bytes, offset), |file| {
            file.write_all_at(bytes, offset)
        })
    }

    pub(crate) fn set_len(&self, length: u64) -> io::Result<()> {
        either!(self, Self::Real(file) => file.set_len(length), |file| file.set_len(length))
    }

    pub(crate) fn allocate(&self, from: u64, to: u64) -> io::Result<()> {
        let allocate = |file: &fs::File| match rustix::fs::fallocate(
            file,
            FallocateFlags::empty(),
            from,
            to - from,
        ) {
            Err(Errno::OPNOTSUPP) => file.set_len(to),
            result => Ok(result?),
        };
        either!(self, Self::Real(file) => allocate(file), |file| file.set_len(to.max(file.size()?)))
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        either!(self, Self::Real(file) => file.sync_data(), |file| file.sync())
    }
}
