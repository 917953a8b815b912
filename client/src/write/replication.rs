//! Changing how many copies a file has.

use std::path::Path;

use keelfs_proto::Result;
use keelfs_proto::wire::{Empty, Replication, SetReplication, change, query};

use crate::Client;
use crate::client::{doing, followed};
use crate::read::{Source, Span};

impl Client {
    /// Sets how many copies a file has. The cluster makes or trims the copies in the background, and
    /// never leaves the bytes with fewer than they had or the file asks for. Bytes that several files
    /// share keep the highest replication of any of them.
    pub async fn set_replication(&self, path: impl AsRef<Path>, replication: u32) -> Result<()> {
        let path = path.as_ref();
        doing("set the replication of", path, async {
            let set = SetReplication { target: Some(followed(path)?), replication };
            self.cluster.rpc.change(change::Body::SetReplication(set)).await
        })
        .await
    }
}

/// Whether each block of a file has `copies` replicas, or has more only because a file with a higher
/// replication shares its bytes.
pub async fn has_copies(client: &Client, path: &Path, copies: u32) -> Result<bool> {
    let open = async || {
        let source = Source::open(client.cluster.clone(), followed(path)?).await?;
        source.spans(0..source.length).await
    };
    let has = |span: &Span, wanted: u32| span.replicas.good().count() == wanted as usize;
    if open().await?.iter().all(|span| has(span, copies)) {
        return Ok(true);
    }
    let Replication { settled } =
        client.cluster.rpc.query(query::Body::Replication(Empty {})).await?;
    let has_target = |span: &Span| has(span, span.replicas.replication.max(copies));
    Ok(settled && open().await?.iter().all(has_target))
}
