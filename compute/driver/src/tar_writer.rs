//! Packing a local directory as a tar file, which is how a job ships a directory.
//!
//! Only files and directories are written, in GNU's variant of the format. That takes few enough
//! lines to spare every user's program a library that mostly unpacks.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::WalkDir;

const BLOCK_BYTES: usize = 512;
/// The room for a name in a header. A longer name goes before the header, in an entry of its own.
const NAME_BYTES_MAX: usize = 100;
const FILE: u8 = b'0';
const DIRECTORY: u8 = b'5';
const LONG_NAME: u8 = b'L';

/// Writes all that is in `dir`, under names relative to it. Symbolic links are followed, and a
/// special file such as a FIFO becomes an empty file.
pub(crate) fn pack(dir: &Path, out: &mut impl Write) -> io::Result<()> {
    for entry in WalkDir::new(dir).min_depth(1).follow_links(true).sort_by_file_name() {
        let entry = entry?;
        let (path, metadata) = (entry.path(), entry.metadata()?);
        let name = path.strip_prefix(dir).expect("the walk starts there").as_os_str().as_bytes();
        if name.len() > NAME_BYTES_MAX {
            let size = name.len() as u64 + 1;
            out.write_all(&header(b"././@LongLink", LONG_NAME, size, &metadata))?;
            write_contents(name.chain(&[0][..]), size, out)?;
        }
        let kind = if metadata.is_dir() { DIRECTORY } else { FILE };
        let size = if metadata.is_file() { metadata.len() } else { 0 };
        out.write_all(&header(name, kind, size, &metadata))?;
        if size > 0 {
            write_contents(File::open(path)?, size, out)?;
        }
    }
    out.write_all(&[0; 2 * BLOCK_BYTES])
}

/// Writes exactly `size` bytes of `contents`, and pads them to whole blocks.
fn write_contents(contents: impl Read, size: u64, out: &mut impl Write) -> io::Result<()> {
    if io::copy(&mut contents.take(size), out)? < size {
        return Err(io::Error::other("a file shrank while it was being packed"));
    }
    let padding = size.next_multiple_of(BLOCK_BYTES as u64) - size;
    out.write_all(&[0; BLOCK_BYTES][..padding as usize])
}

fn header(name: &[u8], kind: u8, size: u64, metadata: &Metadata) -> [u8; BLOCK_BYTES] {
    let mut block = [0; BLOCK_BYTES];
    let name = &name[..name.len().min(NAME_BYTES_MAX)];
    block[..name.len()].copy_from_slice(name);
    put_number(&mut block[100..108], u64::from(metadata.mode() & 0o7777));
    // The owner and the group mean nothing on the machines that unpack the archive.
    put_number(&mut block[108..116], 0);
    put_number(&mut block[116..124], 0);
    put_number(&mut block[124..136], size);
    put_number(&mut block[136..148], metadata.mtime().max(0) as u64);
    block[156] = kind;
    block[257..265].copy_from_slice(b"ustar  \0");
    // The checksum is taken as if its own field held spaces.
    block[148..156].fill(b' ');
    let checksum = block.iter().map(|byte| u64::from(*byte)).sum();
    put_number(&mut block[148..155], checksum);
    block
}

/// Fills a zeroed field with octal digits and a NUL. A size or a time too large for that, such as
/// 8 GiB, is written in binary and marked by the field's top bit.
fn put_number(field: &mut [u8], number: u64) {
    let width = field.len() - 1;
    let digits = format!("{number:0width$o}\0");
    if digits.len() == field.len() {
        field.copy_from_slice(digits.as_bytes());
    } else {
        field[0] = 0x80;
        field[width - 7..].copy_from_slice(&number.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn the_nodes_library_unpacks_long_names_modes_and_the_targets_of_links() {
        let home = tempfile::tempdir().unwrap();
        let [source, copy] = ["source", "copy"].map(|name| home.path().join(name));
        let deep = Path::new(&"d".repeat(120)).join("f".repeat(200));
        let exact = "e".repeat(NAME_BYTES_MAX);
        fs::create_dir_all(source.join(deep.parent().unwrap())).unwrap();
        fs::create_dir(source.join("empty")).unwrap();
        fs::write(source.join(&deep), [7; 513]).unwrap();
        fs::write(source.join(&exact), "").unwrap();
        fs::write(source.join("run"), "true").unwrap();
        fs::set_permissions(source.join("run"), fs::Permissions::from_mode(0o750)).unwrap();
        symlink("run", source.join("link")).unwrap();

        let mut packed = Vec::new();
        pack(&source, &mut packed).unwrap();
        tar::Archive::new(&packed[..]).unpack(&copy).unwrap();
        assert_eq!(fs::read(copy.join(&deep)).unwrap(), [7; 513]);
        assert!(copy.join(&exact).is_file() && copy.join("empty").is_dir());
        assert_eq!(copy.join("run").metadata().unwrap().mode() & 0o777, 0o750);
        assert!(!copy.join("link").is_symlink());
        assert_eq!(fs::read(copy.join("link")).unwrap(), b"true");
    }

    #[test]
    fn a_size_beyond_the_octal_field_is_read_back() {
        let metadata = fs::metadata(".").unwrap();
        for size in [0, (8 << 30) - 1, 8 << 30, 1 << 50] {
            let block = header(b"large", FILE, size, &metadata);
            assert_eq!(tar::Header::from_byte_slice(&block).entry_size().unwrap(), size);
        }
    }
}
