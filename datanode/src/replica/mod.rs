//! The stored form of a replica, which is one copy of a block on one volume.
//!
//! | File | Holds |
//! | --- | --- |
//! | `BLOCK.data` | The block's bytes alone, ready for `sendfile` and short-circuit reads |
//! | `BLOCK.meta` | Two [slots](slot) with the synced length, then each full chunk's checksum |
//! | `BLOCK.bad` | Nothing. It exists if the replica has been found corrupt. |
//!
//! The checksum of a last, partial chunk changes as the chunk grows. It is kept in the slot, so
//! that no synced checksum is ever overwritten.

mod paths;
mod reader;
pub(crate) mod slot;

pub(crate) use paths::ReplicaPaths;
pub(crate) use reader::ReplicaReader;
pub(crate) use slot::BlockPrefix;
