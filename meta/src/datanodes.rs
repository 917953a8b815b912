//! The registry of DataNodes. It is replicated so that a NameNode that has just started knows whom
//! to wait for before it takes a replica for lost.

use keelfs_proto::NodeId;
use keelfs_proto::wire::AdminState;

use crate::effect::{CurrentEdit, Effect};
use crate::schema::{AdminStateChange, Meta, NodeRow};
use crate::store::{Sections, table_group};

table_group! {
    /// A node keeps its id for ever, and no two nodes have the same address.
    pub struct DataNodeRegistry {
        last_id: u32,
    }
    tables {
        20 nodes: NodeId => NodeRow,
    }
}

impl DataNodeRegistry {
    pub(crate) fn load(header: &Meta, sections: &mut Sections) -> DataNodeRegistry {
        DataNodeRegistry { last_id: header.last_node, ..DataNodeRegistry::from_sections(sections) }
    }

    pub fn get(&self, id: NodeId) -> Option<NodeRow> {
        self.nodes.get(id)
    }

    pub fn contains(&self, id: NodeId) -> bool {
        self.nodes.contains(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, NodeRow)> {
        self.nodes.iter()
    }

    pub(crate) fn last_id(&self) -> NodeId {
        NodeId(self.last_id)
    }

    pub(crate) fn register_node(&mut self, edit: &mut CurrentEdit, node: &NodeRow) {
        let mut known = None;
        for (other, row) in self.nodes.iter().collect::<Vec<_>>() {
            if row.uuid == node.uuid {
                known = Some((other, row));
            } else if row.address == node.address {
                // Another node is registered at this address, so its disks must have been replaced
                // or erased. Forget that old node.
                self.forget_node(edit, other);
            }
        }
        let (id, NodeRow { admin_state, until, .. }) = known.unwrap_or_else(|| {
            self.last_id += 1;
            (NodeId(self.last_id), NodeRow::default())
        });
        self.save_node(edit, id, &NodeRow { admin_state, until, ..node.clone() });
    }

    pub(crate) fn set_admin_state(
        &mut self,
        edit: &mut CurrentEdit,
        AdminStateChange { node, admin_state, until, if_until }: AdminStateChange,
    ) {
        let is_meant =
            |row: &NodeRow| !row.is_gone() && if_until.is_none_or(|end| end == row.until);
        if let Some(row) = self.nodes.get(NodeId(node)).filter(is_meant) {
            self.save_node(edit, NodeId(node), &NodeRow { admin_state, until, ..row });
        }
    }

    pub(crate) fn forget_node(&mut self, edit: &mut CurrentEdit, id: NodeId) {
        if let Some(row) = self.nodes.get(id) {
            self.save_node(
                edit,
                id,
                &NodeRow { address: String::new(), admin_state: 0, until: 0, ..row },
            );
        }
    }

    fn save_node(&mut self, edit: &mut CurrentEdit, id: NodeId, row: &NodeRow) {
        self.nodes.insert(id, row);
        edit.effects.push(Effect::NodeChanged(id));
    }
}

impl NodeRow {
    /// Whether the node was replaced or forgotten, and so is not expected back.
    pub fn is_gone(&self) -> bool {
        self.address.is_empty()
    }

    pub fn admin_state(&self) -> AdminState {
        AdminState::try_from(self.admin_state)
            .expect("a row holds only admin states of its feature level")
    }
}
