//! The trash emptier that a NameNode's process hosts.

pub(crate) use keelfs_maintenance::TrashEmptier as Emptier;
