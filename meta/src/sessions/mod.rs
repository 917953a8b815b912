//! Sessions, and what they hold: leases, open files and locks.
//!
//! # The problem
//!
//! A writer holds things that others need. Nobody else may append to its file, its blocks cannot be
//! freed, and a file that it has open must outlive a delete. When the writer's machine dies, all
//! that has to be let go, and if the writer was only frozen, it must find on waking that it can do
//! no harm.
//!
//! # Sessions
//!
//! Everything that a client holds belongs to a *session*, so one timer covers any number of files.
//! The client renews the session with the leader. A renewal is not an edit: the leader keeps the
//! timers in memory, a new leader starts them afresh, and only the end of a session goes through
//! the log. Session ids are never reused, and a commit must name a live session, so ending one
//! fences its client.
//!
//! Hadoop's clients know only their own name, so they have a *named session*, found by user and
//! name.
//!
//! # The three ways to have a file open
//!
//! | Mode | Who uses it | What it gives |
//! | --- | --- | --- |
//! | Lease | A streaming writer | The only right to write, and one open block that continues the file |
//! | Open for write | A mount | A right to commit extents anywhere, which other sessions may have too |
//! | Open reference | A mount that deletes a file it has open | No right; the file only stays |
//!
//! Each counts once for each session in the inode's `open_count`. A file without names becomes a
//! pending delete only when that count is 0. Permissions are checked when a file is opened, so a
//! later `chmod` does not stop a writer. While a file is leased, other writers are refused.
//!
//! # The life of a lease
//!
//! ```text
//!            open                    closed or lost, with no open block
//! (none) -----------> Held(session) -----------------------------------> (none)
//!                           |                                              ^
//!                           | closed or lost, with an open block           | `Recovered` edit
//!                           +---------------------> Recovering ------------+
//! ```
//!
//! A lease is lost when its session ends, when its writer abandons the file, or when another user
//! who may write the file asks for lease recovery. An open block may hold flushed bytes that were
//! never committed, so until they are found the file's length is unknown, and nobody can append.
//! That is why the lease outlives its session.
//!
//! # Invariants
//!
//! - An inode's `open_count` equals its rows among the leases, the files open for write and the
//!   open references.
//! - A lease has a session, or an open block, or both.
//! - Whatever a session holds, that session is alive or ending. A session that holds more than one
//!   edit can release ends at once for its client, and `Reap` edits release the rest.
//! - A session from which a lease was taken cannot lease that file again until its old writer has
//!   acknowledged the loss, since their commits would look alike. Named sessions are exempt.

mod directory_leases;
mod leases;
mod locks;
mod registry;

pub use directory_leases::DirectoryLeases;
pub(crate) use directory_leases::keys_above;
pub(crate) use leases::AfterClose;
pub use leases::{LeaseState, OpenFileTable};
pub(crate) use locks::{FileLocks, conflicts, replace_lock, same_owner};
pub use registry::Sessions;
