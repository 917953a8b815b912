//! Changing how many copies a file has.

use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_proto::wire::{self, SetReplication, change};
use keelfs_proto::{ErrorKind, Result};

use super::Lane;
use super::relocate::{relocate, steps};
use crate::Client;
use crate::client::{by_inode, doing, followed};
use crate::read::{Source, Span};
use crate::retry::Retry;

const STEPS_AT_ONCE: usize = 4;

impl Client {
    /// Sets how many copies a file has.
    ///
    /// The cluster copies or trims the file's own blocks in the background. Parts that share a
    /// block with other files are written again before this returns; if that fails, fsck shows the
    /// shortfall, and the call can be repeated.
    pub async fn set_replication(&self, path: impl AsRef<Path>, replication: u32) -> Result<()> {
        let path = path.as_ref();
        doing("set the replication of", path, async {
            let set = SetReplication { target: Some(followed(path)?), replication };
            let file: wire::Status =
                self.cluster.rpc.change(change::Body::SetReplication(set)).await?;
            let (mut retry, mut is_second) = (Retry::new(self.cluster.rpc.config().timeout), false);
            loop {
                let Err(error) = self.move_strays(&file).await else { return Ok(()) };
                // Replicas may have moved since they were located, or a node may come back.
                let may_pass = match error.kind() {
                    ErrorKind::Corrupt => !std::mem::replace(&mut is_second, true),
                    kind => kind == ErrorKind::Unavailable,
                };
                if !may_pass || !retry.pause().await {
                    return Err(error);
                }
            }
        })
        .await
    }

    /// Writes again the parts of a file whose blocks have another replication.
    async fn move_strays(&self, file: &wire::Status) -> Result<()> {
        let source = &Source::open(self.cluster.clone(), by_inode(file.inode)).await?;
        let mut strays = source.spans(0..file.length.min(source.length)).await?;
        strays.retain(|span| span.replicas.replication != file.replication);
        let move_step = |step: Vec<Span>| async move {
            let step = &step;
            self.in_session(|session| async move {
                relocate(&Lane::shared(&session, file.replication), source, step, 0).await
            })
            .await
        };
        stream::iter(steps(strays))
            .map(move_step)
            .buffer_unordered(STEPS_AT_ONCE)
            .try_collect()
            .await
    }
}
