//! What has not been synced, and taking it back.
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

use crate::{Step, parent};

/// The unit that a disk writes wholly or not at all.
const SECTOR_BYTES: u64 = 512;

/// One step, on the file `inode` or else in the directory `dir`.
#[derive(Clone, PartialEq, Message)]
struct Undo {
    #[prost(uint64, tag = "1")]
    inode: u64,
    #[prost(string, tag = "2")]
    dir: String,
    /// Nothing before this is to be undone.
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
    home: &Path,
    step: &Step<'_>,
    path: &Path,
    perform: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let undo = match step {
        Step::Inspect(_) | Step::Read => return perform(),
        Step::Write(file, range) => undo_bytes(home, file, range.start, range.end)?,
        Step::Resize(file, length) => undo_bytes(home, file, *length, file.metadata()?.len())?,
        Step::Sync(file) => Undo { inode: file.metadata()?.ino(), synced: true, ..Undo::default() },
        Step::Create | Step::Remove => undo_names(home, &[path])?,
        Step::Rename { from } => undo_names(home, &[from, path])?,
        Step::SyncDir => Undo { dir: text(&path.canonicalize()?), synced: true, ..Undo::default() },
    };
    let append = || {
        let mut journal =
            fs::File::options().create(true).append(true).open(home.join("journal"))?;
        journal.write_all(&undo.encode_length_delimited_to_vec())
    };
    if undo.synced {
        perform().and_then(|value| append().map(|()| value))
    } else {
        append().and_then(|()| perform())
    }
}

fn undo_bytes(home: &Path, file: &fs::File, start: u64, end: u64) -> io::Result<Undo> {
    let inode = keep(home, format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())?;
    let old_length = file.metadata()?.len();
    let mut old_bytes = vec![0; end.min(old_length).saturating_sub(start) as usize];
    fs::File::open(home.join(inode.to_string()))?.read_exact_at(&mut old_bytes, start)?;
    Ok(Undo { inode, start, end, old_bytes, old_length, ..Undo::default() })
}

fn undo_names(home: &Path, paths: &[&Path]) -> io::Result<Undo> {
    let mut undo = Undo { dir: text(&parent(paths[0]).canonicalize()?), ..Undo::default() };
    for path in paths {
        let inode = if path.exists() { keep(home, path)? } else { 0 };
        undo.old_names.insert(text(&std::path::absolute(path)?), inode);
    }
    Ok(undo)
}

fn keep(home: &Path, path: &Path) -> io::Result<u64> {
    let inode = path.metadata()?.ino();
    let link = home.join(inode.to_string());
    if !link.exists() {
        rustix::fs::linkat(CWD, path, CWD, &link, AtFlags::SYMLINK_FOLLOW)?;
    }
    Ok(inode)
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Takes back what the dead process that used `home` had not synced.
///
/// With a `seed` of 0 all of it goes. Otherwise each sector, each file's length and each directory
/// stops at some random moment since its last sync.
pub fn power_cut(home: &Path, seed: u64) -> io::Result<()> {
    let journal = fs::read(home.join("journal")).unwrap_or_default();
    let mut rest = &journal[..];
    let mut unsynced = BTreeMap::<(u64, String), Vec<Undo>>::new();
    while let Ok(undo) = Undo::decode_length_delimited(&mut rest) {
        let steps = unsynced.entry((undo.inode, undo.dir.clone())).or_default();
        if undo.synced { steps.clear() } else { steps.push(undo) }
    }
    unsynced.retain(|_, steps| !steps.is_empty());
    for (number, ((inode, _), steps)) in unsynced.iter().enumerate() {
        let kept = |sector: Option<u64>| {
            let mut hasher = DefaultHasher::new();
            (seed, number, sector).hash(&mut hasher);
            if seed == 0 { 0 } else { hasher.finish() as usize % (steps.len() + 1) }
        };
        match inode {
            0 => steps[kept(None)..].iter().rev().try_for_each(|undo| restore_names(home, undo))?,
            _ => restore_bytes(&home.join(inode.to_string()), steps, kept)?,
        }
    }
    for kept in fs::read_dir(home)?.flatten().filter(|entry| entry.file_name() != "rule") {
        fs::remove_file(kept.path())?;
    }
    Ok(())
}

fn restore_bytes(
    path: &Path,
    steps: &[Undo],
    kept: impl Fn(Option<u64>) -> usize,
) -> io::Result<()> {
    let file = fs::File::options().write(true).open(path)?;
    let length = steps.get(kept(None)).map_or(file.metadata()?.len(), |undo| undo.old_length);
    for (index, undo) in steps.iter().enumerate().rev().filter(|(_, undo)| undo.start < undo.end) {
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

fn restore_names(home: &Path, undo: &Undo) -> io::Result<()> {
    for (path, inode) in &undo.old_names {
        let path = Path::new(path);
        if path.is_dir() {
            fs::remove_dir_all(path)?;
        } else if path.exists() {
            fs::remove_file(path)?;
        }
        // The directory itself may have been taken back.
        if *inode != 0 && parent(path).exists() {
            fs::hard_link(home.join(inode.to_string()), path)?;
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
        let [home, data] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let disk = Disk::with_faults(home.path());
        work(&disk, data.path());
        power_cut(home.path(), seed).unwrap();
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
