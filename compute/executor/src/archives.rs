//! Packing and unpacking the archives that jobs ship, with the `tar` and `zip` crates.
//!
//! A node unpacks other people's archives with its own rights. An entry named `../../edits`, or one
//! that goes through a link that an earlier entry made, could overwrite the node's files. So no
//! entry may land outside the archive's own directory. Local runs use the same code, so that an
//! archive that works in one place works in the other.
//!
//! Every function here blocks.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::{Component, Path};

use flate2::bufread::MultiGzDecoder;
use keelfs_job_protocol::wire::Packing;

use crate::scratch_limit::FILE_BYTES_MIN;

/// Packs `dir` into a temporary tar file, and returns that file, positioned at its start.
pub fn pack(dir: &Path) -> io::Result<File> {
    let mut archive = tar::Builder::new(tempfile::tempfile()?);
    archive.append_dir_all(".", dir)?;
    let mut file = archive.into_inner()?;
    file.rewind().map(|()| file)
}

/// The scratch space that unpacking `download` will take. A small archive can unpack to any size,
/// so the count stops once it has passed `enough`.
pub(crate) fn unpacked_bytes(download: &Path, packing: Packing, enough: u64) -> io::Result<u64> {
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
        Packing::TarGzip => tar_bytes(MultiGzDecoder::new(input), enough),
    }
}

/// Makes the directory `path`, and unpacks the archive `download` into it.
pub(crate) fn unpack(download: &Path, packing: Packing, path: &Path) -> io::Result<()> {
    let input = BufReader::new(File::open(download)?);
    match packing {
        Packing::None => unreachable!("a plain file is linked into place"),
        Packing::Zip => {
            let mut archive = zip::ZipArchive::new(input)?;
            archive.file_names().try_for_each(|name| require_inside(name.as_ref()))?;
            Ok(archive.extract(path)?)
        }
        Packing::Tar => untar(input, path),
        Packing::TarGzip => untar(MultiGzDecoder::new(input), path),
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
        // Directories are unpacked last, since a read-only one would refuse its own files.
        match entry.header().entry_type().is_dir() {
            true => directories.push(entry),
            false => _ = entry.unpack_in(path)?,
        }
    }
    directories.iter_mut().rev().try_for_each(|entry| entry.unpack_in(path).map(drop))
}

/// Refuses a name with `..`. A leading slash is harmless, since both libraries keep such an entry
/// inside the directory or refuse it.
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

    use tar::EntryType::{self, Directory, Link, Regular, Symlink};

    use super::*;
    use crate::install::install;

    /// Each entry has a kind, a name, and what it links to.
    fn archive_of(packing: Packing, entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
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
                fs::write(&download, archive_of(packing, entries)).unwrap();
                let outcome =
                    install(&download, packing, &home.path().join(format!("{number}{packing:?}")));
                assert_eq!(look(), before, "{packing:?} {entries:?}");
                assert!(
                    number > 0 || outcome.unwrap_err().to_string().contains("outside its folder")
                );
            }
        }
        fs::write(
            &download,
            archive_of(Packing::Tar, &[(Directory, "d", ""), (Regular, "d/run", "")]),
        )
        .unwrap();
        install(&download, Packing::Tar, &home.path().join("good")).unwrap();
        assert_eq!(
            home.path().join("good/d/run").metadata().unwrap().permissions().mode() & 0o7777,
            0o555
        );
    }

    #[test]
    fn a_packed_directory_keeps_long_names_modes_and_the_targets_of_links() {
        let home = tempfile::tempdir().unwrap();
        let [source, download, copy] =
            ["source", "download", "copy"].map(|name| home.path().join(name));
        let deep = Path::new(&"d".repeat(120)).join("f".repeat(200));
        fs::create_dir_all(source.join(deep.parent().unwrap())).unwrap();
        fs::create_dir(source.join("empty")).unwrap();
        fs::write(source.join(&deep), [7; 513]).unwrap();
        fs::write(source.join("run"), "true").unwrap();
        fs::set_permissions(source.join("run"), fs::Permissions::from_mode(0o750)).unwrap();
        std::os::unix::fs::symlink("run", source.join("link")).unwrap();

        io::copy(&mut pack(&source).unwrap(), &mut File::create(&download).unwrap()).unwrap();
        install(&download, Packing::Tar, &copy).unwrap();
        let mode = |name: &Path| copy.join(name).metadata().unwrap().permissions().mode() & 0o7777;
        assert_eq!(fs::read(copy.join(&deep)).unwrap(), [7; 513]);
        assert_eq!((mode(&deep), mode("run".as_ref())), (0o444, 0o555));
        assert!(copy.join("empty").is_dir() && !copy.join("link").is_symlink());
        assert_eq!(fs::read(copy.join("link")).unwrap(), b"true");
    }

    #[test]
    fn a_damaged_archive_is_an_error() {
        let home = tempfile::tempdir().unwrap();
        let download = home.path().join("download");
        fs::write(&download, "no archive").unwrap();
        for packing in [Packing::Tar, Packing::TarGzip, Packing::Zip] {
            let path = home.path().join(format!("{packing:?}"));
            assert!(install(&download, packing, &path).is_err(), "{packing:?}");
        }
    }
}
