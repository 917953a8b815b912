//! The register of DataNodes. It is replicated so that a NameNode that has just started knows whom
//! to wait for before it takes a replica for lost.

use keelfs_proto::NodeId;

use super::{Effect, State};
use crate::stored::NodeRow;

impl State {
    pub(super) fn register_node(&mut self, node: &NodeRow) {
        let mut id = None;
        for (other, row) in self.nodes.iter().collect::<Vec<_>>() {
            if row.uuid == node.uuid {
                id = Some(other);
            } else if row.address == node.address {
                // Its disks were replaced or erased. Whatever answers there does not have its data.
                self.nodes.insert(other, &NodeRow { address: String::new(), ..row });
                self.effects.push(Effect::NodeChanged(other));
            }
        }
        let id = id.unwrap_or_else(|| {
            self.meta.last_node += 1;
            NodeId(self.meta.last_node)
        });
        self.nodes.insert(id, node);
        self.effects.push(Effect::NodeChanged(id));
    }
}
