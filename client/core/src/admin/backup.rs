//! Fetching an image of the NameNodes' state, and what the cluster keeps for such backups.

use std::time::Duration;

use keelfs_net::grpc;
use keelfs_net::retry::Retry;
use keelfs_net::services::namespace_client::NamespaceClient;
use keelfs_proto::wire::{self, BackupPart, BackupRequest, Empty, command};
use keelfs_proto::{ErrorKind, Result, fail};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tonic::Streaming;

use super::Admin;
use crate::backoff::BACKOFF;

const DIGEST_BYTES: usize = 32;

/// A backup that has been written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Backup {
    /// The length of the backup, in bytes.
    pub bytes: u64,
    /// How long the cluster keeps the blocks that the backup needs to restore every unchanged file.
    /// This is zero while an upgrade to this release is not finalized.
    pub life: Duration,
}

/// What the cluster keeps so that backups can be restored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackupHolds {
    /// The time until the last backup expires.
    pub life_left: Duration,
    /// The number of blocks that only backups need.
    pub blocks: u64,
    /// The bytes of those blocks, counting every replica.
    pub bytes: u64,
}

impl Admin {
    /// Writes a backup of the namespace, with every change acknowledged before the call, to `out`.
    /// The backup holds no file contents, and has the default life of 3 days. Returns its length in
    /// bytes, after verifying its digest.
    pub async fn backup(&self, out: impl AsyncWrite + Unpin) -> Result<u64> {
        Ok(self.backup_with_life(out, None).await?.bytes)
    }

    /// What the cluster keeps for the backups that have not expired.
    pub async fn backup_holds(&self) -> Result<BackupHolds> {
        self.order(command::Body::ShowBackups(Empty {})).await.map(BackupHolds::from_wire)
    }

    /// Ends the life of every backup, and so frees the space that was kept for them.
    pub async fn release_backups(&self) -> Result<BackupHolds> {
        self.order(command::Body::ReleaseBackups(Empty {})).await.map(BackupHolds::from_wire)
    }

    /// Like [`Admin::backup`]. For `life`, which is 3 days if `None`, the cluster keeps the blocks
    /// that the backup needs to restore every file as it was.
    pub async fn backup_with_life(
        &self,
        mut out: impl AsyncWrite + Unpin,
        life: Option<Duration>,
    ) -> Result<Backup> {
        let request = BackupRequest { life_seconds: life.map(|life| life.as_secs()) };
        let (mut parts, part_timeout) = (self.begin_backup(request).await?, self.config().timeout);
        let mut life = Duration::ZERO;
        let (mut hasher, mut last, mut length) = (blake3::Hasher::new(), Vec::new(), 0);
        while let Ok(part) = timeout(part_timeout, parts.message()).await
            && let Some(BackupPart { data, life_seconds }) =
                part.map_err(|status| grpc::error(&status))?
        {
            life = Duration::from_secs(life_seconds);
            out.write_all(&data).await?;
            length += data.len() as u64;
            last.extend_from_slice(&data);
            hasher.update(last.drain(..last.len().saturating_sub(DIGEST_BYTES)).as_slice());
        }
        if hasher.finalize() != last[..] {
            fail!(Unavailable, "the backup was cut short or damaged on its way");
        }
        out.flush().await?;
        Ok(Backup { bytes: length, life })
    }

    async fn begin_backup(&self, request: BackupRequest) -> Result<Streaming<BackupPart>> {
        let config = self.config();
        let mut retry = Retry::new(BACKOFF, config.timeout);
        loop {
            let mut client = NamespaceClient::new(
                config.transport.channel(&grpc::endpoint(&self.leader.channel().leader().await?)?),
            );
            let Ok(parts) = timeout(
                config.timeout,
                client.backup(grpc::request(request, &config.fresh_token())?),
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

impl BackupHolds {
    fn from_wire(wire::Backups { seconds_left, blocks, bytes }: wire::Backups) -> BackupHolds {
        BackupHolds { life_left: Duration::from_secs(seconds_left), blocks, bytes }
    }
}
