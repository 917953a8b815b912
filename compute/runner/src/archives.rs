//! Unpacking a user's archive with the node's rights, and so only inside its own directory.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Component, Path};

use keelfs_executor::scratch_limit::FILE_BYTES_MIN;
use keelfs_executor::unpack::Unpacker;
use keelfs_job_protocol::wire::Packing;

/// Unpacks in this process, and refuses an entry that could land outside the archive's directory.
pub struct CheckedUnpacker;

impl Unpacker for CheckedUnpacker {
    fn unpacked_bytes(&self, download: &Path, packing: Packing, enough: u64) -> io::Result<u64> {
        let input = BufReader::new(File::open(download)?);
        match packing {
            Packing::None => Ok(0),
            Packing::Zip => {
                let mut archive = zip::ZipArchive::new(input)?;
                // The sizes that a zip file states need not be true.
                let sizes = (0..archive.len()).map(|index| {
                    let entry = archive.by_index(index)?;
                    io::copy(&mut entry.take(enough.saturating_add(1)), &mut io::sink())
                });
                sum_until(sizes, enough)
            }
            Packing::Tar => tar_bytes(input, enough),
            Packing::TarGzip => tar_bytes(flate2::bufread::MultiGzDecoder::new(input), enough),
        }
    }

    fn unzip(&self, download: &Path, path: &Path) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(BufReader::new(File::open(download)?))?;
        archive.file_names().try_for_each(|name| require_inside(name.as_ref()))?;
        Ok(archive.extract(path)?)
    }

    fn untar(&self, download: &Path, is_gzipped: bool, path: &Path) -> io::Result<()> {
        let input = BufReader::new(File::open(download)?);
        match is_gzipped {
            true => untar(flate2::bufread::MultiGzDecoder::new(input), path),
            false => untar(input, path),
        }
    }
}

fn tar_bytes(input: impl Read, enough: u64) -> io::Result<u64> {
    sum_until(tar::Archive::new(input).entries()?.map(|entry| Ok(entry?.size())), enough)
}

fn sum_until(sizes: impl Iterator<Item = io::Result<u64>>, enough: u64) -> io::Result<u64> {
    let mut total = 0u64;
    for size in sizes {
        total = total.saturating_add(size?.max(FILE_BYTES_MIN));
        if total > enough {
            break;
        }
    }
    Ok(total)
}

/// The library refuses an entry that a link would lead outside.
fn untar(input: impl Read, path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    let mut directories = Vec::new();
    let mut archive = tar::Archive::new(input);
    for entry in archive.entries()? {
        let mut entry = entry?;
        require_inside(&entry.path()?)?;
        // Last, since one may be read-only.
        match entry.header().entry_type().is_dir() {
            true => directories.push(entry),
            false => _ = entry.unpack_in(path)?,
        }
    }
    directories.iter_mut().rev().try_for_each(|entry| entry.unpack_in(path).map(drop))
}

/// A leading slash is dropped, as `tar` drops it.
fn require_inside(name: &Path) -> io::Result<()> {
    match name.components().any(|part| part == Component::ParentDir) {
        true => Err(io::Error::other(format!("its entry {name:?} could land outside its folder"))),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;

    use keelfs_executor::unpack::install;
    use tar::EntryType::{self, Directory, Link, Regular, Symlink};

    use super::*;

    /// Each entry has a kind, a name, and what it links to.
    fn pack(packing: Packing, entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let (mut tar, mut zip) =
            (tar::Builder::new(Vec::new()), zip::ZipWriter::new(io::Cursor::new(Vec::new())));
        for (kind, name, to) in entries {
            let (mut header, options) =
                (tar::Header::new_old(), zip::write::SimpleFileOptions::default());
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..to.len()].copy_from_slice(to.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o4700);
            header.set_size(u64::from(kind.is_file()));
            header.set_cksum();
            tar.append(&header, &b"x"[..usize::from(kind.is_file())]).unwrap();
            match kind {
                Regular => zip.start_file(name, options).map(|()| zip.write_all(b"x").unwrap()),
                Directory => zip.add_directory(*name, options),
                _ => zip.add_symlink(name, to, options),
            }
            .unwrap();
        }
        if packing == Packing::Zip {
            zip.finish().unwrap().into_inner()
        } else {
            tar.into_inner().unwrap()
        }
    }

    #[test]
    fn no_entry_touches_anything_outside() {
        let home = tempfile::tempdir().unwrap();
        let (outside, download) = (home.path().join("outside"), home.path().join("download"));
        let (victim, top) = (outside.join("victim"), outside.to_str().unwrap());
        fs::create_dir(&outside).and_then(|()| fs::write(&victim, "safe")).unwrap();
        let whole = victim.to_str().unwrap();
        let look = || {
            let modes = [&outside, &victim].map(|path| path.metadata().unwrap().permissions());
            let links = std::os::unix::fs::MetadataExt::nlink(&victim.metadata().unwrap());
            (fs::read(&victim).unwrap(), modes, links, fs::read_dir(&outside).unwrap().count())
        };
        let before = look();
        let attacks: [&[_]; 8] = [
            &[(Regular, "../outside/victim", "")],
            &[(Regular, whole, "")],
            &[(Symlink, "l", top), (Regular, "l/victim", "")],
            &[(Symlink, "l", "../outside"), (Regular, "l/new/file", "")],
            &[(Symlink, "l", whole), (Regular, "./l", "")],
            &[(Symlink, "l", top), (Directory, "./l", "")],
            &[(Link, "l", whole)],
            &[(Symlink, "s", top), (Link, "l", "s/victim")],
        ];
        for (number, entries) in attacks.into_iter().enumerate() {
            for packing in [Packing::Tar, Packing::Zip] {
                fs::write(&download, pack(packing, entries)).unwrap();
                let outcome = install(
                    &CheckedUnpacker,
                    &download,
                    packing,
                    &home.path().join(format!("{number}{packing:?}")),
                );
                assert_eq!(look(), before, "{packing:?} {entries:?}");
                assert!(
                    number > 0 || outcome.unwrap_err().to_string().contains("outside its folder")
                );
            }
        }
        fs::write(&download, pack(Packing::Tar, &[(Directory, "d", ""), (Regular, "d/run", "")]))
            .unwrap();
        install(&CheckedUnpacker, &download, Packing::Tar, &home.path().join("good")).unwrap();
        assert_eq!(
            home.path().join("good/d/run").metadata().unwrap().permissions().mode() & 0o7777,
            0o555
        );
    }
}
