//! The register of DataNodes. It is replicated so that a NameNode that has just started knows whom
//! to wait for before it takes a replica for lost.

use keelfs_proto::NodeId;
use keelfs_proto::wire::AdminState;

use super::{Effect, State};
use crate::stored::{Assignment, NodeRow};

impl State {
    pub(super) fn register_node(&mut self, node: &NodeRow) {
        let mut known = None;
        for (other, row) in self.nodes.iter().collect::<Vec<_>>() {
            if row.uuid == node.uuid {
                known = Some((other, row));
            } else if row.address == node.address {
                // Its disks were replaced or erased. Whatever answers there does not have its data.
                self.forget_node(other);
            }
        }
        let (id, NodeRow { admin_state, until, .. }) = known.unwrap_or_else(|| {
            self.meta.last_node += 1;
            (NodeId(self.meta.last_node), NodeRow::default())
        });
        self.save_node(id, &NodeRow { admin_state, until, ..node.clone() });
    }

    pub(super) fn assign(&mut self, Assignment { node, admin_state, until, if_until }: Assignment) {
        let is_meant =
            |row: &NodeRow| !row.is_gone() && if_until.is_none_or(|end| end == row.until);
        if let Some(row) = self.nodes.get(NodeId(node)).filter(is_meant) {
            self.save_node(NodeId(node), &NodeRow { admin_state, until, ..row });
        }
    }

    pub(super) fn forget_node(&mut self, id: NodeId) {
        if let Some(row) = self.nodes.get(id) {
            self.save_node(
                id,
                &NodeRow { address: String::new(), admin_state: 0, until: 0, ..row },
            );
        }
    }

    fn save_node(&mut self, id: NodeId, row: &NodeRow) {
        self.nodes.insert(id, row);
        self.effects.push(Effect::NodeChanged(id));
    }
}

impl NodeRow {
    /// It is not expected back.
    pub(crate) fn is_gone(&self) -> bool {
        self.address.is_empty()
    }

    pub(crate) fn admin_state(&self) -> AdminState {
        AdminState::try_from(self.admin_state)
            .expect("a row holds only duties of its feature level")
    }
}
