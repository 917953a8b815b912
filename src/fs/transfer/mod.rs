//! The shell's side of copying: operands, error lines, the progress bar and standard output.
//!
//! The copy itself is [`keelfs_distcp::TreeCopy`], which decides what is written, in what order and
//! with which rights.

mod destination;
mod local;
mod progress;
mod stream;
mod tree;

pub(super) use destination::{CLUSTER_MKDIR, Destination, advise_parent};
pub(super) use keelfs_distcp::drafts_gone;
pub(super) use local::{is_local_link, resolve_local};
pub(super) use progress::Progress;
pub(super) use stream::{Input, Output};
pub(crate) use tree::upload_tree;
pub(super) use tree::{copy_trees, preserve_of_letters};
