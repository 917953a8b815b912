//! The leader's part in a user's recursive delete or move to the trash: walking a large tree before
//! the edit, and again if the edit finds that the tree has changed. The rules are in `keelfs-meta`.

use keelfs_meta::schema::{Request, edit};
use keelfs_meta::{State, asks_for_retry};
use keelfs_proto::wire::{DeleteMode, Failure, Outcome, Target, change};
use keelfs_proto::{Result, fail};

use super::connection::Connection;

const WALKS_MAX: u32 = 8;

/// The target of `change`, if it is a recursive delete or a move to the trash.
pub(super) fn removed_tree(change: &change::Body) -> Option<Target> {
    match change {
        change::Body::Delete(delete) if delete.mode() == DeleteMode::Tree => delete.target.clone(),
        change::Body::Rename(rename) if rename.to_trash => rename.from.clone(),
        _ => None,
    }
}

impl Connection {
    /// Proposes the removal of `tree`, after checking its permissions on a copy of the state if it
    /// is large. The edit is proposed even if that check fails, because only `apply` knows whether
    /// the call is a retry of a removal that succeeded.
    pub(super) async fn propose_removal(
        &self,
        mut request: Request,
        tree: Target,
    ) -> Result<Outcome, Failure> {
        for _ in 0..WALKS_MAX {
            let (needs_walk, is_guarded) = {
                let state = &self.node.group.machine.read().state;
                let needs_walk =
                    state.needs_removal_walk(&state.credentials(&self.caller), &Some(tree.clone()));
                (needs_walk, state.is_at_level(2))
            };
            if needs_walk {
                let (caller, tree) = (self.caller.clone(), tree.clone());
                let walk = move |state: &State| {
                    let checked = state.check_tree_removal(&state.credentials(&caller), tree);
                    (checked.map_or(0, |inode| inode.0), state.edits())
                };
                let (tree, edit) = self.node.on_copy(walk).await;
                request.checked_tree = tree;
                request.checked_edit = if is_guarded { edit } else { 0 };
            }
            let outcome = self
                .node
                .propose_past_leases(edit::Body::Request(request.clone()), Some(&self.held_back))
                .await?;
            if !asks_for_retry(&outcome) {
                return Ok(outcome);
            }
        }
        fail!(Busy, "the owners and modes in the tree keep changing; nothing was removed")
    }
}
