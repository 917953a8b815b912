//! The file system, apart from the FUSE protocol, and how it keeps the kernel's caches coherent.
//!
//! `filesystem` has the [`Filesystem`] type, and the other modules add its operations by subject.
//! Inodes have the cluster's numbers, except that the mount's root is always 1. An operation that
//! changes anything must be polled to its end once begun, unless its documentation says otherwise.
//! `write` explains the write path, and `locks` the locks.
//!
//! # What the kernel caches
//!
//! The kernel answers many calls from its own caches, without a request to the mount. That makes a
//! mount fast, and on a local disk it is always right, because every change goes through the same
//! kernel. Here, other clients change the same files, and this kernel hears nothing of that.
//!
//! | Cache | The kernel uses it | What the mount remembers |
//! | --- | --- | --- |
//! | Names (dentries) | For the cache timeout | Each inode's `dentries` |
//! | Attributes | For what is left of the cache timeout | `kernel_length`, `kernel_access` |
//! | Access ACLs, in a shared mount | Until they are invalidated | `kernel_acl` |
//! | File contents (pages) | Until they are invalidated | `pages_dropped` |
//!
//! That a name does not exist is never cached, and neither is a listing. The page cache is
//! write-through: `write` reaches the mount at once, and only a shared mapping leaves dirty pages
//! in the kernel.
//!
//! # The promise: close-to-open
//!
//! Once a program has closed a file, a program that then opens it on any machine sees the writes.
//! Closing commits the file's writes (with `--close=async`, a moment later), and opening always
//! fetches the file's status from the cluster, however fresh the cached one is. Releasing and
//! taking a lock do the same. NFS makes the same promise.
//!
//! # How another writer is detected
//!
//! Dropping a file's pages at every open would keep the promise, but then nothing would ever be
//! read from the cache twice. The mount drops them only if *another client* has changed the
//! contents. Its own writes went through the kernel, whose pages have them already.
//!
//! The version of a file's contents is the pair of its length and its count of overwrites. Growth
//! raises the first, and changing or removing existing bytes raises the second. The modification
//! time would not do, since programs set it as they please. Each inode's [view](crate::inode_view)
//! counts a *foreign change* in two cases: a status arrives with another version, or the reply to
//! one of the mount's own commits says that the version just before the commit was not the one that
//! the view had.
//!
//! ```text
//!                                    cluster  view     foreign_changes  pages_dropped
//! this mount opens and reads         (10, 0)  (10, 0)  0                0
//! it appends 3 bytes and commits     (13, 0)  (13, 0)  0                0
//! another client overwrites a byte   (13, 1)  (13, 0)  0                0   stale, unnoticed
//! this mount opens the file again    (13, 1)  (13, 1)  1                0   stale, noticed
//! the kernel drops its pages         (13, 1)  (13, 1)  1                1
//! ```
//!
//! The pages are stale while `pages_dropped < foreign_changes`. An open that finds them so replies
//! without `FOPEN_KEEP_CACHE`, upon which the kernel drops them. If other handles are open, and
//! also when a lock is taken, the mount sends an invalidation instead. `page_cache` has the rules
//! for doing that without a deadlock.
//!
//! Replies can overtake each other, so each status carries its position in the edit log, and the
//! view ignores one that is older than what it has. While one of the mount's commits is in flight,
//! a status may or may not include that commit. The view then sets the status's version aside until
//! the commit's reply has come. Otherwise the mount would take its own append for another client's,
//! and count those bytes twice.
//!
//! # Revalidating names
//!
//! A request names an inode, not a path. If another client has rotated `log` to `log.1`, the
//! kernel's cached name still leads to the old inode, and fresh attributes of the wrong file are no
//! help. So before the mount opens, lists or changes anything by path, it asks the cluster whether
//! the names that it gave the kernel still lead to that inode. If they do not, it fails the request
//! with `ESTALE`, which makes the kernel look the path up again and repeat the call. The program
//! sees no error. `revalidate` has the details.
//!
//! # Moved directories
//!
//! `chdir` and an `O_PATH` open may send no request that could be refused. After another client's
//! `mv out archive; mkdir out`, a script here that runs `cd out; rm *` would empty the archive. For
//! directories alone, therefore, the cluster pushes invalidations. Each mount keeps a long poll
//! open (`watch`), and the leader delays its reply to a rename until the mounts have expired the
//! old name, or have been silent for too long.
//!
//! # Why not leases on cached data
//!
//! If the NameNode recorded who caches each file and recalled those caches before every change,
//! reads would never be stale. But the NameNode would need memory for every cached inode of every
//! mount, and each writer would wait for the slowest reader, even a dead one. With close-to-open,
//! the NameNode keeps nothing per cached file, and programs that need more take locks. Only a
//! directory that a mount has just made is leased, for as long as the mount fills it (`leases`).
//!
//! # What is not covered
//!
//! - A file that stays open sees another client's appends only after the cache timeout, and
//!   overwrites only once something, such as an `fstat`, has fetched its status.
//! - `stat` may show attributes, or follow a name, as old as the cache timeout.
//! - In a shared mount, the kernel checks a directory's mode and ACL from its cache, so a change
//!   applies after the cache timeout. A file's are checked afresh at each open.
//! - A shared mapping of one file on two mounts is coherent only under locks.
//! - Before Linux 6.2, the kernel cannot be told to expire a name, so a moved directory's name
//!   lasts for the cache timeout.

mod acls;
mod attributes;
mod audit;
mod commit;
mod context;
mod dentries;
mod filesystem;
mod handle;
mod inodes;
mod leases;
mod listing;
mod locks;
mod names;
mod open_file;
mod page_cache;
mod quota_cache;
mod ranges;
mod read;
mod read_ahead;
mod refused_threads;
mod removals;
mod revalidate;
mod session_state;
mod snapshot;
mod statfs;
mod watch;
mod write;
mod xattrs;

pub use attributes::Attr;
pub use filesystem::Filesystem;
pub use handle::Handle;
pub use listing::Directory;
pub use locks::LockRequest;
pub use names::{Entry, NewInode, NewMode};
