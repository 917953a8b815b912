//! Changing how many copies a file has.

use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_proto::Result;
use keelfs_proto::wire::{self, Extent, Move, Relocate, SetReplication, change};

use super::pack;
use crate::Client;
use crate::client::{by_inode, doing, followed};
use crate::read::Source;
use crate::session::Session;

const PIECES_AT_ONCE: usize = 16;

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
            let session = self.session().await?;
            let piece_max = pack::piece_bytes_max(self.cluster.defaults.block_size) as u64;
            let pieces: Vec<_> =
                strays.iter().flat_map(|span| cut(span.extent, piece_max)).collect();
            stream::iter(pieces)
                .map(|from| rewrite(&session, &source, replication, from))
                .buffer_unordered(PIECES_AT_ONCE)
                .try_collect()
                .await
        })
        .await
    }
}

fn cut(extent: Extent, most: u64) -> impl Iterator<Item = Extent> {
    (0..extent.length).step_by(most as usize).map(move |skip| Extent {
        offset: extent.offset + skip,
        length: most.min(extent.length - skip),
        block_offset: extent.block_offset + skip,
        ..extent
    })
}

/// The move takes effect only where the file still maps to `from`, so a concurrent overwrite wins.
async fn rewrite(
    session: &Arc<Session>,
    source: &Source,
    replication: u32,
    from: Extent,
) -> Result<()> {
    let data = source.read(from.offset..from.offset + from.length).await?;
    let piece = pack::store(session, replication, data).await?;
    let Extent { block, block_offset, .. } = piece.at(from.offset);
    let moves = vec![Move { from: Some(from), block, block_offset }];
    let relocate = Relocate { session: session.id, inode: source.status.inode, moves };
    session.change(change::Body::Relocate(relocate)).await
}
