//! Listing the files that are open for writing. It reads every lease and pin, so it runs on a snapshot.

use std::collections::BTreeMap;

use keelfs_proto::cancel::check_cancelled;
use keelfs_proto::limits::PAGE_ITEMS_MAX;
use keelfs_proto::wire::{AdminState, ListOpenFiles, OpenFile, OpenFiles};
use keelfs_proto::{BlockId, InodeId, NodeId, Result, SessionId};

use super::State;
use super::access::Who;

/// Each takes a search for its path.
const FILES_PER_PAGE: usize = PAGE_ITEMS_MAX / 10;

impl State {
    pub(crate) fn open_files(&self, who: &Who, op: &ListOpenFiles) -> Result<OpenFiles> {
        let top = self.lookup(who, &op.target)?.id;
        let pinned = self.session_pins.iter().map(|((session, file), _)| (file, session));
        let leased = self.leases.iter().map(|(file, lease)| (file, SessionId(lease.session)));
        let writers =
            BTreeMap::from_iter(pinned.chain(leased).filter(|(file, _)| file.0 > op.after));
        let mut page = OpenFiles::default();
        for (file, session) in writers {
            check_cancelled()?;
            // `by_id` leaves out the cluster's own files, unless they are the caller's to see.
            let is_listed = self.upwards(file).any(|id| id == top)
                && self.by_id(who, file).is_ok()
                && (!op.holding_up_drains || self.holds_up_drain(file));
            if is_listed && page.files.len() == FILES_PER_PAGE {
                return Ok(OpenFiles { more: true, ..page });
            }
            page.files.extend(is_listed.then(|| OpenFile {
                inode: file.0,
                path: self.path_of(file),
                session: session.0,
                user: self.sessions.get(session).unwrap_or_default(),
            }));
        }
        Ok(page)
    }

    fn holds_up_drain(&self, file: InodeId) -> bool {
        let open =
            self.leases.get(file).and_then(|lease| self.open_blocks.get(BlockId(lease.block)));
        let mut nodes = open.into_iter().flat_map(|open| open.pipeline);
        nodes.any(|id| {
            self.nodes
                .get(NodeId(id))
                .is_some_and(|row| row.admin_state == i32::from(AdminState::Decommission))
        })
    }
}
