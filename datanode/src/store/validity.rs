//! The limits on when an order to delete a replica may still be carried out. The module
//! `heartbeat::orders` explains why they are needed.

use keelfs_os::sync::Mutex;

use super::replica::TableVersion;

/// Until when the deletes in one heartbeat reply may be carried out, and on which replicas.
pub(crate) struct OrderValidity {
    /// The table's version in the heartbeat that the reply answers. A replica that has changed
    /// since is not the one that the leader meant.
    pub(super) version: TableVersion,
    /// This is locked while a replica is taken out of the table. So once `expire` has returned, the
    /// orders can remove no more replicas.
    pub(super) has_expired: Mutex<bool>,
}

impl OrderValidity {
    pub(crate) fn new(version: TableVersion) -> OrderValidity {
        OrderValidity { version, has_expired: Mutex::new(false) }
    }

    pub(crate) fn has_expired(&self) -> bool {
        *self.has_expired.lock()
    }

    pub(crate) fn expire(&self) {
        *self.has_expired.lock() = true;
    }
}
