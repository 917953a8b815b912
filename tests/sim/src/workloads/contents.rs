//! The model of what each file may hold, and the readers that are checked against it.
//!
//! One worker changes a file, one change at a time, so its versions form a list. A read must return
//! the last version that was acknowledged when the read began, or a later one. A change that fails
//! may still take effect at any time, so its file is never changed again.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use keelfs_client::{Client, ErrorKind, Result};

use super::{Run, attempt_allowing};
use crate::dice;

#[derive(Default)]
pub(crate) struct Files(RefCell<Vec<SharedFile>>);

pub(crate) type SharedFile = Rc<RefCell<File>>;

pub(crate) struct File {
    pub(crate) path: String,
    /// The first version is the file's absence.
    pub(crate) versions: Vec<Version>,
    /// The last version that was acknowledged.
    pub(crate) acknowledged: usize,
    /// How many of the first bytes of that version were acknowledged as durable.
    pub(crate) durable: usize,
    /// `None` once a change of it has failed, and so may yet take effect.
    pub(super) replication: Option<u32>,
    /// The lowest replication that any of its bytes were ever given.
    pub(crate) replication_min: u32,
    /// Counts the changes after which it may rightly have fewer replicas than before.
    pub(crate) resets: u64,
    /// `None` unless it is written as a stream.
    pub(super) stream: Option<super::streams::Progress>,
}

#[derive(Clone)]
pub(crate) struct Version {
    /// `None` if the file does not exist.
    pub(crate) bytes: Option<Bytes>,
    /// While it is appended to, the file may hold any first part of `bytes` that is this long.
    pub(crate) length_min: usize,
}

impl Version {
    pub(super) fn exactly(bytes: Option<Bytes>) -> Version {
        Version { length_min: bytes.as_ref().map_or(0, Bytes::len), bytes }
    }

    fn allows(&self, found: Option<&[u8]>) -> bool {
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
    pub(super) fn add(&self, path: String, replication: u32) -> SharedFile {
        let file = Rc::new(RefCell::new(File {
            path,
            versions: vec![Version::exactly(None)],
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
    pub(super) fn choose(&self) -> Option<SharedFile> {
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

    /// Notes that the last version is acknowledged in full.
    pub(super) fn acknowledge(&mut self) {
        self.acknowledged = self.versions.len() - 1;
        let last = &mut self.versions[self.acknowledged];
        *last = Version::exactly(last.bytes.take());
        self.durable = last.length_min;
    }
}

/// Reads a file, and fails the run if what it returns is not allowed.
pub(crate) async fn read(client: &Client, file: &SharedFile) -> Result<()> {
    let (path, mut allowed, first_later) = {
        let File { path, versions, acknowledged, .. } = &*file.borrow();
        (path.clone(), versions[*acknowledged..].to_vec(), versions.len())
    };
    let result = attempt_allowing(&[ErrorKind::NotFound], "read", &path, client.read(&path)).await;
    allowed.extend_from_slice(&file.borrow().versions[first_later..]);
    let found = match result {
        Ok(bytes) => Some(bytes),
        // A file that is replaced or removed may also go in the middle of a read.
        Err(error) if error.kind() == ErrorKind::NotFound && allowed.len() > 1 => return Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let is_right = allowed.iter().any(|version| version.allows(found.as_deref()))
        || found.as_ref().is_some_and(|found| is_blend(found, &allowed));
    assert!(is_right, "{path} reads wrongly: {}", describe(found.as_deref(), &allowed));
    Ok(())
}

/// Reads what the writer of a stream has synced, which must outlast the loss of any one DataNode.
pub(crate) async fn read_synced_part(client: &Client, file: &SharedFile) -> Result<()> {
    let (path, synced) = match &*file.borrow() {
        File {
            path,
            versions,
            durable: durable @ 1..,
            stream: Some(_),
            replication_min: 2..,
            ..
        } => (path.clone(), versions[1].bytes.clone().unwrap_or_default().slice(..durable)),
        _ => return Ok(()),
    };
    let read = async { client.open(&path).await?.read_at(0, synced.len() as u64).await };
    let found = attempt_allowing(&[], "read the synced part", &path, read).await?;
    assert!(found == synced, "the synced part of {path} reads wrongly");
    Ok(())
}

/// Whether each byte is that of one of `versions`. A reader that does not ask otherwise may get
/// such a blend while the file is overwritten.
fn is_blend(found: &[u8], versions: &[Version]) -> bool {
    let present = || versions.iter().filter(|version| version.bytes.is_some());
    let has = |version: &Version, at: usize| {
        version.bytes.as_ref().and_then(|bytes| bytes.get(at).copied())
    };
    present().any(|version| found.len() >= version.length_min)
        && found
            .iter()
            .enumerate()
            .all(|(at, byte)| present().any(|version| has(version, at) == Some(*byte)))
}

fn describe(found: Option<&[u8]>, allowed: &[Version]) -> String {
    let version = |Version { bytes, length_min }: &Version| match bytes {
        None => "absent".into(),
        Some(bytes) => {
            let same =
                bytes.iter().zip(found.unwrap_or_default()).take_while(|(a, b)| a == b).count();
            format!("{length_min} to {} bytes, of which the first {same} match", bytes.len())
        }
    };
    let found =
        found.map_or("it is absent".into(), |found| format!("it has {} bytes", found.len()));
    format!("{found}; it may be {}", Vec::from_iter(allowed.iter().map(version)).join(", or "))
}

/// Reads files that any client may be changing.
pub(super) async fn read_at_random(run: &Run, client: &Client) {
    while run.goes_on().await {
        if let Some(file) = run.files.choose() {
            drop(read(client, &file).await);
        }
    }
}
