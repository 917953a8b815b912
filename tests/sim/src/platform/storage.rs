//! One file system in memory, which knows what a power cut would leave of it.
//!
//! Each file and each directory has what programs see, what is on the disk, and the changes in
//! between. A power cut keeps some first part of each directory's changes. Of a file it keeps, for
//! each sector and for the length, the state at some moment since the last sync.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use crate::dice;

/// The unit that a disk writes wholly or not at all.
const SECTOR_BYTES: usize = 512;
const ROOT: Entry = Entry::Directory(0);

/// Files and directories are never freed, since a power cut can bring a name back.
pub(super) struct Storage {
    files: Vec<File>,
    directories: Vec<Directory>,
}

#[derive(Clone, Copy)]
pub(super) enum Entry {
    File(usize),
    Directory(usize),
}

#[derive(Default)]
struct Directory {
    visible: BTreeMap<String, Entry>,
    durable: BTreeMap<String, Entry>,
    /// Each step sets or removes names, all at once.
    unsynced: Vec<Vec<(String, Option<Entry>)>>,
}

#[derive(Default)]
pub(super) struct File {
    pub(super) visible: Contents,
    pub(super) durable: Contents,
    unsynced: Vec<Change>,
    /// A sync has failed, so `visible` has bytes that never reach the disk.
    has_lost_writes: bool,
}

/// A file's bytes. Those between the end of `bytes` and `length` are zeros.
#[derive(Clone, Default)]
pub(super) struct Contents {
    bytes: Vec<u8>,
    pub(super) length: usize,
}

pub(super) enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Default for Storage {
    fn default() -> Storage {
        Storage { files: Vec::new(), directories: vec![Directory::default()] }
    }
}

impl Storage {
    pub(super) fn find(&self, path: &str) -> io::Result<Entry> {
        self.walk(path, |directory| &directory.visible).ok_or(ErrorKind::NotFound.into())
    }

    /// The file that `path` would name after a power cut that kept nothing unsynced.
    pub(super) fn find_durable(&self, path: &str) -> Option<&File> {
        match self.walk(path, |directory| &directory.durable)? {
            Entry::File(file) => Some(&self.files[file]),
            Entry::Directory(_) => None,
        }
    }

    fn walk(&self, path: &str, names: fn(&Directory) -> &BTreeMap<String, Entry>) -> Option<Entry> {
        path.split('/').filter(|name| !name.is_empty()).try_fold(ROOT, |at, name| match at {
            Entry::Directory(directory) => names(&self.directories[directory]).get(name).copied(),
            Entry::File(_) => None,
        })
    }

    pub(super) fn file(&mut self, file: usize) -> &mut File {
        &mut self.files[file]
    }

    fn directory(&mut self, path: &str) -> io::Result<&mut Directory> {
        match self.find(path)? {
            Entry::Directory(directory) => Ok(&mut self.directories[directory]),
            Entry::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub(super) fn create(&mut self, path: &str, is_directory: bool) -> io::Result<Entry> {
        if self.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let entry = if is_directory {
            self.directories.push(Directory::default());
            Entry::Directory(self.directories.len() - 1)
        } else {
            self.files.push(File::default());
            Entry::File(self.files.len() - 1)
        };
        self.set_names(&[(path, Some(entry))]).map(|()| entry)
    }

    /// Sets or removes names of one directory, in one step.
    pub(super) fn set_names(&mut self, paths: &[(&str, Option<Entry>)]) -> io::Result<()> {
        let split = |path: &'_ str| {
            let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
            (parent.to_owned(), name.to_owned())
        };
        let directory = self.directory(&split(paths[0].0).0)?;
        let step = Vec::from_iter(paths.iter().map(|(path, entry)| (split(path).1, *entry)));
        apply_names(&mut directory.visible, step.clone());
        directory.unsynced.push(step);
        Ok(())
    }

    pub(super) fn list(&mut self, path: &str) -> io::Result<Vec<String>> {
        Ok(self.directory(path)?.visible.keys().cloned().collect())
    }

    pub(super) fn sync_directory(&mut self, path: &str) -> io::Result<()> {
        let Directory { durable, unsynced, .. } = self.directory(path)?;
        unsynced.drain(..).for_each(|step| apply_names(durable, step));
        Ok(())
    }

    /// The path and number of every file that programs see.
    pub(super) fn all_files(&self) -> Vec<(String, usize)> {
        let (mut found, mut unvisited) = (Vec::new(), vec![(String::new(), 0)]);
        while let Some((path, directory)) = unvisited.pop() {
            for (name, entry) in &self.directories[directory].visible {
                match *entry {
                    Entry::File(file) => found.push((format!("{path}/{name}"), file)),
                    Entry::Directory(at) if self.directories[at].visible.is_empty() => {}
                    Entry::Directory(at) => unvisited.push((format!("{path}/{name}"), at)),
                }
            }
        }
        found
    }

    /// With `is_torn`, a random part of what was not synced survives, and otherwise nothing.
    pub(super) fn cut_power(&mut self, is_torn: bool) {
        let kept = |changes: usize| if is_torn { dice::within(0..=changes) } else { 0 };
        for directory in self.directories.iter_mut().filter(|one| !one.unsynced.is_empty()) {
            let kept = kept(directory.unsynced.len());
            let steps = directory.unsynced.drain(..).take(kept);
            steps.for_each(|step| apply_names(&mut directory.durable, step));
            directory.visible = directory.durable.clone();
        }
        self.files.iter_mut().for_each(|file| file.cut_power(kept));
    }
}

fn apply_names(names: &mut BTreeMap<String, Entry>, step: Vec<(String, Option<Entry>)>) {
    for (name, entry) in step {
        match entry {
            Some(entry) => names.insert(name, entry),
            None => names.remove(&name),
        };
    }
}

impl File {
    pub(super) fn change(&mut self, change: Change) {
        self.visible.apply(&change);
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| self.durable.apply(&change));
    }

    /// What Linux does when a sync fails: programs still see the bytes, but no sync will write them.
    pub(super) fn forget_unsynced(&mut self) {
        self.unsynced = vec![Change::Resize(self.visible.length)];
        self.has_lost_writes = true;
    }

    /// Flips a bit of a byte that has been written, and returns its offset.
    pub(super) fn flip_bit(&mut self) -> Option<usize> {
        let used = self.durable.bytes.iter().rposition(|byte| *byte != 0)?;
        let (at, bit) = (dice::within(0..=used), 1 << dice::within(0..8));
        for contents in [&mut self.visible, &mut self.durable] {
            contents.bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= bit);
        }
        Some(at)
    }

    /// `kept` chooses how many of a number of changes survive.
    fn cut_power(&mut self, kept: impl Fn(usize) -> usize) {
        let changes = std::mem::take(&mut self.unsynced);
        if std::mem::take(&mut self.has_lost_writes) || !changes.is_empty() {
            let (length_kept, mut sectors_kept) = (kept(changes.len()), BTreeMap::new());
            let mut length = self.durable.length;
            for (index, change) in changes.iter().enumerate() {
                match change {
                    Change::Resize(new) if index < length_kept => {
                        self.durable.apply(change);
                        length = *new;
                    }
                    Change::Resize(_) => {}
                    Change::Write(offset, bytes) => {
                        let end = offset + bytes.len();
                        length = if index < length_kept { length.max(end) } else { length };
                        for sector in offset / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES) {
                            let [from, to] = [sector, sector + 1]
                                .map(|n| (n * SECTOR_BYTES).clamp(*offset, end));
                            if index
                                < *sectors_kept.entry(sector).or_insert_with(|| kept(changes.len()))
                            {
                                self.durable.write(from, &bytes[from - offset..to - offset]);
                            }
                        }
                    }
                }
            }
            self.durable.apply(&Change::Resize(length));
            self.visible = self.durable.clone();
        }
    }
}

impl Contents {
    pub(super) fn read(&self, buffer: &mut [u8], offset: usize) -> usize {
        let count = buffer.len().min(self.length.saturating_sub(offset));
        let stored = self.bytes.get(offset..).unwrap_or_default();
        let copied = count.min(stored.len());
        buffer[..copied].copy_from_slice(&stored[..copied]);
        buffer[copied..count].fill(0);
        count
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write(offset, bytes) => self.write(*offset, bytes),
            Change::Resize(length) => {
                self.bytes.truncate(*length);
                self.length = *length;
            }
        }
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[offset..end].copy_from_slice(bytes);
        self.length = self.length.max(end);
    }
}
