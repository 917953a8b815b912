//! Fetching an image of the NameNodes' state.

use keelfs_proto::wire::namespace_client::NamespaceClient;
use keelfs_proto::wire::{BackupPart, Empty};
use keelfs_proto::{ErrorKind, Result, fail, grpc};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tonic::Streaming;

use super::Admin;
use crate::retry::Retry;

const DIGEST_BYTES: usize = 32;

impl Admin {
    /// Writes the namespace, with every change acknowledged before the call, to `out`. It holds no
    /// file's bytes. Returns its length, once it has matched its digest.
    pub async fn backup(&self, mut out: impl AsyncWrite + Unpin) -> Result<u64> {
        let (mut parts, patience) = (self.begin_backup().await?, self.rpc.config().timeout);
        let (mut hasher, mut last, mut length) = (blake3::Hasher::new(), Vec::new(), 0);
        while let Ok(part) = timeout(patience, parts.message()).await
            && let Some(BackupPart { data }) = part.map_err(|status| grpc::error(&status))?
        {
            out.write_all(&data).await?;
            length += data.len() as u64;
            last.extend_from_slice(&data);
            hasher.update(last.drain(..last.len().saturating_sub(DIGEST_BYTES)).as_slice());
        }
        if hasher.finalize() != last[..] {
            fail!(Unavailable, "the backup was cut short or damaged on its way");
        }
        out.flush().await?;
        Ok(length)
    }

    async fn begin_backup(&self) -> Result<Streaming<BackupPart>> {
        let config = self.rpc.config();
        let mut retry = Retry::new(config.timeout);
        loop {
            let mut client = NamespaceClient::new(
                config.transport.channel(&grpc::endpoint(&self.rpc.leader().await?)?),
            );
            let Ok(parts) = timeout(
                config.timeout,
                client.backup(grpc::request(Empty {}, &config.fresh_token())?),
            )
            .await
            else {
                fail!(Unavailable, "the leader is busy with other walks of the whole tree");
            };
            match parts.map_err(|status| grpc::error(&status)) {
                Err(error) if error.kind() == ErrorKind::Unavailable && retry.pause().await => {}
                parts => return Ok(parts?.into_inner()),
            }
        }
    }
}
