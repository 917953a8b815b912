//! Listing the files that are open for writing. That reads every open file, so it runs on a
//! copy of the state.

use std::collections::BTreeMap;

use keelfs_proto::cancel::check_cancelled;
use keelfs_proto::limits::PAGE_ITEMS_MAX;
use keelfs_proto::wire::{AdminState, ListOpenFiles, OpenFile, OpenFiles};
use keelfs_proto::{InodeId, NodeId, Result};

use crate::namespace::Credentials;
use crate::state::State;

/// A page is short, since each file on it takes a search for its path.
const FILES_PER_PAGE: usize = PAGE_ITEMS_MAX / 10;

impl State {
    pub fn list_open_files(&self, who: &Credentials, op: &ListOpenFiles) -> Result<OpenFiles> {
        let top = self.lookup(who, &op.target)?.id;
        let writers =
            BTreeMap::from_iter(self.open_files.writers().filter(|(file, _)| file.0 > op.after));
        let mut page = OpenFiles::default();
        for (file, session) in writers {
            check_cancelled()?;
            // `by_id` leaves out the cluster's own files, unless they are the caller's to see.
            let is_listed = self.inodes.upwards(Some(file)).any(|id| id == top)
                && self.by_id(who, file).is_ok()
                && (!op.holding_up_drains || self.holds_up_drain(file));
            if is_listed && page.files.len() == FILES_PER_PAGE {
                return Ok(OpenFiles { more: true, ..page });
            }
            page.files.extend(is_listed.then(|| OpenFile {
                inode: file.0,
                path: self.path_of(file),
                session: session.map_or(0, |session| session.0),
                user:
                    session.and_then(|session| self.sessions.user_of(session)).unwrap_or_default(),
            }));
        }
        Ok(page)
    }

    fn holds_up_drain(&self, file: InodeId) -> bool {
        let open = self.open_files.stream_block(file).and_then(|block| self.blocks.get_open(block));
        let mut nodes = open.into_iter().flat_map(|open| open.pipeline);
        nodes.any(|id| {
            self.datanodes
                .get(NodeId(id))
                .is_some_and(|row| row.admin_state() == AdminState::Decommission)
        })
    }
}
