//! The mount's use of directory leases, which spare `tar` and `git clone` most of their waits.
//!
//! [`Leases`] answers the calls in a directory that this mount has just made, so the rest of the
//! mount makes the same calls as ever. It needs to know only this:
//!
//! - With `--close=async` a change may not be durable yet, so `fsync` waits for the lease's queue.
//! - Such changes are lost if the lease is broken, and are then reported as lost writes are.
//! - No directory above a lease can be moved, so the path to it needs no revalidation.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fuser::Errno;
use keelfs_client_core::InodeId;
use keelfs_client_leases::{Leases, Loss, Replies};

use super::context::MountContext;
use super::inodes::InodeTable;
use crate::Close;

pub(super) fn start(context: &Arc<MountContext>, inodes: Arc<InodeTable>) -> Arc<Leases> {
    let replies = match context.options.close {
        Close::Durable => Replies::OnceDurable,
        Close::Async => Replies::Early,
    };
    let context = context.clone();
    Leases::start(context.cluster.clone(), replies, move |loss| note_loss(&context, &inodes, loss))
}

fn note_loss(
    context: &MountContext,
    inodes: &InodeTable,
    Loss { inodes: numbers, acknowledged, cause }: Loss,
) {
    inodes.for_each(|inode| {
        if numbers.iter().any(|leased| leased.contains(&inode.id.0)) {
            inode.state.lock().view.distrust();
        }
    });
    if !acknowledged.is_empty() {
        let path = |id: &InodeId| inodes.path_of(*id, context.root, b".").map(OsString::from_vec);
        let paths = BTreeSet::from_iter(acknowledged.iter().filter_map(path));
        tracing::error!(?paths, error = %cause, "changes in a new directory are lost");
        context.losses.lock().extend(acknowledged.into_iter().map(|id| (id, Errno::EIO)));
        context.has_new_loss.store(true, Ordering::SeqCst);
    }
}
