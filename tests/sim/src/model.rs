//! The model of what each file may hold.
//!
//! One worker changes a file, one change at a time, so its versions form a list. A read must return
//! the last version that was acknowledged when the read began, or a later one. A change that fails
//! may still take effect at any time, so its file is never changed again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::Bytes;
use keelfs_client::Status;

use crate::dice;

#[derive(Default)]
pub(crate) struct Files(RefCell<Vec<SharedFile>>);

pub(crate) type SharedFile = Rc<RefCell<File>>;

#[derive(Clone)]
pub(crate) struct File {
    pub(crate) path: String,
    /// The first version is the file's absence.
    pub(crate) versions: Vec<Version>,
    /// The last version that was acknowledged.
    pub(crate) acknowledged: usize,
    /// How many of the first bytes of that version were acknowledged as durable.
    pub(crate) durable: usize,
    /// `None` once a change of it has failed, and so may yet take effect.
    pub(crate) replication: Option<u32>,
    /// The lowest replication that any of its bytes were ever given.
    pub(crate) replication_min: u32,
    /// Counts the changes after which it may rightly have fewer replicas than before.
    pub(crate) resets: u64,
    /// `None` unless it is written as a stream.
    pub(crate) stream: Option<Progress>,
}

#[derive(Clone)]
pub(crate) struct Version {
    /// `None` if the file does not exist.
    pub(crate) bytes: Option<Bytes>,
    /// While it is appended to, the file may hold any first part of `bytes` that is this long.
    pub(crate) length_min: usize,
    pub(crate) change: Change,
}

/// How a version comes from the one before.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Append,
    InPlace,
    /// The file is created, replaced or removed.
    Name,
}

/// How far a stream's writer has got.
#[derive(Clone)]
pub(crate) struct Progress {
    pub(crate) flushed: usize,
    /// The length at which lease recovery has closed the file.
    pub(crate) recovered: Option<usize>,
    /// How many DataNodes' processes had ended when the file was begun, if all were trusted.
    pub(crate) disturbances: Option<u64>,
}

pub(crate) struct Backup {
    pub(crate) image: Bytes,
    /// The files that were not being changed while it was taken, as they were then.
    pub(crate) files: Vec<SharedFile>,
}

/// A snapshot that was acknowledged.
pub(crate) struct Snapshot {
    pub(crate) root: &'static str,
    pub(crate) name: String,
    /// Some of the files that there were, or were about to be.
    pub(crate) files: Vec<SnapshotFile>,
    pub(crate) may_be_deleted: Cell<bool>,
}

pub(crate) struct SnapshotFile {
    /// The versions that the file may be. The first read leaves one.
    pub(crate) file: RefCell<File>,
    /// What the first read found.
    pub(crate) status: RefCell<Option<Status>>,
}

impl Version {
    pub(crate) fn exactly(change: Change, bytes: Option<Bytes>) -> Version {
        Version { length_min: bytes.as_ref().map_or(0, Bytes::len), bytes, change }
    }

    pub(crate) fn allows(&self, found: Option<&[u8]>) -> bool {
        match (&self.bytes, found) {
            (Some(bytes), Some(found)) => {
                found.len() >= self.length_min && bytes.starts_with(found)
            }
            (bytes, found) => bytes.is_none() && found.is_none(),
        }
    }
}

impl Files {
    /// A file that does not exist yet.
    pub(crate) fn add(&self, path: String, replication: u32) -> SharedFile {
        let file = Rc::new(RefCell::new(File {
            path,
            versions: vec![Version::exactly(Change::Name, None)],
            acknowledged: 0,
            durable: 0,
            replication: Some(replication),
            replication_min: replication,
            resets: 0,
            stream: None,
        }));
        self.0.borrow_mut().push(file.clone());
        file
    }

    pub(crate) fn all(&self) -> Vec<SharedFile> {
        self.0.borrow().clone()
    }

    /// Stops checking the files that there are.
    pub(crate) fn forget(&self) {
        self.0.take();
    }

    /// One of the files, and mostly a recent one.
    pub(crate) fn choose(&self) -> Option<SharedFile> {
        let files = self.0.borrow();
        let age = (!files.is_empty()).then(|| dice::skewed(1, files.len() as u64))?;
        Some(files[files.len() - age as usize].clone())
    }
}

impl File {
    /// The contents, unless the file is absent or a change of it may be under way.
    pub(crate) fn settled(&self) -> Option<Bytes> {
        let last = self.versions.last().filter(|_| self.is_settled())?;
        last.bytes.clone().filter(|bytes| bytes.len() == last.length_min)
    }

    /// Whether every change was acknowledged.
    pub(crate) fn is_settled(&self) -> bool {
        self.acknowledged + 1 == self.versions.len()
    }

    /// Whether the acknowledged bytes must still be there, since a change that is under way or has
    /// failed can only add to them.
    pub(crate) fn keeps_its_bytes(&self) -> bool {
        let later = &self.versions[self.acknowledged + 1..];
        later.iter().all(|version| version.change == Change::Append)
    }

    /// The file as a snapshot may have it that was taken after `before` was its model.
    pub(crate) fn since(&self, before: &File) -> File {
        let mut versions = self.versions[before.acknowledged..].to_vec();
        let keeps_its_bytes = versions[1..].iter().all(|version| version.change == Change::Append);
        // A snapshot has only what was committed by then, which may be less than the file has now.
        let mut committed = before.durable;
        for version in &mut versions {
            if self.stream.is_some() || version.change == Change::Append {
                version.length_min = committed;
            }
            committed = version.bytes.as_ref().map_or(0, Bytes::len);
        }
        let durable = if keeps_its_bytes { before.durable } else { 0 };
        File { versions, acknowledged: 0, durable, ..self.clone() }
    }

    /// Notes that the last version is acknowledged in full.
    pub(crate) fn acknowledge(&mut self) {
        self.acknowledged = self.versions.len() - 1;
        let last = &mut self.versions[self.acknowledged];
        *last = Version::exactly(last.change, last.bytes.take());
        self.durable = last.length_min;
    }
}
