//! Sending an image of the state to an administrator.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use keelfs_proto::wire::{BackupPart, Failure};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tonic::Status;

use crate::Node;

/// A receiver that takes nothing for this long no longer keeps its snapshot in memory.
const STALL_MAX: Duration = Duration::from_secs(60);
const PARTS_QUEUED: usize = 4;

struct Parts(mpsc::Sender<Bytes>);

impl Node {
    /// A stream that fails just ends, and its receiver then misses the digest.
    pub(super) async fn backup(
        &self,
    ) -> Result<BoxStream<'static, Result<BackupPart, Status>>, Failure> {
        self.require_leading()?;
        let turn = self.tree_walks.clone().acquire_owned().await;
        self.barrier().await?;
        let (applied, (parts, mut queue)) =
            (self.machine.read().clone(), mpsc::channel(PARTS_QUEUED));
        tokio::task::spawn_blocking(move || (applied.write(Parts(parts)), turn));
        Ok(stream::poll_fn(move |context| queue.poll_recv(context))
            .map(|data| Ok(BackupPart { data }))
            .boxed())
    }
}

impl io::Write for Parts {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = Handle::current()
            .block_on(self.0.send_timeout(Bytes::copy_from_slice(bytes), STALL_MAX));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
