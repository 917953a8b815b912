//! The compactor and the trash emptier that KeelFS nodes host.
