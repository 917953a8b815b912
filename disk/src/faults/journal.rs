//! The journal of operations that have not been synced, and the simulated power cut that undoes
//! them.
//!
//! Files are known by inode, through hard links in the journal's directory, so that they can be
//! found after a rename and brought back after a removal.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use prost::Message;
use rustix::fs::{AtFlags, CWD};

use crate::backend::Descriptor;
use crate::operation::{Operation, parent};

/// The unit that a disk writes wholly or not at all.
const SECTOR_BYTES: u64 = 512;

/// One operation, on the file `inode` or else in the directory `dir`.
#[derive(Clone, PartialEq, Message)]
struct Undo {
    #[prost(uint64, tag = "1")]
    inode: u64,
    #[prost(string, tag = "2")]
    dir: String,
    /// This entry is a sync, so nothing before it on the same file or directory is undone.
    #[prost(bool, tag = "3")]
    synced: bool,
    #[prost(uint64, tag = "4")]
    start: u64,
    #[prost(uint64, tag = "5")]
    end: u64,
    /// What was in `start..end`, as far as the file went.
    #[prost(bytes, tag = "6")]
    old_bytes: Vec<u8>,
    #[prost(uint64, tag = "7")]
    old_length: u64,
    /// The inode that each path named, or 0.
    #[prost(btree_map = "string, uint64", tag = "8")]
    old_names: BTreeMap<String, u64>,
}

/// Journals a change before it is made, and a sync after it is.
pub(super) fn record<T>(
    journal_dir: &Path,
    operation: &Operation<'_>,
    path: &Path,
    perform: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let undo = match operation {
        Operation::Inspect(_) | Operation::Read => return perform(),
        Operation::Write(file, range) => {
            undo_bytes(journal_dir, real(file), range.start, range.end)?
        }
        Operation::Resize(file, length) => {
            undo_bytes(journal_dir, real(file), *length, file.size()?)?
        }
        Operation::Sync(file) => {
            Undo { inode: real(file).metadata()?.ino(), synced: true, ..Undo::default() }
        }
        Operation::Create => match undo_names(journal_dir, &[path]) {
            // Another thread has just made a directory there, which the journal cannot link to.
            Err(_) if path.is_dir() => return Err(io::ErrorKind::AlreadyExists.into()),
            undo => undo?,
        },
        Operation::Remove => undo_names(journal_dir, &[path])?,
        Operation::Rename { from } => undo_names(journal_dir, &[from, path])?,
        Operation::SyncDir => {
            Undo { dir: text(&path.canonicalize()?), synced: true, ..Undo::default() }
        }
    };
    let append = || {
        let mut journal =
            fs::File::options().create(true).append(true).open(journal_dir.join("journal"))?;
        journal.write_all(&undo.encode_length_delimited_to_vec())
    };
    if undo.synced {
        perform().and_then(|value| append().map(|()| value))
    } else {
        append().and_then(|()| perform())
    }
}

fn real(file: &Descriptor) -> &fs::File {
    file.real().expect("a simulated disk has no fault journal")
}

fn undo_bytes(journal_dir: &Path, file: &fs::File, start: u64, end: u64) -> io::Result<Undo> {
    let inode =
        link_into_journal(journal_dir, format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())?;
    let old_length = file.metadata()?.len();
    let mut old_bytes = vec![0; end.min(old_length).saturating_sub(start) as usize];
    fs::File::open(journal_dir.join(inode.to_string()))?.read_exact_at(&mut old_bytes, start)?;
    Ok(Undo { inode, start, end, old_bytes, old_length, ..Undo::default() })
}

fn undo_names(journal_dir: &Path, paths: &[&Path]) -> io::Result<Undo> {
    let mut undo = Undo { dir: text(&parent(paths[0]).canonicalize()?), ..Undo::default() };
    for path in paths {
        let inode = if path.exists() { link_into_journal(journal_dir, path)? } else { 0 };
        undo.old_names.insert(text(&std::path::absolute(path)?), inode);
    }
    Ok(undo)
}

fn link_into_journal(journal_dir: &Path, path: &Path) -> io::Result<u64> {
    let inode = path.metadata()?.ino();
    let link = journal_dir.join(inode.to_string());
    if !link.exists() {
        rustix::fs::linkat(CWD, path, CWD, &link, AtFlags::SYMLINK_FOLLOW)?;
    }
    Ok(inode)
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Takes back what the dead process that used `journal_dir` had not synced.
///
/// With a `seed` of 0 all of it goes. Otherwise each sector, each file's length and each directory
/// stops at some random moment since its last sync.
pub fn power_cut(journal_dir: &Path, seed: u64) -> io::Result<()> {
    let journal = fs::read(journal_dir.join("journal")).unwrap_or_default();
    let mut rest = &journal[..];
    let mut unsynced = BTreeMap::<(u64, String), Vec<Undo>>::new();
    while let Ok(undo) = Undo::decode_length_delimited(&mut rest) {
        let operations = unsynced.entry((undo.inode, undo.dir.clone())).or_default();
        if undo.synced { operations.clear() } else { operations.push(undo) }
    }
    unsynced.retain(|_, operations| !operations.is_empty());
    for (number, ((inode, _), operations)) in unsynced.iter().enumerate() {
        let kept = |sector: Option<u64>| {
            let mut hasher = DefaultHasher::new();
            (seed, number, sector).hash(&mut hasher);
            if seed == 0 { 0 } else { hasher.finish() as usize % (operations.len() + 1) }
        };
        match inode {
            0 => operations[kept(None)..]
                .iter()
                .rev()
                .try_for_each(|undo| restore_names(journal_dir, undo))?,
            _ => restore_bytes(&journal_dir.join(inode.to_string()), operations, kept)?,
        }
    }
    for kept in fs::read_dir(journal_dir)?.flatten().filter(|entry| entry.file_name() != "rule") {
        fs::remove_file(kept.path())?;
    }
    Ok(())
}

fn restore_bytes(
    path: &Path,
    operations: &[Undo],
    kept: impl Fn(Option<u64>) -> usize,
) -> io::Result<()> {
    let file = fs::File::options().write(true).open(path)?;
    let length = operations.get(kept(None)).map_or(file.metadata()?.len(), |undo| undo.old_length);
    for (index, undo) in
        operations.iter().enumerate().rev().filter(|(_, undo)| undo.start < undo.end)
    {
        let mut old = undo.old_bytes.clone();
        old.resize((undo.end - undo.start) as usize, 0);
        for sector in undo.start / SECTOR_BYTES..undo.end.div_ceil(SECTOR_BYTES) {
            if index >= kept(Some(sector)) {
                let [from, to] =
                    [sector, sector + 1].map(|n| (n * SECTOR_BYTES).clamp(undo.start, undo.end));
                file.write_all_at(
                    &old[(from - undo.start) as usize..(to - undo.start) as usize],
                    from,
                )?;
            }
        }
    }
    file.set_len(length)
}

fn restore_names(journal_dir: &Path, undo: &Undo) -> io::Result<()> {
    for (path, inode) in &undo.old_names {
        let path = Path::new(path);
        if path.is_dir() {
            fs::remove_dir_all(path)?;
        } else if path.exists() {
            fs::remove_file(path)?;
        }
        // The directory itself may have been taken back.
        if *inode != 0 && parent(path).exists() {
            fs::hard_link(journal_dir.join(inode.to_string()), path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::Disk;

    fn after_cut(seed: u64, work: impl Fn(&Disk, &Path)) -> BTreeMap<String, Vec<u8>> {
        let [journal_dir, data] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let disk = Disk::with_faults(journal_dir.path());
        work(&disk, data.path());
        power_cut(journal_dir.path(), seed).unwrap();
        let read = |name: String| (name.clone(), fs::read(data.path().join(name)).unwrap());
        disk.list(data.path()).unwrap().into_iter().map(read).collect()
    }

    #[test]
    fn only_what_was_synced_survives() {
        let left = after_cut(0, |disk, dir| {
            disk.replace(&dir.join("removed"), b"back").unwrap();
            let file = disk.create(&dir.join("kept")).unwrap();
            disk.sync_dir(dir).unwrap();
            file.write_all_at(b"synced", 0).unwrap();
            file.sync().unwrap();
            file.write_all_at(b"not synced", 3).unwrap();
            disk.create(&dir.join("nameless")).unwrap().sync().unwrap();
            disk.remove(&dir.join("removed")).unwrap();
            disk.rename(&dir.join("kept"), &dir.join("moved")).unwrap();
        });
        let expected = [("kept".into(), b"synced".into()), ("removed".into(), b"back".into())];
        assert_eq!(left, BTreeMap::from(expected));
    }

    #[test]
    fn a_seed_tears_a_write_between_sectors() {
        let torn = |seed| {
            let left = after_cut(seed, |disk, dir| {
                disk.replace(&dir.join("f"), &[1; 1024]).unwrap();
                disk.open(&dir.join("f")).unwrap().write_all_at(&[2; 1024], 0).unwrap();
            });
            (left["f"][0], left["f"][1023])
        };
        assert_eq!((1..30).map(torn).collect::<BTreeSet<_>>().len(), 4);
    }
}
