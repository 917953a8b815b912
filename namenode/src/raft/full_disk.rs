//! How a NameNode goes on while its disk is full.
//!
//! The log then lives on its [reserve](super::log::Reserve). The leader spends that on what lets
//! people read, administer and empty the cluster, and refuses changes that add to the namespace.
//! Checkpoints turn the used segments back into spares, so deletes can go on without end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_os::clock;
use keelfs_proto::{ErrorKind, Result, fail};
use tokio::time::sleep;
use tracing::error;

use super::group::Group;
use super::log::segment_bytes;

const WATCH_INTERVAL: Duration = Duration::from_millis(200);
/// When fewer segments than this are left of the reserve, checkpoints are written to win some back.
const RECLAIM_BELOW_SEGMENTS: usize = 4;
const RECLAIM_RETRY_PAUSE: Duration = Duration::from_secs(2);
/// The least time between two handovers of the lead. If every member's disk is full, the members
/// would otherwise pass the lead around without a pause.
const HANDOVER_INTERVAL: Duration = Duration::from_secs(60);

/// How much a change is needed on a full disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Urgency {
    /// The change adds to the namespace, and so to each checkpoint.
    Growth,
    /// The change finishes a write, administers the cluster, or moves something to the trash.
    Upkeep,
    /// The change frees space, or a reader or a deleter needs it first.
    Removal,
}

impl Urgency {
    /// The part of the reserve that such a change must leave to more urgent ones. The last of it is
    /// for votes, for an operator's commands, and for the record that purges the log.
    fn bytes_to_leave(self) -> usize {
        match self {
            Urgency::Growth => usize::MAX,
            Urgency::Upkeep => 2 * segment_bytes(),
            Urgency::Removal => segment_bytes() / 4,
        }
    }
}

impl Group {
    /// Fails if the disk is full, and the log's reserve is not to be spent on such a change.
    pub(crate) fn check_log_space(&self, urgency: Urgency) -> Result<()> {
        if self.log_reserve.bytes_left().is_some_and(|left| left < urgency.bytes_to_leave()) {
            let still_works = match urgency {
                Urgency::Growth => "reads and deletes go on",
                Urgency::Upkeep => "reads and deletes that skip the trash go on",
                Urgency::Removal => "reads go on",
            };
            let id = self.config.id;
            fail!(NoSpace, "No space left on the disk of NameNode {id}; {still_works}");
        }
        Ok(())
    }

    /// Writes a checkpoint, so that the log before it can go.
    async fn reclaim_log(&self) -> Result<()> {
        self.keep_only_newest_checkpoint().await?;
        if let Err(error) = self.checkpoint().await {
            if error.kind() != ErrorKind::NoSpace {
                return Err(error);
            }
            self.machine.use_checkpoint_reserve().await?;
            self.checkpoint().await?;
        }
        self.keep_only_newest_checkpoint().await
    }

    /// Gives up the older checkpoint, and the log that only it needs, for their space.
    async fn keep_only_newest_checkpoint(&self) -> Result<()> {
        if let Some(newest) = self.machine.retire_older_checkpoint().await? {
            // It fails only when Raft has stopped, which ends the node.
            let _ = self.raft.trigger().purge_log(newest.index).await;
        }
        Ok(())
    }
}

/// While the disk is full, keeps the reserve from running out, and leaves the lead to another
/// member.
pub(crate) async fn watch_disk(group: Arc<Group>) -> Result<()> {
    let (mut handed_over, mut has_failed) = (None::<Instant>, false);
    loop {
        sleep(WATCH_INTERVAL).await;
        let Some(left) = group.log_reserve.bytes_left() else { continue };
        if group.leading_term().is_some()
            && handed_over.is_none_or(|last| clock::since(last) > HANDOVER_INTERVAL)
        {
            handed_over = Some(clock::now());
            group.resign().await;
        }
        if left < RECLAIM_BELOW_SEGMENTS * segment_bytes()
            && group.machine.has_edits_since_checkpoint()
        {
            let failure = group.reclaim_log().await.err();
            if let Some(error) = &failure {
                if !has_failed {
                    error!(%error, "cannot write the checkpoint that would shorten the log");
                }
                sleep(RECLAIM_RETRY_PAUSE).await;
            }
            has_failed = failure.is_some();
        }
    }
}
