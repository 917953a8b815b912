//! Backups: sending an image of the state to an administrator, and keeping the blocks that it names
//! for as long as it lives.
//!
//! A snapshot of the root keeps the bytes that users then delete or overwrite. That is not enough,
//! since compaction moves a snapshot's bytes too, and the image names the blocks that they were in.
//! `blocks/backups.rs` in `keelfs-meta` keeps those.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use keelfs_meta::State;
use keelfs_meta::schema::edit;
use keelfs_os::thread::block_on;
use keelfs_os::thread::spawn_blocking;
use keelfs_proto::wire::{BackupPart, Backups, Failure, outcome};
use keelfs_proto::{Result, fail};
use tokio::sync::mpsc;
use tonic::Status;

use crate::node::NameNode;

/// How long a backup's receiver may read nothing before the stream ends and its copy is freed.
const STALL_MAX: Duration = Duration::from_secs(60);
const PARTS_QUEUED: usize = 4;
/// How long a backup's blocks are kept by default. This lets a daily backup be missed over a
/// weekend. A longer life keeps more dead space.
const LIFE_DEFAULT: Duration = Duration::from_secs(3 * 24 * 3600);
const LIFE_MAX: Duration = Duration::from_secs(366 * 24 * 3600);

struct BackupSink(mpsc::Sender<Bytes>);

impl NameNode {
    /// Streams an image of the state, and keeps the blocks that it names for `life`. If sending
    /// fails, the stream just ends, and the receiver notices that the final digest is missing.
    pub(super) async fn backup(
        &self,
        life: Option<Duration>,
    ) -> Result<BoxStream<'static, Result<BackupPart, Status>>, Failure> {
        self.group.require_leading()?;
        let life = life.unwrap_or(LIFE_DEFAULT);
        if life > LIFE_MAX {
            fail!(LimitExceeded, "a backup lives for at most 366 days");
        }
        let leases =
            Vec::from_iter(self.group.machine.read().state.directory_leases().directories());
        self.recall(&leases, None).await?;
        let turn = self.tree_walks.clone().acquire_owned().await;
        let life = if self.group.machine.level() >= 2 { life } else { Duration::ZERO };
        let until = self.uptime() + life.as_millis() as u64;
        let hold_blocks = async || match life.is_zero() {
            true => self.group.barrier().await,
            false => self.group.propose(edit::Body::HoldBackup(until)).await.map(drop),
        };
        // The first hold keeps the blocks that the image may name from being compacted away while
        // it is taken. The second extends that to the blocks that were made in between.
        hold_blocks().await?;
        if !life.is_zero() {
            let taken = self.group.propose(edit::Body::TakeBackupSnapshot(until)).await?;
            if let Some(outcome::Body::Failure(refusal)) = taken.body {
                return Err(refusal);
            }
        }
        let (applied, (parts, mut queue)) =
            (self.group.machine.read().clone(), mpsc::channel(PARTS_QUEUED));
        hold_blocks().await?;
        spawn_blocking(move || (applied.write(BackupSink(parts)), turn));
        Ok(stream::poll_fn(move |context| queue.poll_recv(context))
            .map(move |data| Ok(BackupPart { data, life_seconds: life.as_secs() }))
            .boxed())
    }

    pub(super) async fn backups(&self) -> Backups {
        let now = self.uptime();
        let describe = move |state: &State| {
            let (blocks, bytes) = state.blocks().kept_for_backups();
            let left = state.backups().last_expiry().unwrap_or(0).saturating_sub(now);
            Backups { seconds_left: left / 1000, blocks, bytes }
        };
        self.on_copy(describe).await
    }

    pub(super) async fn release_backups(&self) -> Result<(), Failure> {
        while self.group.machine.read().state.has_expired_backups(u64::MAX) {
            self.group.propose(edit::Body::ExpireBackups(u64::MAX)).await?;
        }
        Ok(())
    }
}

impl io::Write for BackupSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = block_on(
            &tokio::runtime::Handle::current(),
            self.0.send_timeout(Bytes::copy_from_slice(bytes), STALL_MAX),
        );
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
