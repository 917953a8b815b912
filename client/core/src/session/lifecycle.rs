//! Opening and closing a session, and the files that it holds.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keelfs_proto::limits::CHANGE_ITEMS_MAX;
use keelfs_proto::{InodeId, Result, SessionId};
use parking_lot::Mutex;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::channel::{SessionChannel, SessionState};
use super::pack_queue::PackTask;
use crate::context::ClusterContext;
use crate::rpc::{ChangeReply, NameNodeClient};
use crate::types::{Commit, OpenMode};

/// Files that are closed within this time of each other share an edit.
const CLOSE_DELAY: Duration = Duration::from_millis(20);

/// What the cluster keeps for one writer. It is renewed while it lives, and closed when dropped.
pub struct Session {
    pub(crate) id: SessionId,
    pub(crate) cluster: Arc<ClusterContext>,
    namenode: NameNodeClient<SessionChannel>,
    /// The task that writes the shared pack of each replication.
    pub(crate) shared_packs: Mutex<HashMap<u32, PackTask>>,
    /// The tasks of the dedicated block writers.
    pub(crate) block_writers: TaskTracker,
    /// The files whose guards have been dropped, and that the cluster has not been told of.
    pending_closes: Mutex<Vec<(InodeId, OpenMode)>>,
    closed: AtomicBool,
    _renewal: AbortOnDropHandle<()>,
}

/// A file that a session has open for write, or has an open reference to. The session closes the
/// file soon after this is dropped.
pub struct OpenFileGuard {
    session: Arc<Session>,
    file: (InodeId, OpenMode),
}

impl Session {
    pub(crate) async fn open(cluster: Arc<ClusterContext>) -> Result<Session> {
        let id = cluster.namenode.open_session().await?;
        let channel = SessionChannel::new(cluster.clone(), id);
        let renewal = tokio::spawn(channel.clone().keep_renewing());
        Ok(Session {
            id,
            cluster,
            namenode: NameNodeClient::new(channel),
            shared_packs: Mutex::default(),
            block_writers: TaskTracker::new(),
            pending_closes: Mutex::default(),
            closed: AtomicBool::new(false),
            _renewal: AbortOnDropHandle::new(renewal),
        })
    }

    /// The id by which calls name the session.
    pub fn id(&self) -> SessionId {
        self.id
    }

    /// The client for every call that names this session.
    pub fn namenode(&self) -> &NameNodeClient<SessionChannel> {
        &self.namenode
    }

    /// [`NameNodeClient::commit`] for this session.
    pub fn commit<R: ChangeReply>(&self, commit: Commit) -> impl Future<Output = Result<R>> {
        self.namenode.commit(self.id, commit)
    }

    /// Whether new work must use another session.
    pub(crate) fn is_retired(&self) -> bool {
        self.namenode.channel().has_reached(SessionState::Retired)
    }

    /// Whether the session is known to have ended, and with it all that it held.
    pub fn has_expired(&self) -> bool {
        self.namenode.channel().has_reached(SessionState::Expired)
    }

    /// Makes new work use another session. After a directory lease has lost changes that opened or
    /// closed files, the client no longer knows what this one holds.
    pub fn retire(&self) {
        self.namenode.channel().advance_to(SessionState::Retired);
    }

    /// Takes charge of a file that a change has just opened in this session.
    pub fn guard(self: &Arc<Self>, inode: InodeId, mode: OpenMode) -> OpenFileGuard {
        OpenFileGuard { session: self.clone(), file: (inode, mode) }
    }

    /// Makes a commit that only gives something up, without waiting for the result.
    pub(crate) fn commit_later(self: &Arc<Self>, commit: Commit) {
        let session = self.clone();
        self.cluster.runtime.spawn(async move { log_unreleased(session.commit(commit).await) });
    }

    /// Gives up the lease of a file, without waiting for the result.
    pub(crate) fn abandon_later(self: &Arc<Self>, file: InodeId) {
        let session = self.clone();
        let abandon =
            async move { log_unreleased(session.namenode.abandon(session.id, file).await) };
        self.cluster.runtime.spawn(abandon);
    }

    /// Seals the open packs and ends the session. Files that are still open fail from now on.
    pub(crate) async fn close(&self) -> Result<()> {
        self.retire();
        let packs: Vec<PackTask> = self.shared_packs.lock().drain().map(|(_, task)| task).collect();
        for task in packs {
            task.finish().await;
        }
        self.block_writers.close();
        // The block of a writer that is still in use is recovered, like any whose writer has gone.
        let _ =
            tokio::time::timeout(self.cluster.nodes.io_timeout, self.block_writers.wait()).await;
        self.closed.store(true, Ordering::Relaxed);
        self.cluster.namenode.close_session(self.id).await
    }
}

fn log_unreleased(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::debug!(%error, "left for the end of the session");
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !*self.closed.get_mut() {
            let (cluster, id) = (self.cluster.clone(), self.id);
            // If this fails, the session expires, to the same effect.
            self.cluster.runtime.spawn(async move { cluster.namenode.close_session(id).await });
        }
    }
}

impl OpenFileGuard {
    /// The session that holds the file.
    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }
}

impl Drop for OpenFileGuard {
    fn drop(&mut self) {
        let mut closes = self.session.pending_closes.lock();
        closes.push(self.file);
        if closes.len() == 1 {
            let session = self.session.clone();
            self.session.cluster.runtime.spawn(async move {
                tokio::time::sleep(CLOSE_DELAY).await;
                let closes = std::mem::take(&mut *session.pending_closes.lock());
                for closes in closes.chunks(CHANGE_ITEMS_MAX).map(Vec::from) {
                    session.commit_later(Commit { closes, ..Commit::default() });
                }
            });
        }
    }
}
