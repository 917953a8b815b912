//! The mount's use of directory leases, which spare `tar` and `git clone` most of their waits.
//!
//! [`Leases`] answers the calls in a directory that this mount has just made, so the rest of the
//! mount makes the same calls as ever. It needs to know only this:
//!
//! - A new file may not be durable yet, and with `--close=async` nor may any change. So `close` and
//!   `fsync` wait for the lease's queue.
//! - Such changes are lost if the lease is broken, and are then reported as lost writes are.
//! - No directory above a lease can be moved, so the path to it needs no revalidation.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fuser::Errno;
use keelfs_client_core::InodeId;
use keelfs_client_leases::{EarlyReplies, Leases, Loss};

use super::context::MountContext;
use super::inodes::InodeTable;
use crate::Close;

pub(super) fn start(context: &Arc<MountContext>, inodes: Arc<InodeTable>) -> Arc<Leases> {
    let early = match context.options.close {
        Close::Durable => EarlyReplies::NewFiles,
        Close::Async => EarlyReplies::All,
    };
    let context = context.clone();
    Leases::start(context.cluster.clone(), early, move |loss| note_loss(&context, &inodes, loss))
}

fn note_loss(
    context: &MountContext,
    inodes: &InodeTable,
    Loss { inodes: numbers, acknowledged, cause }: Loss,
) {
    let mut leased = Vec::new();
    inodes.for_each(|inode| {
        leased.extend(numbers.iter().any(|it| it.contains(&inode.id.0)).then_some(inode.id))
    });
    for inode in leased.into_iter().flat_map(|id| inodes.get(id)) {
        inode.state.lock().view.distrust();
    }
    if !acknowledged.is_empty() {
        let path = |id: &InodeId| inodes.path_of(*id, context.root, b".").map(OsString::from_vec);
        let paths = BTreeSet::from_iter(acknowledged.iter().filter_map(path));
        tracing::error!(?paths, error = %cause, "changes in a new directory are lost");
        context.losses.lock().extend(acknowledged.into_iter().map(|id| (id, Errno::EIO)));
        context.has_new_loss.store(true, Ordering::SeqCst);
    }
}
