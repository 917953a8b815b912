//! What one member says of its own log, and the digest by which members are compared.

use std::io;

use keelfs_net::threads::cancellable;
use keelfs_proto::Result;
use keelfs_proto::cancel::check_cancelled;
use keelfs_proto::level::LEVEL_MAX;
use keelfs_proto::wire::MemberStatus;
use openraft::async_runtime::WatchReceiver;

use super::connection::Connection;

/// Discards an image that is written only for its digest, until the caller leaves.
struct CancellableSink;

impl io::Write for CancellableSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        check_cancelled().map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Connection {
    pub(super) async fn member_status(&self, digest: bool) -> Result<MemberStatus> {
        let applied = self.node.group.machine.read().clone();
        let applied_index = applied.last.map_or(0, |last| last.index);
        let digest = match digest {
            true => cancellable(move || applied.write(CancellableSink)).await?.as_bytes().to_vec(),
            false => Vec::new(),
        };
        let term = self.node.group.raft.metrics().borrow_watched().current_term;
        let (id, leader) = (self.node.config.id, self.node.group.leading_term().is_some());
        Ok(MemberStatus {
            id,
            leader,
            term,
            applied_index,
            digest: digest.into(),
            level_max: LEVEL_MAX,
        })
    }
}
