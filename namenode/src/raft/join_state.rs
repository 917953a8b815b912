//! Whether this member may vote, and the marker file that keeps it from voting across restarts.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use keelfs_disk::Disk;
use keelfs_net::threads::blocking;

use super::directory::{IMAGES, LOG};

const MARKER: &str = "joining";

pub(crate) struct JoinState {
    disk: Disk,
    marker: PathBuf,
    votes: AtomicBool,
    /// The earliest term whose leader this member follows. A member that has lost its disk no
    /// longer knows in which terms it voted.
    term_min: AtomicU64,
}

impl JoinState {
    /// Reads the join state, and writes the marker if the member has neither a log nor an image.
    /// Call this before creating the log, or an empty member would pass for one that may vote.
    pub(super) fn open(disk: &Disk, dir: &Path) -> io::Result<JoinState> {
        let marker = dir.join(MARKER);
        let holds_files = |part| disk.list(&dir.join(part)).is_ok_and(|names| !names.is_empty());
        if !holds_files(LOG) && !holds_files(IMAGES) {
            JoinState::mark(disk, dir)?;
        }
        let votes = !JoinState::is_marked(disk, dir)?;
        let term_min = AtomicU64::new(if votes { 0 } else { u64::MAX });
        Ok(JoinState { disk: disk.clone(), marker, votes: votes.into(), term_min })
    }

    pub(super) fn mark(disk: &Disk, dir: &Path) -> io::Result<()> {
        disk.replace(&dir.join(MARKER), &[])
    }

    pub(super) fn is_marked(disk: &Disk, dir: &Path) -> io::Result<bool> {
        match disk.info(&dir.join(MARKER)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// From now on, entries are taken from leaders of this term or later.
    pub(super) fn follow_from(&self, term: u64) {
        self.term_min.store(term, Ordering::SeqCst);
    }

    /// Removes the marker, and only then lets the member vote.
    pub(super) async fn finish(&self, dir: &Path) -> io::Result<()> {
        let (disk, marker, dir) = (self.disk.clone(), self.marker.clone(), dir.to_owned());
        blocking(move || disk.remove(&marker).and_then(|()| disk.sync_dir(&dir))).await?;
        self.follow_from(0);
        self.votes.store(true, Ordering::SeqCst);
        Ok(())
    }

    pub(super) fn votes(&self) -> bool {
        self.votes.load(Ordering::SeqCst)
    }

    pub(super) fn follows(&self, term: u64) -> bool {
        term >= self.term_min.load(Ordering::SeqCst)
    }
}
