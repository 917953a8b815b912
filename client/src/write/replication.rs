//! Changing how many copies a file has.

use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_proto::Result;
use keelfs_proto::wire::{self, SetReplication, change};

use super::Lane;
use super::relocate::{relocate, steps};
use crate::Client;
use crate::client::{by_inode, doing, followed};
use crate::read::Source;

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
            let source = Source::open(self.cluster.clone(), by_inode(file.inode)).await?;
            let mut strays = source.spans(0..file.length).await?;
            strays.retain(|span| span.replicas.replication != replication);
            if strays.is_empty() {
                return Ok(());
            }
            let lane = Lane::shared(&self.session().await?, replication);
            stream::iter(steps(strays))
                .map(|step| {
                    let (lane, source) = (&lane, &source);
                    async move { relocate(lane, source, &step, 0).await }
                })
                .buffer_unordered(STEPS_AT_ONCE)
                .try_collect()
                .await
        })
        .await
    }
}
