//! Whether the snapshot that a restore took first has something as it is now. If it has not,
//! replacing that would lose a write for good.

use std::collections::HashMap;

use keelfs_proto::{ErrorKind, InodeId, Result, fail};

use super::attributes::is_unwritten;
use crate::client::CoreClient;
use crate::types::{FileKind, InodeStatus, Snapshot, Target};

impl CoreClient {
    /// Fails with `Busy` unless `undo` has the contents of `top`, and of all that is beneath it.
    pub(super) async fn require_saved(
        &self,
        undo: Option<&Snapshot>,
        top: &InodeStatus,
    ) -> Result<()> {
        let saved = match undo.map(|undo| InodeId(undo.status.inode).slot()) {
            Some(slot) => self.find(Target::inode(top.inode.in_slot(slot))).await?,
            None => None,
        };
        let mut directories = Vec::from_iter(compare(saved.as_ref(), top)?);
        while let Some([saved, now]) = directories.pop() {
            let list = |id| self.namenode().list_all(Target::inode(id), |entry| entry);
            let saved = list(saved).await?.into_iter().map(|entry| (entry.name, entry.status));
            let saved = HashMap::<_, _>::from_iter(saved);
            let entries = match list(now).await {
                // Somebody has removed the directory meanwhile, so there is nothing in it to lose.
                Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
                listed => listed?,
            };
            for entry in entries {
                directories.extend(compare(saved.get(&entry.name), &entry.status)?);
            }
        }
        Ok(())
    }
}

/// Fails if `now` is not what `saved` has. Returns both inodes if their entries must be compared
/// too.
fn compare(saved: Option<&InodeStatus>, now: &InodeStatus) -> Result<Option<[InodeId; 2]>> {
    match saved {
        _ if now.is_leased() => fail!(Busy, "it was left alone, since a writer has it open"),
        Some(saved) if is_unwritten(saved, now) => {
            let has_entries = now.kind == FileKind::Directory && now.entries > 0;
            Ok(has_entries.then_some([saved.inode, now.inode]))
        }
        _ => fail!(Busy, "it was left alone, since it has changed while the restore ran"),
    }
}
