//! Copying trees between KeelFS, HDFS, S3 and local disks, as a job. [`run`] is the entry point.
//!
//! 1. The driver finds out what is meant (`source_listing`, `target_path`, `overlap`), lists the
//!    sources and makes the directories (`walk`), and cuts the files into equal loads (`split_plan`).
//! 2. Maps copy and verify the files (`task`, `copy`, `compare`, `transfer`), and reduces join those
//!    that were copied in parts.
//! 3. The driver deletes the extras (`prune`) and gives directories their attributes (`finish`).
//!
//! The module `run` puts those steps in order, and `store` is the one interface to every system.
//! `preserve` has the attributes that `-p` keeps, `backup` keeps them in a bucket, and `modes` has
//! those that a copy gets otherwise.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

mod address;
mod backup;
mod block_sums;
mod split_plan;
mod command;
mod compare;
mod compare_objects;
mod copy;
mod creation_dir;
mod delete_policy;
mod digest;
mod entry;
mod etag;
mod finish;
mod hadoop_site;
mod limits;
mod lists;
mod local_file;
mod modes;
mod overlap;
mod preserve;
mod prune;
mod report;
mod request;
mod rights;
mod run;
mod source_listing;
mod disk_list;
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
pub use tree_copy::{CopyOptions, CopyPair, CopyPath, Endpoint, TreeCopy};
pub use task::{LOGIC, logic};
pub use wire::{Action, Entry, Kind, Preserve};
