//! Hadoop's writers: the calls from `create` to `complete`, and recovery from failed DataNodes.
//!
//! # Named sessions
//!
//! A KeelFS lease belongs to a session, which a native client opens and then names by id. A Hadoop
//! client knows only the *client name* that it made up, and sends that with each call. So its first
//! `create` or `append` opens a *named session*, which the NameNodes find again by user and client
//! name. Every later call looks the session up, and thereby renews it; `renewLease` does nothing
//! else. The names are replicated, so a writer carries on at a new leader.
//!
//! ```text
//! Hadoop's call            native changes
//! create(/a)               open the named session, if there is none; create /a with a lease
//! addBlock(previous: -)    allocate block 7
//! fsync(length: 300)       commit bytes 0..300 of block 7, if its DataNodes have synced them
//! addBlock(previous: 7)    commit the rest of block 7 and seal it; allocate block 8
//! complete(last: 8)        commit block 8, seal it, and release the lease
//! ```
//!
//! Writers see real blocks under their real ids, and not the virtual blocks that readers see.
//!
//! The changes that `addBlock`, `abandonBlock`, `fsync` and `complete` make are not in the retry
//! cache, since a call has one number there and may make two changes. Each call reads the file's
//! state instead, to see how far an earlier attempt got. If the second `addBlock` above is
//! repeated, it finds that block 8 is open, is newer than block 7 and has no bytes, and returns
//! block 8 again.
//!
//! # Pipeline recovery without generation stamps
//!
//! A native writer that loses a DataNode can seal its block and start another. A Hadoop writer
//! insists on continuing the same block. With a pipeline of A, B and C, of which B dies:
//!
//! ```text
//! getAdditionalDatanode    the NameNode offers D
//! TRANSFER_BLOCK           A copies its replica to D
//! updateBlockForPipeline   the writer gets a higher generation stamp and a new token
//! WRITE_BLOCK              A, C and D resume, if each has all the bytes that were acknowledged
//! updatePipeline           the NameNode records A, C and D as the block's pipeline
//! ```
//!
//! The writer then sends its unacknowledged packets again. HDFS raises the generation stamp so that
//! B's replica is known to be stale if B comes back. KeelFS needs no such mark. The writer resends
//! the same bytes at the same offsets, so byte `n` of a block has one value on every replica, and
//! B's replica is merely short. The stamp is raised because clients expect that, and is stored
//! nowhere.
//!
//! A writer that has lost its lease is a different matter, and is stopped by fencing: its block
//! token carries the block's [`Generation`](keelfs_proto::Generation), which lease recovery raises.
//!
//! # HBase's fan-out log
//!
//! HBase writes its write-ahead log without a pipeline. It connects to every DataNode of the block
//! itself, names no further targets, and sends each packet to all of them. That works unchanged,
//! because a write token names the block and not its nodes, and each DataNode makes a grant for the
//! targets that it is given.
//!
//! When HBase dies, any replica may be ahead of the others. HBase acknowledges a row only once
//! every node has it, so the shortest replica that no crash cut short has all acknowledged rows.
//! Lease recovery seals the block at that length, or further on as far as two replicas have bytes
//! that readers could see. Keeping the longest replica would leave the whole block with one copy.
//!
//! # Invariants
//!
//! - `fsync` commits only bytes that the DataNodes report as synced. Writers also call it after a
//!   mere `hflush`, so their own word is not enough.
//! - A sealed block never changes, so `append` always starts a new block.
//! - An `addBlock` or `complete` whose last block is not the file's throws `LeaseExpiredException`,
//!   and commits nothing. The client name alone is not proof, since one client may have recovered a
//!   file and opened it again while its old stream is still alive.

mod lease;
mod lifecycle;
mod open_block;
mod pipeline_recovery;

pub(crate) use lease::LeasedFile;
pub(crate) use lifecycle::round_block_size;
