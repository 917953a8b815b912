//! For each directory, the last edit that could change who may remove all that is beneath it.
//!
//! `apply/tree_removal.rs` explains which edits those are, and why a recursive delete needs to
//! know.

use std::collections::BTreeSet;

use keelfs_proto::InodeId;

use super::inodes::Inodes;
use crate::store::{Sections, table_group};

table_group! {
    /// The table has rows only from feature level 2.
    pub(crate) struct AccessChanges {}
    tables {
        36 access_changes: InodeId => u64,
    }
}

impl AccessChanges {
    pub(crate) fn load(sections: &mut Sections) -> AccessChanges {
        AccessChanges::from_sections(sections)
    }

    pub(crate) fn has_changed_since(&self, tree: InodeId, edit: u64) -> bool {
        self.access_changes.get(tree).is_some_and(|changed| changed > edit)
    }

    /// Notes `edit` for `directory` and its ancestors, except `spared` and its ancestors.
    pub(crate) fn note(
        &mut self,
        inodes: &Inodes,
        directory: InodeId,
        spared: Option<InodeId>,
        edit: u64,
    ) {
        let spared = BTreeSet::from_iter(inodes.upwards(spared));
        for id in inodes.upwards(Some(directory)).take_while(|id| !spared.contains(id)) {
            self.access_changes.insert(id, &edit);
        }
    }

    pub(crate) fn forget(&mut self, directory: InodeId) {
        self.access_changes.remove(directory);
    }
}
