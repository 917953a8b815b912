//! A writer's session, which holds its leases, open files, locks and uncommitted blocks.
//!
//! # The problem
//!
//! A writer takes a lease, allocates a block, and is killed. Unless something gives these up, the
//! file stays locked and the block is never deleted. So all that a client holds belongs to one
//! *session*, which the client renews four times in each `session_timeout`. When the renewals stop,
//! the leader ends the session, frees what it held, and runs lease recovery on its open blocks.
//!
//! # A session's life
//!
//! | State | Meaning |
//! | --- | --- |
//! | active | The client gives this session to new work. |
//! | retired | Files that use the session go on, but new work gets a new session. |
//! | expired | The cluster has said that the session has ended, and with it all that it held. |
//!
//! The state only moves down this table. A session is renewed while anything refers to it, and is
//! closed when nothing does.
//!
//! # Why a session retires
//!
//! Say that a mount opens a file for write, and the call ends with `OutcomeUnknown`, or its caller
//! stops waiting. Openings for write are counted. If the mount closed the file to be safe, it might
//! close an opening that another handle relies on. If it did nothing, it might keep a deleted
//! file's blocks for as long as it runs. Instead the session is retired. Once the files that use it
//! are closed, the session is closed too, which frees whatever it held, known or not.
//!
//! # Why a refusal is confirmed
//!
//! The NameNode also answers `SessionExpired` when a living session has lost one file or block, as
//! when another client has recovered the lease. That must not cost a mount all its locks. So the
//! refusal only retires the session, and a renewal is sent to learn whether it has really ended.
//!
//! # Invariants
//!
//! - Every change that may take or give up something for a session goes through its
//!   [`SessionChannel`], which retires the session unless the change's outcome is known.
//! - [`Session::has_expired`] is true only on the word of the leader, never of a local clock.
//! - Nothing that was acknowledged depends on a session being closed. Closing only hastens what
//!   expiry would do.

mod channel;
mod lifecycle;
mod pack_queue;

pub use channel::SessionChannel;
pub use lifecycle::{OpenFileGuard, Session};
pub(crate) use pack_queue::{PackQueue, PackTask, PieceRequest, SyncedPiece};
