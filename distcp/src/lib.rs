//! Copying trees between KeelFS, HDFS, S3 and local disks.
//!
//! There are two ways to copy, over the one interface in `store` and the same rules for rights
//! (`rights`) and kept attributes (`preserve`). [`TreeCopy`] copies in this process, for the
//! shell's `put`, `get` and `cp`; its design is in `tree_copy`. [`run`] copies as a job, for
//! `keelfs distcp`, and is the subject of the rest of this text.
//!
//! # The problem
//!
//! A nightly `distcp -update -delete /data hdfs://old/data` runs for hours. Meanwhile a source is
//! rewritten, a task's node dies, and the driver is killed and started again while its job still
//! runs. The target may be somebody's only backup. So a name in the target must never hold half a
//! file or a mixture of two versions, a rerun must not start from nothing, and `-delete` must not
//! take a failure for a sign that something is gone from the source.
//!
//! # The steps
//!
//! `run` puts these in order.
//!
//! 1. **Plan.** The driver resolves the operands (`source_listing`), applies Hadoop's rules for
//!    where each source goes (`target_path`), and refuses a target that overlaps a source
//!    (`overlap`). It then lists the sources level by level, makes the target's directories, and
//!    notes the *extraneous* entries, which the target has and no source does (`walk`). Each file
//!    is recorded with its length and a *version*, which changes whenever its bytes do.
//! 2. **Split.** The files are grouped into splits of about equal weight, each near its replicas
//!    (`split_plan`). If the target is KeelFS, a large file is cut into *parts* at multiples of
//!    the target's block size, since `concat` can join those without moving a byte.
//! 3. **Copy.** A map skips a file that the target has already (`compare`), or else writes it under
//!    a random name in the run's *scratch directory* (`task`, `copy`, `transfer`).
//! 4. **Verify.** The map takes a digest of the bytes as it reads them, makes sure that the source
//!    still has the listed version, and compares the digest with that of what the target has
//!    stored (`digest`). A whole file whose source has changed is tried again, up to three times.
//! 5. **Commit.** The file gets its attributes (`preserve`, `modes`), and then its name, by one
//!    rename. A reduce does the same for a file in parts, once it has joined and verified them. A
//!    bucket has no rename, but an object appears only when its upload is complete (`backup`).
//! 6. **Finish.** The driver deletes the extraneous entries (`prune`) and gives the directories
//!    their attributes (`finish`). With `-atomic`, it renames the whole tree into place.
//!
//! With `-diff`, the walk visits only what has changed between two snapshots (`mirror`). With
//! `-append`, a map copies only the new end of a file (`append`).
//!
//! # Resuming
//!
//! Say that a file of 1 GiB is cut into 8 parts, and the driver is killed when 5 are done. Each
//! verified part lies in `.distcp-COPY/parts`, under a name made from the file's target, version,
//! length and part size. `COPY` is a hash of the operands, so the same command finds the same
//! directory (`work_dirs`). The rerun kills the old job and removes the old scratch directory. That
//! fences any task that has survived, since its rename no longer has a source. The new maps find
//! the 5 parts, compare their digests with the source's, and copy only the other 3. Had the source
//! changed, the parts would have other names, and none of the old ones would be used.
//!
//! # Invariants
//!
//! - A file has its final name only when it is whole, verified and of one version of its source.
//!   `-skipcrccheck` reduces the verification to the length, and `-append` outside KeelFS lets a
//!   file grow under its name.
//! - A copy is never more open than its source, also while it is being made.
//! - Extraneous entries are deleted only if every listing was complete and nothing has failed. The
//!   exception is to make room under a quota, which `prune` describes.
//! - Credentials for other systems travel with the job and are never stored. Known secrets are
//!   removed from error messages (`store::access`).
//!
//! # Why not write each file under its own name?
//!
//! That would save a rename. But a task that died would leave a short file in place of a good one,
//! a rerun without `-update` would skip that file because it exists, and nothing would stop a task
//! of an earlier run from overwriting the work of a later one.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

mod address;
mod append;
mod backup;
mod block_sums;
mod command;
mod compare;
mod compare_objects;
mod copy;
mod creation_dir;
mod delete_policy;
mod digest;
mod disk_list;
mod entry;
mod etag;
mod finish;
mod hadoop_site;
mod limits;
mod lists;
mod local_file;
mod mirror;
mod mirror_record;
mod modes;
mod moves;
mod overlap;
mod preserve;
mod prune;
mod report;
mod request;
mod rights;
mod run;
mod scope;
mod snapshots;
mod source_listing;
mod split_plan;
mod store;
mod target_path;
mod task;
mod temp_names;
mod transfer;
mod tree_copy;
mod walk;
mod wire;
mod work_dirs;
mod xattrs;

pub use command::{Summary, run};
pub use hadoop_site::HadoopSite;
pub use limits::FILES_AT_ONCE;
pub use report::{Amount, Event, Totals};
pub use request::Request;
pub use rights::{Rights, no_more_open};
pub use store::contents::{Contents, CopyFault, CopyProgress};
pub use store::draft::{Draft, drafts_gone};
pub use task::{LOGIC, logic};
pub use tree_copy::{CopyOptions, CopyPair, CopyPath, Endpoint, TreeCopy};
pub use wire::{Action, Entry, Kind, Preserve};
